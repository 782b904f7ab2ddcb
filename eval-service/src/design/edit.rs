//! The changes that a person may make to a drafted experiment.

use std::sync::Arc;

use dsh_eval_core::{
    contract::{json::to_number, plan::PlanDocument},
    error::{Error, Result},
    model::experiment::ExperimentRecord,
    reason::Reason,
    validation::plan::check_against_set,
};
use serde_json::{Value, json};

use super::{plan_file::serialize_plan, planner::Planner, requests::PlanEdit, review::Review};
use crate::store::Store;

/// Applies `edit` to a plan that has not been run. This invalidates any earlier approval.
/// The caller must hold the claim on the experiment.
pub fn edit_plan(planner: &Planner, edit: &PlanEdit) -> Result<()> {
    let review = planner
        .store
        .read(|db| Review::load(planner, db, &edit.experiment))?;
    let experiment = review.experiment;
    if experiment.run_count > 0 {
        let message = "the plan has been run, so it stays as it is: draft another";
        return Err(Error::failed_precondition(Reason::AlreadyStarted, message));
    }

    let mut plan = Arc::unwrap_or_clone(review.plan);
    let previous_errors = plan.check_fields().errors;
    apply_edit(&mut plan, edit)?;
    plan.require_within_limits()?;
    let mut findings = plan.check_fields();
    for error in &findings.errors {
        if !previous_errors
            .iter()
            .any(|previous| previous.message == error.message)
        {
            return Err(Error::invalid_argument(
                Reason::ArgumentInvalid,
                error.message.clone(),
            ));
        }
    }

    findings.add_all(check_against_set(&plan, &review.set));

    let previous = experiment.record;
    let mut record = ExperimentRecord::new(
        &previous.name,
        &plan,
        previous.pin,
        findings,
        previous.pin_warnings,
        previous.origin_session,
    );
    record.source = previous.source;
    let plan_file = serialize_plan(&plan)?;
    planner
        .store
        .write(move |db| db.replace_plan(experiment.key, &record, &plan_file))
}

/// Archives or restores the run `name`, or the experiment `name` if it has no run.
/// Only listings are affected.
pub fn set_archived(store: &Store, name: &str, archived: bool) -> Result<()> {
    let name = name.to_owned();
    store.write(move |db| match db.find_experiment(&name)? {
        Some(experiment) if experiment.run_count == 0 => {
            db.set_draft_archived(experiment.key, archived)
        }
        _ => db.set_run_archived(db.resolve_run(&name)?.key, archived),
    })
}

fn apply_edit(plan: &mut PlanDocument, edit: &PlanEdit) -> Result<()> {
    if let Some(reps) = edit.reps {
        set_member(plan, "", "reps", reps.into())?;
    }
    if let Some(minutes) = edit.active_minutes {
        set_member(plan, "/budget", "activeMinutes", json!(to_number(minutes)))?;
    }
    if let Some(turns) = edit.turns {
        set_member(plan, "/budget", "turns", turns.into())?;
    }
    if let Some(samples) = edit.judge_samples {
        set_member(plan, "/judge", "samples", samples.into())?;
    }
    Ok(())
}

/// Sets `key` in the object at the JSON pointer `parent`. Refuses if there is no such object.
fn set_member(plan: &mut PlanDocument, parent: &str, key: &str, value: Value) -> Result<()> {
    let Some(Value::Object(members)) = plan.0.pointer_mut(parent) else {
        let section = parent.trim_matches('/');
        let message = format!("the plan has no {section} whose {key} could be set");
        return Err(Error::invalid_argument(Reason::ArgumentOrphaned, message));
    };
    members.insert(key.into(), value);
    Ok(())
}
