//! Scoring a stored answer: its probes, then its judges.
//!
//! Each result is stored before the next paid step, so a restart repeats none of them.

use dsh_eval_core::{
    error::Result,
    model::{
        attempt::Attempt,
        cell_state::CellState,
        snapshot::{RunSpec, TaskSnapshot},
    },
};

use super::{
    cell_context::{CellContext, PendingChange},
    judging::{self, SampleStatus},
    probing::{self, ProbeRun},
};
use crate::{
    ledger::transaction::CellTransaction, scoring::probes::ProbeResults, store::workspace,
};

/// Scores the answer of `attempt`. `probe_run` is present if its probes have just been tried.
///
/// Returns the queued write of the score, or `None` if a halt leaves the cell open.
pub fn grade_answer(
    context: &CellContext,
    attempt: &Attempt,
    probe_run: Option<ProbeRun>,
) -> Result<Option<PendingChange>> {
    let samples = judging::list_missing_samples(context, attempt);

    if !attempt.evidence.is_probed {
        let probe_run = probe_run.unwrap_or_else(|| probe_stored_answer(context, attempt));
        if matches!(probe_run, ProbeRun::Deferred) {
            return Ok(None);
        }

        // Without judges, one write stores both the probe results and the score.
        if samples.is_empty() {
            let pending_score = context.submit_change(move |transaction, spec, snapshot| {
                probing::record_probe_run(transaction, probe_run)?;
                finish_cell(transaction, spec, snapshot)
            });
            return Ok(Some(pending_score));
        }
        context
            .submit_change(|transaction, _, _| probing::record_probe_run(transaction, probe_run))
            .wait()?;
    }

    match judging::take_samples(context, attempt, &samples)? {
        SampleStatus::Taken => Ok(Some(context.submit_change(finish_cell))),
        SampleStatus::Deferred => Ok(None),
    }
}

fn probe_stored_answer(context: &CellContext, attempt: &Attempt) -> ProbeRun {
    let Some(stored) = &attempt.workspace else {
        return ProbeRun::Finished(ProbeResults::default());
    };
    probing::run_probes(context, &|scrubber, sink| {
        workspace::restore_workspace(&context.job.host.store, &stored.archive, scrubber, sink)
    })
}

/// Archives the cell, releases it if its guard passes, and scores it.
fn finish_cell(
    transaction: &mut CellTransaction,
    spec: &RunSpec,
    snapshot: &TaskSnapshot,
) -> Result<()> {
    if matches!(
        transaction.attempt.state,
        CellState::Answered | CellState::Halted
    ) {
        transaction.transition_to(spec, &CellState::Archived, None)?;
    }
    transaction.try_release(spec)?;
    transaction.end_with_score(spec, snapshot);
    Ok(())
}
