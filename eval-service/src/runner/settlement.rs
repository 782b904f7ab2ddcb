//! Deciding and storing how a job ends.

use std::{thread, time::Duration};

use dsh_eval_core::{
    error::Result,
    model::{
        cell::Outcome,
        cell_state::CellState,
        job::{Job, JobState},
        key::RunKey,
    },
    reason::Reason,
    text::truncate_text,
};

use super::{
    faults::catch_panic,
    job_control::{Halt, JobControl},
    registry::JobRegistry,
};
use crate::{
    ledger::transaction::{OPERATOR_AUTHOR, change_cell, set_outcome},
    store::{Db, Store, cells::ScoreFilter},
};

/// How many cells one commit of a bulk change covers, so that other writers never wait long.
pub const BULK_BATCH_CELLS: usize = 2000;
const MAX_DETAIL_BYTES: usize = 600;
const DISK_FULL_RETRY_DELAY: Duration = Duration::from_millis(500);

/// Calls `process_cells` until the job has ended, and stores its final state. An error or a panic
/// pauses the run.
pub fn run_until_settled(
    store: &Store,
    registry: &JobRegistry,
    control: &JobControl,
    run: RunKey,
    mut process_cells: impl FnMut() -> Result<()>,
) {
    loop {
        if let Err(error) = catch_panic("the job", &mut process_cells) {
            control.pause_for_fault(error.to_string());
        }

        control.set_settling(true);
        match catch_panic("the job", || settle_job(store, run, control.get_halt())) {
            Ok(Settlement::End(_) | Settlement::Suspend) => return,
            Ok(Settlement::Continue) => {}
            // Even the pause cannot be stored until an operator frees some space.
            Err(error) if error.reason() == Reason::DiskFull && !control.stop.is_cancelled() => {
                thread::sleep(DISK_FULL_RETRY_DELAY);
            }
            Err(error) => {
                let cause = format!("the end of the job could not be recorded: {error}");
                tracing::error!("{cause}");
                // After a full disk the stored state is still valid for the next start.
                if error.reason() != Reason::DiskFull {
                    store_pause(store, run, &cause);
                }
                return;
            }
        }
        registry.clear_settling(control);
    }
}

/// Stores a pause for a run whose job is gone, so that its status is not `running`.
pub fn store_pause(store: &Store, run: RunKey, cause: &str) {
    let job = create_job_with_cause(JobState::Paused, cause);
    if let Err(error) = store.write(move |db| db.set_job(run, &job)) {
        tracing::error!("the pause could not be recorded: {error}");
    }
}

/// Creates a job state whose detail is `cause`, truncated.
pub fn create_job_with_cause(state: JobState, cause: &str) -> Job {
    Job {
        state,
        detail: Some(truncate_text(cause, MAX_DETAIL_BYTES)),
    }
}

/// What a job does once its workers have finished.
#[derive(Debug, PartialEq)]
enum Settlement {
    /// It stores this state and exits.
    End(Job),
    /// It exits with the run still stored as live, so that the next start continues it.
    Suspend,
    /// It processes the cells that a `retry` has opened meanwhile.
    Continue,
}

#[derive(Clone, Copy, Debug)]
enum RunProgress {
    HasOpenCells,
    /// Every cell has ended, and at least one is cancelled.
    EndedWithCancellations,
    Ended,
}

fn decide_settlement(progress: RunProgress, halt: Option<Halt>) -> Settlement {
    match (progress, halt) {
        (RunProgress::Ended, _) => Settlement::End(JobState::Completed.into()),
        (RunProgress::EndedWithCancellations, _) => Settlement::End(JobState::Killed.into()),
        (RunProgress::HasOpenCells, Some(Halt::Pause(cause))) => {
            Settlement::End(create_job_with_cause(JobState::Paused, &cause))
        }
        (RunProgress::HasOpenCells, Some(Halt::Drain)) => Settlement::Suspend,
        (RunProgress::HasOpenCells, Some(Halt::Cancel) | None) => Settlement::Continue,
    }
}

fn settle_job(store: &Store, run: RunKey, halt: Option<Halt>) -> Result<Settlement> {
    if halt == Some(Halt::Cancel) {
        cancel_open_cells(store, run)?;
    }

    // One transaction reads the progress and stores the state, so no `retry` can come between.
    store.write(move |db| {
        let settlement = decide_settlement(read_progress(db, run)?, halt);
        if let Settlement::End(job) = &settlement {
            tracing::info!(cause = job.detail, "the run is {}", <&str>::from(job.state));
            db.set_job(run, job)?;
        }
        Ok(settlement)
    })
}

