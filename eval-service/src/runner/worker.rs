//! Processing one cell: its attempts, then its score.
//!
//! Every commit waits for a disk flush, so two writes are pipelined, which the throughput in
//! cells per second depends on:
//!
//! - The answer's write is queued, and the probes run on the staged archive while it commits.
//! - The score's write is queued and not awaited. The worker first queues the start of its next
//!   cell, so that the store's group commit covers both with one flush.

use dsh_eval_core::{error::Result, files::archive};

use super::{
    attempt_result::{AttemptEnd, FaultKind},
    cell_context::{CellContext, PendingChange},
    execution,
    faults::{MAX_RETRY_DELAY, create_backoff},
    grading,
    job_context::JobContext,
    probing::{self, ProbeRun},
    recording::{self, NextStep},
};

/// Takes the cell at `index` to its end, or leaves it open if the job is halted. An error also
/// leaves it open, and means that the run cannot continue.
///
/// `pending_score` holds the previous cell's score write on entry, and this cell's on return.
pub fn process_cell(
    job: &JobContext,
    index: u32,
    pending_score: &mut Option<PendingChange>,
) -> Result<()> {
    let context = CellContext::load(job, index)?;
    let pending_start = context.submit_change(recording::begin_attempt);
    if let Some(previous_score) = pending_score.take() {
        previous_score.wait()?;
    }

    let mut step = pending_start.wait()?;
    let mut probe_run = None;
    let mut backoff = create_backoff();
    let mut is_first_try = true;
    loop {
        match step {
            NextStep::Execute => {
                let recorded = execute_and_record(&context, is_first_try)?;
                step = recorded.next_step;
                probe_run = recorded.probe_run;
                is_first_try = false;
            }
            NextStep::Retry(kind) => {
                // A refreshed login is usable at once.
                if kind != FaultKind::LoginChanged {
                    let delay = backoff.next().unwrap_or(MAX_RETRY_DELAY);
                    job.control.sleep_unless_halted(delay);
                }
                if job.control.is_halted() {
                    return Ok(());
                }
                step = context.submit_change(recording::begin_attempt).wait()?;
            }
            NextStep::Grade(attempt) => {
                *pending_score = grading::grade_answer(&context, &attempt, probe_run)?;
                return Ok(());
            }
            NextStep::Done => return Ok(()),
        }
    }
}

struct RecordedAttempt {
    next_step: NextStep,
    /// `None` if the attempt has no answer.
    probe_run: Option<ProbeRun>,
}

/// Executes an attempt and stores it. If it has an answer, the probes run during that write.
fn execute_and_record(context: &CellContext, is_first_try: bool) -> Result<RecordedAttempt> {
    let job = context.job;
    let result = execution::execute_attempt(context)?;

    if let AttemptEnd::Fault { kind, cause } = &result.end {
        let is_first_retryable = is_first_try && context.cell.summary.retries < job.spec.retries;
        if should_count_fault(*kind, is_first_retryable) {
            let description = format!("could not be run: {cause}");
            job.count_fault(&context.cell.condition, &description);
        }
    }

    let answer_archive = match (&result.end, &result.workspace) {
        (AttemptEnd::Answered, Some(captured)) => Some(captured.archive.clone()),
        _ => None,
    };
    let is_halted = job.control.is_halted();
    let pending_answer = context.submit_change(move |transaction, spec, _| {
        recording::record_attempt(transaction, spec, result, is_halted)
    });

    let probe_run = answer_archive.map(|staged| {
        probing::run_probes(context, &|scrubber, sink| {
            archive::read_compressed_tar(job.host.store.blobs.open_staged(&staged)?, scrubber, sink)
        })
    });
    Ok(RecordedAttempt {
        next_step: pending_answer.wait()?,
        probe_run,
    })
}

/// Whether a fault is still to be added to its condition's consecutive faults.
/// `is_first_retryable` is whether it is the cell's first fault in this job and a retry is left.
fn should_count_fault(kind: FaultKind, is_first_retryable: bool) -> bool {
    match kind {
        // These were counted when the round ended.
        FaultKind::Round | FaultKind::LoginChanged => false,
        // One short outage hits all running cells at once, which must not pause the run.
        FaultKind::SandboxLost => !is_first_retryable,
        FaultKind::NotRunnable => true,
    }
}
