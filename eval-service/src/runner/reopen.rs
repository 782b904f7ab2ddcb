//! Reopening cells: resume, retry and rescore.

use std::sync::Arc;

use dsh_eval_core::{
    error::{Error, Result},
    limits::MAX_PROSE_BYTES,
    model::{
        attempt::RetryCategory,
        cell::{Cell, Outcome},
        job::JobState,
        key::RunKey,
        run::Run,
    },
    reason::Reason,
    text::{trim_non_blank, truncate_text},
};

use super::{claim::Claim, scheduler::spawn_job, settlement::BULK_BATCH_CELLS, state::Runner};
use crate::{
    ledger::transaction::{OPERATOR_AUTHOR, change_cell, set_outcome},
    store::{Db, Store, cells::ScoreFilter},
};

/// A run whose job has been started again.
pub struct ReopenedRun {
    pub run_id: String,
    /// The number of cells that the job will process.
    pub cell_count: u32,
}

/// The cells to run again.
#[derive(Debug)]
pub struct RetryRequest {
    pub run: String,
    /// Cell ids or handles.
    pub cells: Vec<String>,
    pub reason: String,
}

/// What to score again.
#[derive(Debug)]
pub struct RescoreRequest {
    pub run: String,
    /// Whether to run the probes again.
    pub probes: bool,
    /// Whether to take the judges' samples again.
    pub judges: bool,
    /// Whether to skip the cells that have a score.
    pub only_missing: bool,
}

/// Continues the open cells, and reopens those whose outcome is `cancelled` or `infrastructure`.
/// `max_tokens` replaces the run's token cap.
pub fn resume_run(
    runner: &Arc<Runner>,
    run_name: &str,
    max_tokens: Option<u64>,
) -> Result<ReopenedRun> {
    let store = &runner.host.store;
    let mut claimed = ClaimedRun::acquire_open(runner, run_name)?;
    let run_key = claimed.run.key;

    let outcomes = [Outcome::Cancelled, Outcome::Infrastructure];
    let (indexes, counts) = store.read(|db| {
        let indexes = db.list_cell_indexes_by_outcome(run_key, &outcomes, ScoreFilter::Any)?;
        Ok((indexes, db.get_run_counts(run_key)?))
    })?;
    let open_count = indexes.len() as u32 + counts.total() - counts.done;
    if open_count == 0 && max_tokens.is_none() {
        return Err(Error::failed_precondition(
            Reason::NothingToResume,
            format!("{} has no cell left to run", claimed.run.id),
        ));
    }

    claimed.run.max_tokens = max_tokens.or(claimed.run.max_tokens);
    require_below_token_cap(&claimed.run)?;
    if let Some(max_tokens) = max_tokens {
        store.write(move |db| db.set_max_tokens(run_key, max_tokens))?;
    }

    let run_id = claimed.reopen_cells(&indexes, Reopening::Resume)?;
    Ok(ReopenedRun {
        run_id,
        cell_count: open_count,
    })
}

/// Opens a new attempt of each named cell. A running job takes them after its other cells.
pub fn retry_cells(runner: &Arc<Runner>, request: RetryRequest) -> Result<ReopenedRun> {
    let Some(reason) = trim_non_blank(&request.reason) else {
        return Err(Error::invalid_argument(
            Reason::ReasonRequired,
            "a retry needs a reason, since it replaces a score",
        ));
    };
    let reopening = Reopening::Retry {
        reason: truncate_text(reason, MAX_PROSE_BYTES),
    };

    let store = &runner.host.store;
    let run = store.read(|db| db.resolve_run(&request.run))?;
    let indexes = store.read(|db| resolve_ended_cells(db, &run, &request.cells))?;

    if !reopen_if_running(store, &run, &indexes, &reopening)? {
        let claimed = ClaimedRun::acquire_unpaused(runner, &run.id)?;
        claimed.reopen_cells(&indexes, reopening)?;
    }
    Ok(ReopenedRun {
        run_id: run.id,
        cell_count: indexes.len() as u32,
    })
}

/// Scores stored answers again. Each old verdict is retained until a new one replaces it.
pub fn rescore_run(runner: &Arc<Runner>, request: RescoreRequest) -> Result<ReopenedRun> {
    let claimed = ClaimedRun::acquire_unpaused(runner, &request.run)?;
    let run = &claimed.run;

    let outcomes = [Outcome::Completed, Outcome::Halted];
    let store = &runner.host.store;
    let score_filter = if request.only_missing {
        ScoreFilter::Missing
    } else {
        ScoreFilter::Any
    };
    let indexes =
        store.read(|db| db.list_cell_indexes_by_outcome(run.key, &outcomes, score_filter))?;
    if indexes.is_empty() || !(request.probes || request.judges) || run.is_external() {
        return Err(Error::failed_precondition(
            Reason::NothingToRescore,
            format!("{} has no such answer for the service to score", run.id),
        ));
    }

    let reopening = Reopening::Rescore {
        probes: request.probes,
        judges: request.judges,
    };
    let run_id = claimed.reopen_cells(&indexes, reopening)?;
    Ok(ReopenedRun {
        run_id,
        cell_count: indexes.len() as u32,
    })
}

/// How a cell is reopened.
#[derive(Clone)]
enum Reopening {
    Resume,
    Retry { reason: String },
    Rescore { probes: bool, judges: bool },
}

/// A run that is neither imported nor closed, with the claim on its experiment.
struct ClaimedRun {
    claim: Claim,
    run: Run,
}

