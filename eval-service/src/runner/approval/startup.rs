//! Starting an approved run: provisioning, the readiness check, and the hand-over to a job.

use std::sync::Arc;

use dsh_eval_core::{
    contract::{resolved::ResolvedCondition, valid_plan::ValidPlan},
    error::{Error, Result},
    model::{job::JobState, run::Run, snapshot::SetCommands, subject::Subject, unit::Unit},
    reason::Reason,
    text::format_list,
};
use dsh_eval_sandbox::Role;
use tokio_util::sync::CancellationToken;

use super::{
    create::{RunCreator, RunParticipants, create_interrupted_error},
    proposal::{Proposal, RunOptions},
};
use crate::{
    design::{
        library,
        provision::{self, Trigger},
        review::Review,
    },
    harness::{definition, host::Host, report::RoundOutcome, session},
    runner::{
        claim::Claim,
        faults::catch_panic,
        job_control::Halt,
        resources::{RunPrograms, RunResources},
        scheduler::spawn_job,
        settlement::create_job_with_cause,
        state::Runner,
    },
    store::{Db, format::hash_harness_definition, library::ConditionRecord},
};

const MAX_LISTED_BLOCKERS: usize = 10;

/// Starts a run if `approval` is the hash of the current proposal. Returns once the run's cells
/// are in the ledger.
pub fn start_run(
    runner: &Arc<Runner>,
    experiment_id: &str,
    options: RunOptions,
    approval: &str,
) -> Result<Run> {
    let store = &runner.host.store;
    let experiment_key = store.read(|db| db.require_experiment(experiment_id))?.key;
    let claim = Claim::acquire_experiment(runner, experiment_key)?;

    let proposal = Proposal::load(runner, experiment_id, options)?;
    let plan = require_startable(experiment_id, &proposal.review)?;
    if approval != proposal.approval {
        return Err(Error::aborted(
            Reason::ApprovalStale,
            "the plan, a condition or a harness has changed since the review, \
             or another approval came first: review it again",
        ));
    }

    store.write(move |db| db.set_start_job(experiment_key, Some(&JobState::Running.into())))?;
    let stop = &claim.control.stop;
    let prepared = match catch_panic("the start", || prepare_run(runner, &proposal, plan, stop)) {
        Ok(prepared) => prepared,
        Err(error) => {
            let start_job = match claim.control.get_halt() {
                Some(Halt::Cancel) => Some(JobState::Killed.into()),
                Some(Halt::Drain | Halt::Pause(_)) => None,
                None => Some(create_job_with_cause(JobState::Failed, &error.to_string())),
            };
            store.write(move |db| db.set_start_job(experiment_key, start_job.as_ref()))?;
            return Err(error);
        }
    };

    if prepared.resources.is_some() {
        spawn_job(claim, prepared.run.clone(), prepared.resources)?;
    }
    Ok(prepared.run)
}

/// A published run whose job has not started.
struct PreparedRun {
    run: Run,
    /// `None` for an external run, which has no job.
    resources: Option<RunResources>,
}

fn require_startable<'a>(experiment_id: &str, review: &'a Review) -> Result<&'a ValidPlan> {
    if review.can_start()
        && let Some(plan) = review.valid_plan.as_deref()
    {
        return Ok(plan);
    }

    let errors = &review.validation.findings.errors;
    let lines: Vec<String> = errors
        .iter()
        .chain(&review.blockers)
        .take(MAX_LISTED_BLOCKERS)
        .map(|diagnostic| format!("{}: {}", diagnostic.code, diagnostic.message))
        .collect();
    Err(Error::failed_precondition(
        Reason::PlanNotReady,
        format!("{experiment_id} cannot start:\n{}", lines.join("\n")),
    ))
}

fn prepare_run(
    runner: &Runner,
    proposal: &Proposal,
    plan: &ValidPlan,
    stop: &CancellationToken,
) -> Result<PreparedRun> {
    let host = &runner.host;
    let unit = pin_unit(host, plan, &proposal.options, stop)?;
    let locked_conditions = provision_conditions(runner, proposal, plan, unit.as_ref())?;

    let validation = &proposal.review.validation;
    let subjects = snapshot_subjects(host, &validation.subjects, &locked_conditions)?;
    let judges = if plan.judge_samples > 0 {
        snapshot_subjects(host, &validation.judges, &locked_conditions)?
    } else {
        Vec::new()
    };

    let resources = if proposal.options.external {
        None
    } else {
        let run_programs = RunPrograms {
            subjects: &subjects,
            judges: &judges,
            commands: &SetCommands::from_set(&proposal.review.set),
            unit: unit.as_ref(),
        };
        let resources = RunResources::new(host, &runner.visibility, &run_programs, stop)?;
        check_readiness(host, &resources, &run_programs, stop)?;
        Some(resources)
    };

    let creator = RunCreator {
        store: &host.store,
        catalog: &runner.planner.catalog,
        proposal,
        plan,
        stop,
    };
    let run = creator.create_run(RunParticipants {
        subjects,
        judges,
        unit,
    })?;
    Ok(PreparedRun { run, resources })
}

