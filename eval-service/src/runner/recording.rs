//! Storing the start and the result of an attempt, and deciding the cell's next step.

use dsh_eval_core::{
    error::Result,
    model::{
        attempt::{Attempt, RetryCategory},
        cell::{Cell, Outcome},
        cell_state::CellState,
        observed::{NoteKind, Observation},
        snapshot::{RunSpec, TaskSnapshot},
        unit::Unit,
    },
};
use serde_json::json;

use super::attempt_result::{AttemptEnd, AttemptResult, FaultKind, RoundResult};
use crate::ledger::{note::OrchestratorNote, transaction::CellTransaction};

/// From this attempt number on, a fault after a login change counts against the plan's retries.
const MAX_FREE_ATTEMPTS: u32 = 20;

/// What a worker does next with a cell.
#[derive(Debug)]
pub enum NextStep {
    /// Run the subject.
    Execute,
    /// A fault has opened a new attempt. Back off, then begin it.
    Retry(FaultKind),
    /// Score the answer that is stored in this attempt.
    Grade(Box<Attempt>),
    /// The cell has ended, or stays open for a later job.
    Done,
}

/// Moves a cell into its first stage, unless it has ended or its answer is already stored.
pub fn begin_attempt(
    transaction: &mut CellTransaction,
    spec: &RunSpec,
    snapshot: &TaskSnapshot,
) -> Result<NextStep> {
    if transaction.cell.outcome.is_some() {
        return Ok(NextStep::Done);
    }
    if transaction.attempt.state.is_answered() {
        return Ok(NextStep::Grade(Box::new(transaction.attempt.clone())));
    }
    if transaction.attempt.state != CellState::Pending {
        // A shutdown or a cancel interrupted it, which does not count against the plan's retries.
        transaction
            .open_next_attempt("the attempt was interrupted", RetryCategory::Infrastructure)?;
    }

    transaction.transition_to(spec, &CellState::WorkspaceReady, None)?;
    transaction.record_materialization(spec, snapshot)?;
    transaction.transition_to(spec, &CellState::from_stage(&spec.stages[0]), None)?;
    Ok(NextStep::Execute)
}

/// Stores an attempt's `result`. `is_halted` is whether the job was halted when it ended.
pub fn record_attempt(
    transaction: &mut CellTransaction,
    spec: &RunSpec,
    result: AttemptResult,
    is_halted: bool,
) -> Result<NextStep> {
    if let Some(container_name) = result.container_name
        && let Some(unit) = &spec.unit
    {
        transaction.add_note(create_unit_note(unit, container_name))?;
    }

    for round in result.rounds {
        let target = round.output.to.clone();
        record_round(transaction, spec, round)?;
        // Without a stored workspace, the cell must not enter an answered state.
        if let Some(target) = target
            && (!target.is_answered() || result.workspace.is_some())
        {
            transaction.transition_to(spec, &target, None)?;
        }
    }
    if let Some(captured) = &result.workspace {
        transaction.store_workspace(captured)?;
    }

    match result.end {
        AttemptEnd::Answered => Ok(NextStep::Grade(Box::new(transaction.attempt.clone()))),
        AttemptEnd::SubjectFailure { outcome, detail } => {
            transaction.end_without_answer(outcome, &detail);
            Ok(NextStep::Done)
        }
        AttemptEnd::Stopped => {
            add_reason_note(transaction, NoteKind::CellCancelled, "the run was stopped")?;
            Ok(NextStep::Done)
        }
        AttemptEnd::Fault { kind, cause } => {
            match decide_retry(&transaction.cell, spec.retries, kind, is_halted) {
                RetryDecision::Free => {}
                RetryDecision::Counted => transaction.cell.summary.retries += 1,
                RetryDecision::Exhausted => {
                    add_reason_note(transaction, NoteKind::CellSkipped, &cause)?;
                    transaction.end_without_answer(Outcome::Infrastructure, &cause);
                    return Ok(NextStep::Done);
                }
            }
            transaction.open_next_attempt(&cause, RetryCategory::Infrastructure)?;
            Ok(NextStep::Retry(kind))
        }
    }
}

/// Whether a cell is retried after an infrastructure fault.
enum RetryDecision {
    /// It is, without using one of the plan's retries.
    Free,
    Counted,
    Exhausted,
}