impl Reopening {
    fn reopen_cell(&self, db: &Db, run: RunKey, index: u32) -> Result<()> {
        match self {
            Self::Resume => set_outcome(db, run, index, None),
            Self::Retry { reason } => change_cell(db, run, index, OPERATOR_AUTHOR, |transaction| {
                require_ended(&transaction.cell)?;
                transaction.cell.summary.retries = 0;
                transaction.open_next_attempt(reason, RetryCategory::Operator)
            }),
            Self::Rescore { probes, judges } => {
                change_cell(db, run, index, OPERATOR_AUTHOR, |transaction| {
                    transaction.reopen_cell();
                    if *probes {
                        transaction.attempt.evidence.is_probed = false;
                    }
                    if *judges {
                        transaction.attempt.evidence.taken_samples.clear();
                    }
                    Ok(())
                })
            }
        }
    }
}

impl ClaimedRun {
    fn acquire_open(runner: &Arc<Runner>, run_name: &str) -> Result<Self> {
        let store = &runner.host.store;
        let run = store.read(|db| db.resolve_run(run_name))?;
        if run.meta.imported.is_some() {
            return Err(Error::failed_precondition(
                Reason::RunImported,
                format!(
                    "{} was imported, so its cells cannot run here: start a new run instead",
                    run.id
                ),
            ));
        }

        let claim = Claim::acquire_experiment(runner, run.experiment)?;
        // The previous holder of the claim may have changed the run.
        let run = store.read(|db| db.require_run(&run.id))?;
        run.require_open()?;
        Ok(Self { claim, run })
    }

    /// Refuses a paused run, since a new job would also run all cells that the pause left open.
    fn acquire_unpaused(runner: &Arc<Runner>, run_name: &str) -> Result<Self> {
        let claimed = Self::acquire_open(runner, run_name)?;
        if has_job_state(&claimed.run, JobState::Paused) {
            return Err(Error::failed_precondition(
                Reason::RunPaused,
                format!("{} is paused: resume or cancel it first", claimed.run.id),
            ));
        }
        require_below_token_cap(&claimed.run)?;
        Ok(claimed)
    }

    /// Reopens the cells at `indexes` in batches, starts a job, and returns the run's id.
    fn reopen_cells(self, indexes: &[u32], reopening: Reopening) -> Result<String> {
        // The first batch makes the run live, so it needs a job even if a later batch fails.
        let mut batches = indexes.chunks(BULK_BATCH_CELLS);
        let live_run = self.write_batch(batches.next().unwrap_or_default(), &reopening)?;
        let batch_error = batches.find_map(|batch| self.write_batch(batch, &reopening).err());

        if !live_run.is_external() {
            spawn_job(self.claim, live_run, None)?;
        }
        match batch_error {
            Some(error) => Err(error),
            None => Ok(self.run.id),
        }
    }

    /// Returns the run as the transaction read it.
    fn write_batch(&self, indexes: &[u32], reopening: &Reopening) -> Result<Run> {
        let run_id = self.run.id.clone();
        let indexes = indexes.to_vec();
        let reopening = reopening.clone();

        self.claim.runner.host.store.write(move |db| {
            let run = db.require_run(&run_id)?;
            run.require_open()?;
            for index in indexes {
                reopening.reopen_cell(db, run.key, index)?;
            }

            if run.is_external() {
                db.clear_job(run.key)?;
            } else {
                db.set_job(run.key, &JobState::Running.into())?;
            }
            Ok(run)
        })
    }
}

/// Reopens the cells only if the run has a running job, and returns whether it has.
fn reopen_if_running(
    store: &Store,
    run: &Run,
    indexes: &[u32],
    reopening: &Reopening,
) -> Result<bool> {
    let run_id = run.id.clone();
    let indexes = indexes.to_vec();
    let reopening = reopening.clone();

    store.write(move |db| {
        let run = db.require_run(&run_id)?;
        if !has_job_state(&run, JobState::Running) {
            return Ok(false);
        }
        for index in indexes {
            reopening.reopen_cell(db, run.key, index)?;
        }
        Ok(true)
    })
}

/// Returns the cells' indexes, sorted and without duplicates.
fn resolve_ended_cells(db: &Db, run: &Run, cell_names: &[String]) -> Result<Vec<u32>> {
    if cell_names.is_empty() {
        return Err(Error::invalid_argument(
            Reason::ArgumentMissing,
            "name at least one cell",
        ));
    }

    let mut indexes = Vec::new();
    for cell_name in cell_names {
        let cell = db.resolve_cell(run, cell_name)?;
        require_ended(&cell)?;
        indexes.push(cell.index);
    }
    indexes.sort_unstable();
    indexes.dedup();
    Ok(indexes)
}

fn has_job_state(run: &Run, state: JobState) -> bool {
    run.job.as_ref().is_some_and(|job| job.state == state)
}

fn require_ended(cell: &Cell) -> Result<()> {
    if cell.outcome.is_none() {
        return Err(Error::failed_precondition(
            Reason::CellOpen,
            format!("{} has not ended, so there is nothing to retry", cell.id),
        ));
    }
    Ok(())
}

fn require_below_token_cap(run: &Run) -> Result<()> {
    match run.describe_token_cap_breach() {
        Some(cause) => Err(Error::failed_precondition(Reason::TokenCapReached, cause)),
        None => Ok(()),
    }
}
