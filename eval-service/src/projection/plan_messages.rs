//! A plan and its review as proto messages.

use std::{collections::HashSet, sync::Arc};

use dsh_eval_core::{
    contract::{
        diagnostic::Diagnostic,
        diff,
        lock::Lock,
        plan::{self, PlanDocument, UnitSummary},
        readiness::Readiness,
        resolved::ResolvedCondition,
    },
    error::Result,
    text::truncate_text,
    validation::plan::Validation,
};
use dsh_eval_proto::v1::{
    self as proto,
    plan_digest::{Dataset, Judge, Order, Question},
    review::{Check, Role, Severity},
    review_run_response::Subject,
};
use dsh_eval_view::{truncation::truncate_field, validation::to_readiness_message};

use super::report_messages::{to_forecast_message, to_source_message};
use crate::{design::review::Review, store::Db};

const MAX_ITEMS: usize = 20;
const MAX_VERDICT_SOURCES: usize = 3;
const MAX_TEXT_BYTES: usize = 1000;

/// Estimates the duration, cost and detectable difference of a run of `cell_count` cells.
pub fn load_forecast(db: &Db, review: &Review, cell_count: u64) -> Result<Option<proto::Forecast>> {
    Ok(review
        .compute_forecast(db, cell_count)?
        .map(to_forecast_message))
}

/// Returns the paths of the fields in which `subjects` differ.
pub fn list_factors(subjects: &[Arc<ResolvedCondition>]) -> Vec<String> {
    let documents: Vec<_> = subjects
        .iter()
        .filter_map(|subject| subject.document.as_ref())
        .collect();
    diff::list_factors(&documents)
}

/// The settings of the subjects, then of the judges.
pub fn to_subject_messages(validation: &Validation) -> Vec<Subject> {
    let mut messages = Vec::new();
    for resolved in validation.conditions() {
        let condition = resolved.condition.as_ref();
        messages.push(Subject {
            id: resolved.id.clone(),
            harness: condition.map(|condition| condition.harness.name.clone()),
            model: condition.and_then(|condition| condition.model.declared.clone()),
            reasoning: condition.map(|condition| condition.reasoning.effort.clone()),
            endpoint: condition.and_then(|condition| condition.model.endpoint.clone()),
            permissions: condition.map(|condition| condition.permissions.clone()),
            env_keys: condition.map_or_default(|condition| condition.env.keys.clone()),
            provisions: resolved.lock.is_none(),
            judge: validation
                .judges
                .iter()
                .any(|judge| judge.id == resolved.id),
        });
    }
    messages
}

/// A review with its first `check_limit` checks, the most severe first.
pub fn to_review_message(
    review: &Review,
    check_limit: usize,
    forecast: Option<proto::Forecast>,
) -> proto::Review {
    let validation = &review.validation;
    let mut checks = list_checks(review);
    let checks_total = checks.len() as u32;
    checks.truncate(check_limit);

    let mut conditions = Vec::new();
    for subject in &validation.subjects {
        conditions.push(to_condition_message(subject, Role::Player));
    }
    for judge in &validation.judges {
        conditions.push(to_condition_message(judge, Role::Judge));
    }

    let commit = &review.experiment.record.pin.commit;
    proto::Review {
        schema: plan::SCHEMA_NAME.into(),
        ok: validation.is_valid(),
        plan_sha: Some(review.file_sha.clone()),
        errors: validation.findings.errors.len() as u32,
        warnings: validation.findings.warnings.len() as u32,
        blockers: review.blockers.len() as u32,
        cells: review.plan.count_cells(),
        digest: Some(to_plan_summary_message(&review.plan, commit)),
        checks,
        checks_total,
        conditions,
        forecast,
    }
}

/// A plan, which may be invalid, with its lists and texts truncated.
pub fn to_plan_summary_message(plan: &PlanDocument, commit: &str) -> proto::PlanDigest {
    let shorten_all = |names: Vec<&str>| names.into_iter().map(truncate_field).collect();
    let get_text = |pointer| {
        plan.get_text(pointer)
            .map(|text| truncate_text(text, MAX_TEXT_BYTES))
    };

    let question = Question {
        question: get_text("/question"),
        expectation: get_text("/expectation"),
        answered_when: get_text("/answeredWhen"),
    };
    let has_question = question != Question::default();
    let has_budget = plan.0["budget"].is_object();
    let expected_sources = plan
        .expected_sources()
        .into_iter()
        .take(MAX_VERDICT_SOURCES);

    proto::PlanDigest {
        dataset: Some(Dataset {
            registry: get_text("/dataset/registry"),
            id: get_text("/dataset/set"),
            commit: Some(commit.into()),
        }),
        items_total: plan.item_count() as u32,
        items: shorten_all(plan.first_items(MAX_ITEMS)),
        conditions: shorten_all(plan.subjects()),
        judge: Some(Judge {
            conditions: shorten_all(plan.judges()),
            samples: plan.judge_samples(),
        }),
        reps: plan.reps(),
        stages: shorten_all(plan.stages()),
        order: Some(Order {
            seed: plan.seed(),
            interleave: plan.interleave(),
        }),
        budget: has_budget.then(|| proto::Budget {
            active_minutes: plan.active_minutes(),
            turns: plan.turns(),
        }),
        expected_ns: expected_sources
            .map(|source| to_source_message(source).into())
            .collect(),
        retry_infrastructure: plan.retries(),
        exports: get_text("/exports"),
        unit: plan.unit().as_ref().map(to_unit_message),
        notes: get_text("/notes"),
        question: has_question.then_some(question),
    }
}

pub fn to_unit_message(unit: &UnitSummary) -> proto::Unit {
    proto::Unit {
        image: truncate_field(&unit.image),
        network: unit.network.as_deref().map(truncate_field),
        user: unit.user.as_deref().map(truncate_field),
    }
}

fn list_checks(review: &Review) -> Vec<Check> {
    let findings = &review.validation.findings;
    let mut checks = Vec::new();
    for error in &findings.errors {
        checks.push(to_check_message(error, Severity::Error));
    }

    // A warning that is also a blocker is listed only as a blocker.
    let mut blocker_keys = HashSet::new();
    for blocker in &review.blockers {
        blocker_keys.insert((&blocker.code, &blocker.message));
        checks.push(to_check_message(blocker, Severity::Blocker));
    }
    for warning in &findings.warnings {
        if !blocker_keys.contains(&(&warning.code, &warning.message)) {
            checks.push(to_check_message(warning, Severity::Warn));
        }
    }

    for resolved in review.validation.conditions() {
        if resolved.status == Readiness::Ready {
            let message = format!("condition {} is ready", resolved.id);
            let diagnostic =
                Diagnostic::new("CONDITION_READY", message).with_condition(&resolved.id);
            checks.push(to_check_message(&diagnostic, Severity::Ok));
        }
    }
    checks
}

fn to_check_message(diagnostic: &Diagnostic, severity: Severity) -> Check {
    Check {
        severity: severity.into(),
        code: diagnostic.code.clone(),
        message: diagnostic.message.clone(),
        condition: diagnostic.condition.clone(),
    }
}

fn to_condition_message(resolved: &ResolvedCondition, role: Role) -> proto::review::Condition {
    let lock = resolved.lock.as_ref();
    proto::review::Condition {
        id: resolved.id.clone(),
        role: role.into(),
        sha: resolved.sha.clone(),
        status: to_readiness_message(resolved.status).into(),
        lock: Some(proto::review::condition::Lock {
            present: lock.is_some(),
            matches: resolved.lock_matches(),
            home_sha: lock.and_then(Lock::home_sha).map(str::to_owned),
        }),
    }
}