/// Checks the plan's unit against what the operator allows, and resolves its image to a digest.
fn pin_unit(
    host: &Host,
    plan: &ValidPlan,
    options: &RunOptions,
    stop: &CancellationToken,
) -> Result<Option<Unit>> {
    let Some(planned_unit) = &plan.unit else {
        return Ok(None);
    };
    if options.external {
        return Ok(None);
    }

    let containers = host.sandboxes.require_containers()?;
    let unit =
        containers
            .options
            .admit_unit(planned_unit, plan.active_minutes, options.keep_units)?;
    Ok(Some(containers.pin_image(unit, stop)?))
}

/// Provisions the proposal's conditions that have no lock, and returns all of its conditions.
fn provision_conditions(
    runner: &Runner,
    proposal: &Proposal,
    plan: &ValidPlan,
    unit: Option<&Unit>,
) -> Result<Vec<ConditionRecord>> {
    let mut locked_conditions = Vec::new();
    let mut unlocked_subjects = Vec::new();
    let mut unlocked_judges = Vec::new();
    for condition in proposal.conditions.iter().cloned() {
        if condition.lock.is_some() {
            locked_conditions.push(condition);
        } else if plan.subjects.contains(&condition.id) {
            unlocked_subjects.push(condition);
        } else {
            unlocked_judges.push(condition);
        }
    }

    // Judges never run in the unit.
    for (conditions, unit) in [(unlocked_subjects, unit), (unlocked_judges, None)] {
        let provisioned = provision::provision_unchanged(
            &runner.host,
            &runner.visibility,
            conditions,
            Trigger::RunStart(unit),
        )?;
        locked_conditions.extend(provisioned.conditions);
    }
    Ok(locked_conditions)
}

fn snapshot_subjects(
    host: &Host,
    planned_conditions: &[Arc<ResolvedCondition>],
    locked_conditions: &[ConditionRecord],
) -> Result<Vec<Subject>> {
    host.store.read(|db| {
        let mut subjects = Vec::new();
        for planned in planned_conditions {
            if let Some(locked) = locked_conditions
                .iter()
                .find(|locked| locked.id == planned.id)
            {
                subjects.push(snapshot_subject(db, locked)?);
            }
        }
        Ok(subjects)
    })
}

/// Combines a locked condition with its harness, which must be the one that it was locked with.
fn snapshot_subject(db: &Db, stored: &ConditionRecord) -> Result<Subject> {
    let create_stale_error = || {
        Error::aborted(
            Reason::ApprovalStale,
            format!(
                "condition {} or its harness changed during the start: review it again",
                stored.id
            ),
        )
    };

    let resolved = library::resolve_stored(db, stored)?;
    let sha = resolved.sha.ok_or_else(create_stale_error)?;
    let document = resolved.document.ok_or_else(create_stale_error)?;
    let condition = resolved.condition.ok_or_else(create_stale_error)?;
    let harness =
        definition::find_harness(db, &condition.harness.name)?.ok_or_else(create_stale_error)?;
    if Some(hash_harness_definition(&harness)) != stored.locked_harness_hash {
        return Err(create_stale_error());
    }

    Ok(Subject {
        program_hash: definition::hash_program(&harness),
        id: resolved.id,
        sha,
        document,
        condition,
        harness,
    })
}

/// Runs one real round of each subject and judge, so that a bad key or path costs no cell.
fn check_readiness(
    host: &Host,
    resources: &RunResources,
    run_programs: &RunPrograms,
    stop: &CancellationToken,
) -> Result<()> {
    let mut failed_ids = Vec::new();
    let mut first_failure = None;
    for subject in run_programs.subjects.iter().chain(run_programs.judges) {
        let launcher = resources.get_launcher(&subject.id)?;
        let outcome = session::check_readiness(host, launcher, Role::Readiness, stop)?.outcome;
        if outcome == RoundOutcome::Stopped {
            return Err(create_interrupted_error());
        }
        if let Some(description) = outcome.error_message() {
            failed_ids.push(&subject.id);
            first_failure.get_or_insert_with(|| format!("{} {description}", subject.id));
        }
    }

    let Some(first_failure) = first_failure else {
        return Ok(());
    };
    Err(Error::failed_precondition(
        Reason::ReadinessFailed,
        format!(
            "not ready: {}. In the readiness round, {first_failure}. \
             No cell was run; `dsh-eval harness check` may say more",
            format_list(failed_ids)
        ),
    ))
}
