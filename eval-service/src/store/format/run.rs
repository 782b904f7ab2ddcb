//! A run's metadata and its closures.

use std::borrow::Cow;

use dsh_eval_core::{
    clock::Millis,
    contract::verdict::VerdictSource,
    model::{
        confinement::Confinement,
        run::{Closure, ClosureExit, ConditionSummary, RunMeta},
    },
};
use serde::{Deserialize, Serialize};

use super::{convert::convert_each, experiment::StoredDiagnostic};

/// The `runs.meta` column.
#[derive(Serialize, Deserialize)]
pub struct StoredRunMeta<'a> {
    eval_version: Cow<'a, str>,
    plan_sha: Cow<'a, str>,
    template_name: Option<Cow<'a, str>>,
    started_at: Millis,
    conditions: Vec<StoredConditionSummary<'a>>,
    factors: Cow<'a, [String]>,
    #[serde(rename = "tasks")]
    task_count: u32,
    #[serde(rename = "reps")]
    rep_count: u32,
    seed: i64,
    #[serde(rename = "order_head")]
    first_cell_ids: Cow<'a, [String]>,
    active_minutes: f64,
    turns: i64,
    #[serde(rename = "expected")]
    expected_sources: Cow<'a, [VerdictSource]>,
    warnings: Vec<StoredDiagnostic<'a>>,
    #[serde(rename = "warnings_total")]
    warning_count: u32,
    confinement: Option<Confinement>,
    #[serde(rename = "planned_cells")]
    planned_cell_count: u32,
    self_judges: Cow<'a, [String]>,
    lacks_rubrics: bool,
    #[serde(rename = "imported")]
    import_hash: Option<Cow<'a, str>>,
}

impl<'a> From<&'a RunMeta> for StoredRunMeta<'a> {
    fn from(meta: &'a RunMeta) -> Self {
        Self {
            eval_version: Cow::Borrowed(&meta.eval_version),
            plan_sha: Cow::Borrowed(&meta.plan_sha),
            template_name: meta.template_name.as_deref().map(Cow::Borrowed),
            started_at: meta.started_at,
            conditions: convert_each(&meta.conditions),
            factors: Cow::Borrowed(&meta.factors),
            task_count: meta.task_count,
            rep_count: meta.reps,
            seed: meta.seed,
            first_cell_ids: Cow::Borrowed(&meta.first_cell_ids),
            active_minutes: meta.active_minutes,
            turns: meta.turns,
            expected_sources: Cow::Borrowed(&meta.expected_sources),
            warnings: convert_each(&meta.warnings),
            warning_count: meta.warnings_total,
            confinement: meta.confinement,
            planned_cell_count: meta.planned_cells,
            self_judges: Cow::Borrowed(&meta.self_judges),
            lacks_rubrics: meta.lacks_rubrics,
            import_hash: meta.imported.as_deref().map(Cow::Borrowed),
        }
    }
}

impl From<StoredRunMeta<'_>> for RunMeta {
    fn from(stored: StoredRunMeta<'_>) -> Self {
        Self {
            eval_version: stored.eval_version.into_owned(),
            plan_sha: stored.plan_sha.into_owned(),
            template_name: stored.template_name.map(Cow::into_owned),
            started_at: stored.started_at,
            conditions: convert_each(stored.conditions),
            factors: stored.factors.into_owned(),
            task_count: stored.task_count,
            reps: stored.rep_count,
            seed: stored.seed,
            first_cell_ids: stored.first_cell_ids.into_owned(),
            active_minutes: stored.active_minutes,
            turns: stored.turns,
            expected_sources: stored.expected_sources.into_owned(),
            warnings: convert_each(stored.warnings),
            warnings_total: stored.warning_count,
            confinement: stored.confinement,
            planned_cells: stored.planned_cell_count,
            self_judges: stored.self_judges.into_owned(),
            lacks_rubrics: stored.lacks_rubrics,
            imported: stored.import_hash.map(Cow::into_owned),
        }
    }
}

/// The stored form of [`ConditionSummary`].
#[derive(Serialize, Deserialize)]
pub struct StoredConditionSummary<'a> {
    id: Cow<'a, str>,
    sha: Cow<'a, str>,
    harness: Cow<'a, str>,
    model: Cow<'a, str>,
}

impl<'a> From<&'a ConditionSummary> for StoredConditionSummary<'a> {
    fn from(condition: &'a ConditionSummary) -> Self {
        Self {
            id: Cow::Borrowed(&condition.id),
            sha: Cow::Borrowed(&condition.sha),
            harness: Cow::Borrowed(&condition.harness),
            model: Cow::Borrowed(&condition.model),
        }
    }
}

impl From<StoredConditionSummary<'_>> for ConditionSummary {
    fn from(stored: StoredConditionSummary<'_>) -> Self {
        Self {
            id: stored.id.into_owned(),
            sha: stored.sha.into_owned(),
            harness: stored.harness.into_owned(),
            model: stored.model.into_owned(),
        }
    }
}

/// The `runs.closure` column, and the payload of an `eval-closure` row of `run_notes`.
#[derive(Serialize, Deserialize)]
pub struct StoredClosure<'a> {
    exit: ClosureExit,
    reason: Option<Cow<'a, str>>,
    #[serde(rename = "at")]
    timestamp: Millis,
    #[serde(rename = "by")]
    author: Cow<'a, str>,
}

impl<'a> From<&'a Closure> for StoredClosure<'a> {
    fn from(closure: &'a Closure) -> Self {
        Self {
            exit: closure.exit,
            reason: closure.reason.as_deref().map(Cow::Borrowed),
            timestamp: closure.at,
            author: Cow::Borrowed(&closure.by),
        }
    }
}

impl From<StoredClosure<'_>> for Closure {
    fn from(stored: StoredClosure<'_>) -> Self {
        Self {
            exit: stored.exit,
            reason: stored.reason.map(Cow::into_owned),
            at: stored.timestamp,
            by: stored.author.into_owned(),
        }
    }
}
