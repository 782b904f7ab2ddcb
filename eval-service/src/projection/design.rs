//! What an experiment would run, and what prevents its approval.

use std::sync::Arc;

use dsh_eval_core::{
    contract::{diff, plan::parse_plan, resolved::ResolvedCondition},
    error::{Error, Result},
    model::{experiment::Experiment, run::Run},
    reason::Reason,
    text::truncate_text,
    validation::plan::Validation,
};
use dsh_eval_proto::v1::{
    self as proto,
    review::{Check, Severity},
    review_run_response::Subject,
};
use serde_json::Value;

use super::plan_messages::{
    load_forecast, to_plan_summary_message, to_review_message, to_subject_messages,
};
use crate::{
    runner::{
        approval::{Proposal, RunOptions},
        state::Runner,
    },
    store::Db,
};

const MAX_CHECKS: usize = 25;
const MAX_VALUE_BYTES: usize = 300;
/// The blockers that provisioning a condition clears.
const PROVISIONING_BLOCKERS: [Reason; 3] = [
    Reason::ProvisionRequired,
    Reason::LockStale,
    Reason::VersionMismatch,
];

/// An experiment's plan, as a person reviews it before approval.
#[derive(Default)]
pub struct Design {
    pub plan: proto::PlanDigest,
    pub cell_count: u64,
    pub forecast: proto::Forecast,
    /// The subjects, then the judges.
    pub conditions: Vec<Subject>,
    pub differences: Vec<FieldDifference>,
    pub blockers: Vec<Check>,
    pub warnings: Vec<Check>,
    /// The conditions whose blockers provisioning would clear.
    pub unprovisioned_ids: Vec<String>,
    /// Whether the subjects cannot be confined. The approval may accept this, so it is no blocker.
    pub is_unconfined: bool,
    /// The hash that binds an approval to this design.
    pub approval: String,
}

/// A field in which the subjects differ.
pub struct FieldDifference {
    pub path: String,
    /// The formatted value of each subject.
    pub values: Vec<String>,
}

/// Reviews an experiment with the default run options. If that is refused, for example because an
/// imported run has no dataset, the design has the stored plan and the refusal as its blocker.
pub fn load_design(
    runner: &Arc<Runner>,
    db: &Db,
    experiment: &Experiment,
    run: Option<&Run>,
) -> Result<Design> {
    match Proposal::load(runner, &experiment.id, RunOptions::default()) {
        Ok(proposal) => load_proposed_design(db, &proposal),
        Err(Error::Refused {
            reason, message, ..
        }) => {
            let blocker = Check {
                code: reason.code().into(),
                message,
                ..Default::default()
            };
            Ok(Design {
                blockers: vec![blocker],
                ..load_stored_design(db, experiment, run)?
            })
        }
        Err(fault) => Err(fault),
    }
}

fn load_proposed_design(db: &Db, proposal: &Proposal) -> Result<Design> {
    let review = &proposal.review;
    let forecast = load_forecast(db, review, review.plan.count_cells())?;
    let message = to_review_message(review, MAX_CHECKS, forecast);
    let mut design = Design {
        plan: message.digest.unwrap_or_default(),
        cell_count: message.cells,
        forecast: message.forecast.unwrap_or_default(),
        conditions: to_subject_messages(&review.validation),
        differences: list_differences(&review.validation),
        approval: proposal.approval.clone(),
        ..Design::default()
    };

    for check in message.checks {
        if check.code == Reason::Unconfined.code() {
            design.is_unconfined = true;
            continue;
        }
        match check.severity() {
            Severity::Error | Severity::Blocker => design.blockers.push(check),
            Severity::Warn => design.warnings.push(check),
            Severity::Ok | Severity::Unspecified => {}
        }
    }

    for blocker in &review.blockers {
        if PROVISIONING_BLOCKERS
            .iter()
            .any(|reason| blocker.code == reason.code())
        {
            design.unprovisioned_ids.extend(blocker.condition.clone());
        }
    }
    Ok(design)
}

fn load_stored_design(db: &Db, experiment: &Experiment, run: Option<&Run>) -> Result<Design> {
    let plan = parse_plan("plan.json", &db.get_plan_file(experiment.key)?)?;

    let mut validation = Validation::default();
    if let Some(run) = run {
        for subject in &db.get_run_spec(run.key)?.subjects {
            let document = subject.document.to_string();
            let resolved = ResolvedCondition::new(&subject.id, Some(document.as_bytes()), None);
            validation.subjects.push(resolved.into());
        }
    }

    Ok(Design {
        plan: to_plan_summary_message(&plan, &experiment.record.pin.commit),
        cell_count: plan.count_cells(),
        conditions: to_subject_messages(&validation),
        differences: list_differences(&validation),
        ..Design::default()
    })
}

fn list_differences(validation: &Validation) -> Vec<FieldDifference> {
    let documents: Vec<&Value> = validation
        .subjects
        .iter()
        .map(|subject| subject.document.as_ref().unwrap_or(&Value::Null))
        .collect();

    diff::list_differences(&documents)
        .into_iter()
        .filter(|difference| difference.path != "notes" && !difference.path.is_empty())
        .map(|difference| FieldDifference {
            path: difference.path,
            values: difference.values.into_iter().map(format_value).collect(),
        })
        .collect()
}

fn format_value(value: Option<&Value>) -> String {
    match value {
        None | Some(Value::Null) => "–".into(),
        Some(Value::String(text)) => truncate_text(text, MAX_VALUE_BYTES),
        Some(value) => truncate_text(&value.to_string(), MAX_VALUE_BYTES),
    }
}
