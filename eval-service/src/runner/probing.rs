//! Running a cell's probes, with retries when they cannot be run, and storing their results.

use std::time::Duration;

use dsh_eval_core::{
    contract::verdict::VerdictSource,
    error::{Error, Result},
    files::{entry::Sink, scrub::Scrubber},
    model::observed::NoteKind,
};
use dsh_eval_sandbox::{Area, Exit, Role};
use serde_json::json;

use super::{
    cell_context::CellContext,
    faults::{
        FaultScope, ProbeFault, ProbeFaultAction, classify_error, create_backoff,
        decide_probe_fault,
    },
    job_context::JobContext,
};
use crate::{
    ledger::{note::OrchestratorNote, transaction::CellTransaction},
    scoring::probes::{ProbeContext, ProbeJob, ProbeResults},
};

const HEALTH_CHECK_TIMEOUT: Duration = Duration::from_secs(30);

/// The result of trying to run a cell's probes.
pub enum ProbeRun {
    Finished(ProbeResults),
    /// They can never be run on this answer, so the cell's score is missing.
    CellFault(Error),
    /// The job is halted. The cell stays open and unprobed, with any verdicts that it has.
    Deferred,
}

/// Runs the probes on the files that `stream_answer` streams. It is called once for each sandbox.
pub fn run_probes(
    context: &CellContext,
    stream_answer: &dyn Fn(&Scrubber, Sink) -> Result<()>,
) -> ProbeRun {
    let job = context.job;
    let cell_id = &context.cell.id;
    let probe_context = context.create_probe_context(Role::Probe);
    let probe_job = ProbeJob {
        task: &context.cell.task,
        snapshot: &context.snapshot,
        shared_verify: &job.spec.shared_verify,
        workspace: &|sink| stream_answer(probe_context.scrubber, sink),
        context: &probe_context,
    };

    let mut backoff = create_backoff();
    let mut is_isolated = true;
    loop {
        let error = match job.resources.probe_runner.run_probes(job.host, &probe_job) {
            Ok(Some(results)) => return ProbeRun::Finished(results),
            Ok(None) => return ProbeRun::Deferred,
            Err(error) => error,
        };

        let scope = classify_error(&error);
        if is_isolated && scope == FaultScope::Transient && !job.control.is_halted() {
            is_isolated = check_sandbox_health(job, &probe_context).unwrap_or(false);
        }
        let fault = ProbeFault {
            scope,
            is_halted: job.control.is_halted(),
            retry_delay: backoff.next(),
            is_isolated,
        };

        let cause = format!("the probes of {cell_id} could not be run: {error}");
        match decide_probe_fault(fault) {
            ProbeFaultAction::EndCell => return ProbeRun::CellFault(error),
            ProbeFaultAction::LeaveOpen => return ProbeRun::Deferred,
            ProbeFaultAction::PauseRun => {
                job.control.pause_for_fault(cause);
                return ProbeRun::Deferred;
            }
            ProbeFaultAction::RetryAfter(delay) => {
                tracing::warn!("{cause}; retrying in {delay:?}");
                if !job.control.sleep_unless_halted(delay) {
                    return ProbeRun::Deferred;
                }
            }
        }
    }
}

/// Replaces the attempt's script verdicts with the result of `probe_run`, unless it is deferred.
pub fn record_probe_run(transaction: &mut CellTransaction, probe_run: ProbeRun) -> Result<()> {
    match probe_run {
        ProbeRun::Deferred => Ok(()),
        ProbeRun::Finished(results) => {
            reset_script_verdicts(transaction);
            record_results(transaction, &results)
        }
        ProbeRun::CellFault(error) => {
            reset_script_verdicts(transaction);
            transaction.attempt.evidence.probe_failure =
                Some(format!("the probes could not be run ({})", error.reason()));
            let fields = json!({"error": error.to_string()});
            transaction.add_note(OrchestratorNote::new(NoteKind::ProbesFailed, fields))
        }
    }
}

/// Whether a sandbox without the cell's answer supports the operations that a probe needs.
fn check_sandbox_health(job: &JobContext, probe_context: &ProbeContext) -> Result<bool> {
    let mut sandbox = job
        .resources
        .probe_runner
        .create_sandbox(job.host, probe_context)?;
    sandbox.upload_files(Area::Workspace, &mut |_| Ok(()))?;
    sandbox.create_secret_directory()?;
    let transcript =
        probe_context.run_script(job.host, sandbox.as_mut(), "true", HEALTH_CHECK_TIMEOUT)?;
    Ok(transcript.exit == Exit::Code(0))
}

/// Marks the attempt as probed, and removes the verdicts of any earlier probe run.
fn reset_script_verdicts(transaction: &mut CellTransaction) {
    let evidence = &mut transaction.attempt.evidence;
    evidence.is_probed = true;
    evidence
        .verdicts
        .retain(|verdict| verdict.source != VerdictSource::Script);
}

fn record_results(transaction: &mut CellTransaction, results: &ProbeResults) -> Result<()> {
    results.record_outcomes(&mut transaction.attempt.evidence);
    for (path, content) in &results.output {
        transaction.attach_file(path, "probe-output", content)?;
    }

    if !results.verdicts.is_empty() {
        let payload = json!(results.verdicts);
        transaction.add_verdicts(VerdictSource::Script, 0, &results.verdicts, &payload)?;
    }
    if !results.records.is_empty() {
        let location = if results.is_contained { "unit" } else { "host" };
        let fields = json!({"where": location, "probes": results.records});
        transaction.add_note(OrchestratorNote::new(NoteKind::Probes, fields))?;
    }
    Ok(())
}
