//! Whether a run's cells can be compared at all. Only a violation blocks a verdict; a check that
//! cannot be verified is reported.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    sample::iter_pairs,
    scored_cell::{ScoredCell, TaskCells},
};
use crate::{
    contract::verdict::VerdictSource,
    dataset::rubric::Criterion,
    model::{
        observed::AttemptObservations,
        run::{ConditionSummary, RunMeta},
        served_model::is_same_model,
    },
    text::{format_list, truncate_text},
};

const MAX_DETAIL_BYTES: usize = 300;

/// Collects violations over a run's tasks.
pub struct Validity<'a> {
    meta: &'a RunMeta,
    has_materialization: bool,
    /// The first task whose cells started with different files.
    inconsistent_task: Option<String>,
    fingerprints: BTreeSet<Option<String>>,
    /// By condition.
    subjects: Vec<SubjectValidity>,
    /// By pair of condition indexes: a criterion that was judged on one side only.
    coverage_gaps: BTreeMap<(usize, usize), String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Ok,
    Violated,
    Unverifiable,
}

/// The result of one validity check.
#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    pub id: String,
    pub status: Status,
    pub detail: Option<String>,
}

#[derive(Clone, Default)]
struct SubjectValidity {
    has_served_model: bool,
    /// The first way in which a cell differed from its condition's declaration.
    violation: Option<String>,
}

impl<'a> Validity<'a> {
    pub fn new(meta: &'a RunMeta) -> Self {
        Self {
            meta,
            has_materialization: false,
            inconsistent_task: None,
            fingerprints: BTreeSet::new(),
            subjects: vec![SubjectValidity::default(); meta.conditions.len()],
            coverage_gaps: BTreeMap::new(),
        }
    }

    pub fn add_task(&mut self, task: &TaskCells) {
        self.check_environment(task);
        self.check_subjects(task);
        self.check_coverage(task);
    }

    /// Why the conditions at indexes `a` and `b` cannot be compared, if they cannot.
    pub fn find_violation(&self, a: usize, b: usize) -> Option<String> {
        let violations = [
            self.find_materialization_violation(),
            self.find_environment_violation(),
            self.find_procedure_violation(),
            self.subjects[a].violation.clone(),
            self.subjects[b].violation.clone(),
            self.coverage_gaps.get(&(a, b)).cloned(),
        ];
        let violation = violations.into_iter().flatten().next()?;
        Some(truncate_text(&violation, MAX_DETAIL_BYTES))
    }

    pub fn list_checks(&self) -> Vec<Check> {
        let has_environment =
            self.meta.confinement.is_some() || self.fingerprints.iter().any(Option::is_some);
        let subject_violation = self
            .subjects
            .iter()
            .find_map(|subject| subject.violation.clone());
        let lacks_rubrics = "the rubrics could not be read, so every criterion weighs 1 and none \
                             is known to be a defect";
        vec![
            build_check(
                "materialization",
                self.find_materialization_violation(),
                (!self.has_materialization).then_some("no cell recorded its starting files"),
            ),
            build_check(
                "fingerprint",
                self.find_environment_violation(),
                (!has_environment).then_some("no cell recorded where it ran"),
            ),
            build_check(
                "subject",
                subject_violation,
                self.describe_unverified_subjects().as_deref(),
            ),
            build_check(
                "procedure",
                self.find_procedure_violation(),
                self.meta.lacks_rubrics.then_some(lacks_rubrics),
            ),
            build_check(
                "verdict-coverage",
                self.coverage_gaps.values().next().cloned(),
                None,
            ),
        ]
    }

    fn check_environment(&mut self, task: &TaskCells) {
        let mut materializations = BTreeSet::new();
        for cell in task.cells.iter().flatten() {
            let observed = &cell.attempt.observed;
            materializations.extend(&observed.materialization);
            self.fingerprints.insert(observed.fingerprint.clone());
        }
        self.has_materialization |= !materializations.is_empty();
        if materializations.len() > 1 {
            self.inconsistent_task.get_or_insert_with(|| task.id.into());
        }
    }

    fn check_subjects(&mut self, task: &TaskCells) {
        let conditions = self.meta.conditions.iter().zip(task.cells);
        for ((condition, cells), subject) in conditions.zip(&mut self.subjects) {
            for cell in cells {
                let observed = &cell.attempt.observed;
                subject.has_served_model |= !observed.models.is_empty();
                if subject.violation.is_none()
                    && let Some(mismatch) = find_mismatch(condition, observed)
                {
                    subject.violation =
                        Some(format!("in task {}, {} {mismatch}", task.id, condition.id));
                }
            }
        }
    }

