//! The blockers of a plan that depend on the library and on this service, so are never cached.

use dsh_eval_core::{
    contract::{
        diagnostic::Diagnostic, diff, plan::PlanDocument, readiness::Readiness,
        resolved::ResolvedCondition, valid_plan::UnitRequest,
    },
    error::{Error, Result},
    reason::Reason,
    validation::plan::Validation,
};
use dsh_eval_sandbox::Sandboxes;
use serde_json::Value;

use super::settings::require_compatible_harness;
use crate::{
    harness::{drivers::HarnessKind, keys::Keys, program::require_supported_version},
    store::Db,
};

/// The reasons for which this service would currently refuse to start `plan`.
pub fn find_service_blockers(
    db: &Db,
    sandboxes: &Sandboxes,
    plan: &PlanDocument,
    validation: &Validation,
) -> Result<Vec<Diagnostic>> {
    let mut blockers = find_version_only_pairs(validation);
    if let Err(refusal) = require_admissible_unit(sandboxes, plan) {
        blockers.push(Diagnostic::new(
            refusal.reason().code(),
            refusal.to_string(),
        ));
    }
    for (index, resolved) in validation.conditions().enumerate() {
        let is_subject = index < validation.subjects.len();
        let stage_count = if is_subject { plan.stages().len() } else { 1 };
        match require_runnable(db, resolved, stage_count) {
            Ok(()) => {}
            Err(Error::Refused {
                reason, message, ..
            }) => {
                blockers.push(Diagnostic::new(reason.code(), message).with_condition(&resolved.id));
            }
            Err(fault) => return Err(fault),
        }
    }
    Ok(blockers)
}

/// The refusal of a plan with several stages, for a condition whose harness cannot resume.
pub fn create_resume_error(condition_id: &str) -> Error {
    let message = format!(
        "the harness of condition {condition_id} cannot resume a session (openai-chat), so it can \
         run only one stage"
    );
    Error::failed_precondition(Reason::StagesUnsupported, message)
}

fn require_admissible_unit(sandboxes: &Sandboxes, plan: &PlanDocument) -> Result<()> {
    if let Some(unit) = UnitRequest::from_plan(plan) {
        let active_minutes = plan.active_minutes().unwrap_or_default();
        sandboxes
            .require_containers()?
            .options
            .admit_unit(&unit, active_minutes, false)?;
    }
    Ok(())
}

/// A blocker for each pair of subjects that differ only in `harness.version`.
fn find_version_only_pairs(validation: &Validation) -> Vec<Diagnostic> {
    let mut blockers = Vec::new();
    for (index, later) in validation.subjects.iter().enumerate() {
        for earlier in &validation.subjects[..index] {
            if let (Some(left), Some(right)) = (&later.document, &earlier.document)
                && differ_only_in_version(left, right)
            {
                let message = format!(
                    "{} and {} differ only in harness.version, but would run the same program: \
                     define a harness for each version",
                    earlier.id, later.id
                );
                blockers.push(Diagnostic::new("FIELD_UNREACHABLE", message));
            }
        }
    }
    blockers
}

fn differ_only_in_version(left: &Value, right: &Value) -> bool {
    let has_version = |declaration: &Value| declaration["harness"]["version"].is_string();
    if !has_version(left) || !has_version(right) {
        return false;
    }
    let mut factors = diff::list_factors(&[left, right]);
    factors.retain(|path| path != "home.sha");
    factors == ["harness.version"]
}

/// Refuses a condition that the provisioning at the start of a run could not make ready.
fn require_runnable(db: &Db, resolved: &ResolvedCondition, stage_count: usize) -> Result<()> {
    let id = &resolved.id;
    let Some(stored) = db.find_condition(id)? else {
        let message = format!("the library has no condition {id}");
        return Err(Error::failed_precondition(
            Reason::ConditionFileMissing,
            message,
        ));
    };
    // An invalid declaration is already among the validation's errors.
    let Some(condition) = &resolved.condition else {
        return Ok(());
    };
    let harness = require_compatible_harness(db, id, condition)?;
    Keys::from_environment(id, condition, &harness)?;
    if stage_count > 1 && !HarnessKind::from_definition(&harness).can_resume() {
        return Err(create_resume_error(id));
    }

    let require_provisioning = |reason, cause: &str| {
        let message =
            format!("condition {id} {cause}: a person runs `dsh-eval conditions provision {id}`");
        Err(Error::failed_precondition(reason, message))
    };
    if stored.needs_explicit_provision {
        let cause =
            "has a harness, endpoint, scope, preset or permissions that a draft or an import chose";
        return require_provisioning(Reason::ProvisionRequired, cause);
    }
    if stored.lock.is_some() && resolved.status != Readiness::Ready {
        let cause = "or its harness has changed since it was provisioned";
        return require_provisioning(Reason::LockStale, cause);
    }
    let declared_version = condition.harness.version.as_deref();
    if let (Some(defined), Some(declared)) = (&harness.version, declared_version)
        && defined != declared
    {
        let cause = "declares another version than its harness has";
        return require_provisioning(Reason::VersionMismatch, cause);
    }
    require_supported_version(&harness, declared_version)
}