fn read_progress(db: &Db, run: RunKey) -> Result<RunProgress> {
    let counts = db.get_run_counts(run)?;
    if counts.done < counts.total() {
        return Ok(RunProgress::HasOpenCells);
    }
    // A cancelled cell has no score, so a fully scored run needs no scan.
    if counts.scored == counts.done {
        return Ok(RunProgress::Ended);
    }

    let cancelled_cells =
        db.list_cell_indexes_by_outcome(run, &[Outcome::Cancelled], ScoreFilter::Any)?;
    if cancelled_cells.is_empty() {
        Ok(RunProgress::Ended)
    } else {
        Ok(RunProgress::EndedWithCancellations)
    }
}

fn cancel_open_cells(store: &Store, run: RunKey) -> Result<()> {
    let mut indexes = store.read(|db| db.list_open_cell_indexes(run))?;
    // In index order, each batch rewrites adjacent pages of the table.
    indexes.sort_unstable();

    for batch in indexes.chunks(BULK_BATCH_CELLS) {
        let batch = batch.to_vec();
        store.write(move |db| {
            for index in batch {
                cancel_cell(db, run, index)?;
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// A cell that was only being rescored gets the score of its stored verdicts instead.
fn cancel_cell(db: &Db, run: RunKey, index: u32) -> Result<()> {
    let cell = db.get_cell(run, index)?;
    let was_scored = matches!(
        cell.state,
        CellState::Archived | CellState::Releasable | CellState::Released
    );
    if !was_scored {
        return set_outcome(db, run, index, Some(Outcome::Cancelled));
    }

    let spec = db.get_run_spec(run)?;
    let snapshot = db.get_task_snapshot(run, &cell.task)?;
    change_cell(db, run, index, OPERATOR_AUTHOR, |transaction| {
        transaction.end_with_score(&spec, &snapshot);
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::fixture::TestRun;

    /// Runs a job of `run`, and returns the state that it stored.
    fn run_job(
        run: &TestRun,
        control: &JobControl,
        process_cells: impl FnMut() -> Result<()>,
    ) -> Job {
        run.set_job_state(JobState::Running);
        let registry = JobRegistry::default();
        let run_key = run.get_run().key;
        run_until_settled(&run.store, &registry, control, run_key, process_cells);
        run.get_run().job.unwrap()
    }

    #[test]
    fn halt_matters_only_while_cells_are_open() {
        let paused = create_job_with_cause(JobState::Paused, "cause");
        let cases = [
            (None, Settlement::Continue),
            (Some(Halt::Cancel), Settlement::Continue),
            (Some(Halt::Drain), Settlement::Suspend),
            (Some(Halt::Pause("cause".into())), Settlement::End(paused)),
        ];
        for (halt, expected) in cases {
            assert_eq!(
                decide_settlement(RunProgress::HasOpenCells, halt.clone()),
                expected
            );
            assert_eq!(
                decide_settlement(RunProgress::Ended, halt.clone()),
                Settlement::End(JobState::Completed.into())
            );
            assert_eq!(
                decide_settlement(RunProgress::EndedWithCancellations, halt),
                Settlement::End(JobState::Killed.into())
            );
        }
    }

    #[test]
    fn job_continues_until_no_cell_is_open() {
        let run = TestRun::new(2);
        let mut indexes = 0..2;
        let job = run_job(&run, &JobControl::default(), || {
            run.complete_cell(indexes.next().unwrap());
            Ok(())
        });
        assert_eq!(job.state, JobState::Completed);
        assert!(indexes.is_empty());
    }

    #[test]
    fn panic_pauses_the_run_with_a_cause() {
        let run = TestRun::new(1);
        let job = run_job(&run, &JobControl::default(), || panic!("injected"));
        assert_eq!(job.state, JobState::Paused);
        assert!(job.detail.unwrap().contains("the job panicked"));
        assert_eq!(run.get_cell(0).outcome, None);
    }

    #[test]
    fn drained_run_stays_live() {
        let run = TestRun::new(1);
        let control = JobControl::default();
        control.request_halt(Halt::Drain);
        assert_eq!(run_job(&run, &control, || Ok(())).state, JobState::Running);
    }

    #[test]
    fn cancel_ends_open_cells_and_restores_the_score_of_a_rescored_cell() {
        let run = TestRun::new(2);
        run.complete_cell(0);
        let reopened = run.change_cell(0, |transaction, _, _| {
            transaction.reopen_cell();
            Ok(())
        });
        reopened.unwrap();

        let control = JobControl::default();
        control.cancel_job();
        assert_eq!(run_job(&run, &control, || Ok(())).state, JobState::Killed);
        assert_eq!(run.get_cell(0).score, Some(1.0));
        assert_eq!(run.get_cell(1).outcome, Some(Outcome::Cancelled));
    }
}