    fn check_coverage(&mut self, task: &TaskCells) {
        let judged: Vec<_> = task
            .cells
            .iter()
            .map(|cells| list_judged_criteria(cells))
            .collect();
        for (a, b) in iter_pairs(judged.len()) {
            for (side, other) in [(a, b), (b, a)] {
                let is_gap = |id: &str, source: VerdictSource| {
                    let can_judge = |cell| can_judge_criterion(cell, id, task.criteria);
                    source > VerdictSource::Script
                        && !judged[other].contains_key(id)
                        && task.cells[other].iter().any(can_judge)
                };
                if let Some((id, _)) = judged[side]
                    .iter()
                    .find(|(id, source)| is_gap(id, **source))
                {
                    let condition = &self.meta.conditions[other].id;
                    self.coverage_gaps.entry((a, b)).or_insert_with(|| {
                        let task = task.id;
                        format!("in task {task}, {id} has a verdict, but none under {condition}")
                    });
                }
            }
        }
    }

    fn find_materialization_violation(&self) -> Option<String> {
        let task = self.inconsistent_task.as_ref()?;
        Some(format!(
            "the cells of task {task} began with different files"
        ))
    }

    fn find_environment_violation(&self) -> Option<String> {
        (self.fingerprints.len() > 1).then(|| "the cells ran in different environments".into())
    }

    fn find_procedure_violation(&self) -> Option<String> {
        (self.meta.plan_sha.is_empty() || self.meta.eval_version.is_empty())
            .then(|| "the run does not say which plan and which version made it".into())
    }

    fn describe_unverified_subjects(&self) -> Option<String> {
        let ids: Vec<&String> = self
            .meta
            .conditions
            .iter()
            .zip(&self.subjects)
            .filter(|(_, subject)| !subject.has_served_model)
            .map(|(condition, _)| &condition.id)
            .collect();
        (!ids.is_empty()).then(|| {
            format!(
                "no harness reported which model served {}",
                format_list(ids)
            )
        })
    }
}

/// `limitation` says why the check cannot be verified. A violation takes precedence over it.
fn build_check(id: &str, violation: Option<String>, limitation: Option<&str>) -> Check {
    let status = match (&violation, limitation) {
        (Some(_), _) => Status::Violated,
        (None, Some(_)) => Status::Unverifiable,
        (None, None) => Status::Ok,
    };
    let detail = violation.as_deref().or(limitation);
    Check {
        id: id.into(),
        status,
        detail: detail.map(|detail| truncate_text(detail, MAX_DETAIL_BYTES)),
    }
}

/// How an attempt differed from its condition's declaration, if it did.
fn find_mismatch(condition: &ConditionSummary, observed: &AttemptObservations) -> Option<String> {
    let declared = &condition.model;
    if let Some(served) = observed
        .models
        .iter()
        .find(|served| !is_same_model(declared, served))
    {
        return Some(format!("was served {served}, not {declared}"));
    }
    if observed.effort_mismatch {
        return Some("ran with another effort than it declares".into());
    }
    let has_other_hash = observed
        .condition_sha
        .as_ref()
        .is_some_and(|sha| *sha != condition.sha);
    has_other_hash.then(|| "ran as another version of itself".into())
}

/// The criteria that some answer has a verdict on, each with its highest source.
fn list_judged_criteria(cells: &[ScoredCell]) -> BTreeMap<&str, VerdictSource> {
    let mut sources = BTreeMap::new();
    for cell in cells.iter().filter(|cell| cell.outcome.is_answer()) {
        for verdict in &cell.attempt.evidence.verdicts {
            let source = sources
                .entry(verdict.criterion.as_str())
                .or_insert(verdict.source);
            *source = verdict.source.max(*source);
        }
    }
    sources
}

/// A failed cell has no answer to judge, and a halted one has none for the stages that it skipped.
fn can_judge_criterion(cell: &ScoredCell, id: &str, criteria: &[Criterion]) -> bool {
    let mut needed_stages = criteria
        .iter()
        .filter(|criterion| criterion.id == id)
        .flat_map(|criterion| &criterion.stages);
    cell.outcome.is_answer() && !needed_stages.any(|stage| cell.unreached_stages.contains(stage))
}