fn decide_retry(cell: &Cell, max_retries: u32, kind: FaultKind, is_halted: bool) -> RetryDecision {
    // A drain, the cause of a pause, and another cell's login are all independent of this cell.
    if is_halted || (kind == FaultKind::LoginChanged && cell.attempt < MAX_FREE_ATTEMPTS) {
        RetryDecision::Free
    } else if cell.summary.retries < max_retries {
        RetryDecision::Counted
    } else {
        RetryDecision::Exhausted
    }
}

fn record_round(
    transaction: &mut CellTransaction,
    spec: &RunSpec,
    round: RoundResult,
) -> Result<()> {
    transaction.add_tokens(round.token_count)?;
    for note in round.notes {
        transaction.add_note(note)?;
    }
    for (path, content) in &round.transcripts {
        transaction.attach_file(path, "transcript", content)?;
    }
    if round.output.to.is_some() || !round.files.is_empty() {
        transaction.submit_output(spec, round.output, &round.files)?;
    }
    Ok(())
}

fn create_unit_note(unit: &Unit, container_name: String) -> OrchestratorNote {
    let fingerprint = unit.compute_fingerprint();
    let fields = json!({
        "resource": container_name,
        "fingerprint": fingerprint,
        "image": unit.image,
        "digest": unit.digest,
    });
    OrchestratorNote::new(NoteKind::Unit, fields).with_observation(Observation::Unit {
        fingerprint: Some(fingerprint),
        resource: Some(container_name),
    })
}

fn add_reason_note(transaction: &mut CellTransaction, kind: NoteKind, reason: &str) -> Result<()> {
    let fields = json!({"reason": reason, "attempts": transaction.cell.attempt});
    transaction.add_note(OrchestratorNote::new(kind, fields))
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;
    use crate::ledger::fixture::TestRun;

    /// Begins an attempt of the first cell, and records that it ended with a fault.
    fn record_fault(run: &TestRun, kind: FaultKind, is_halted: bool) -> NextStep {
        let result = AttemptResult {
            rounds: Vec::new(),
            workspace: None,
            container_name: None,
            end: AttemptEnd::Fault {
                kind,
                cause: "HTTP 503".into(),
            },
        };
        run.change_cell(0, begin_attempt).unwrap();
        let recorded = run.change_cell(0, move |transaction, spec, _| {
            record_attempt(transaction, spec, result, is_halted)
        });
        recorded.unwrap()
    }

    #[test]
    fn cell_is_missing_once_its_retries_are_exhausted() {
        let run = TestRun::new(1);
        assert_matches!(
            record_fault(&run, FaultKind::Round, false),
            NextStep::Retry(_)
        );
        assert_matches!(record_fault(&run, FaultKind::Round, false), NextStep::Done);

        let cell = run.get_cell(0);
        assert_eq!(cell.attempt, 2);
        assert_eq!(cell.outcome, Some(Outcome::Infrastructure));
        assert_eq!(cell.score, None);
    }

    #[test]
    fn fault_in_a_halted_job_costs_no_retry() {
        let run = TestRun::new(1);
        for _ in 0..3 {
            record_fault(&run, FaultKind::SandboxLost, true);
        }

        let cell = run.get_cell(0);
        assert_eq!(cell.outcome, None);
        assert_eq!(cell.summary.retries, 0);
    }

    #[test]
    fn free_retries_after_login_changes_are_limited() {
        let run = TestRun::new(1);
        for _ in 1..MAX_FREE_ATTEMPTS {
            record_fault(&run, FaultKind::LoginChanged, false);
        }
        assert_eq!(run.get_cell(0).summary.retries, 0);

        record_fault(&run, FaultKind::LoginChanged, false);
        assert_eq!(run.get_cell(0).summary.retries, 1);
    }

    #[test]
    fn interrupted_attempt_is_repeated_and_stored_answer_is_only_graded() {
        let run = TestRun::new(2);
        run.advance_cell(0, CellState::Stage(1));
        assert_matches!(run.change_cell(0, begin_attempt), Ok(NextStep::Execute));
        assert_eq!(run.get_cell(0).attempt, 2);
        assert_eq!(run.get_cell(0).summary.retries, 0);

        run.advance_cell(1, CellState::Answered);
        assert_matches!(run.change_cell(1, begin_attempt), Ok(NextStep::Grade(_)));
        assert_eq!(run.get_cell(1).attempt, 1);
    }
}
