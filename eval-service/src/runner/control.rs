//! Operations on a whole run: recovery at start-up, cancel and finalize, and editing a plan.

use std::sync::Arc;

use dsh_eval_core::{
    error::{Error, Result},
    model::{cell_state::CellState, job::JobState, key::RunKey, snapshot::RunSpec},
    reason::Reason,
};

use super::{claim::Claim, scheduler::spawn_job, settlement::BULK_BATCH_CELLS, state::Runner};
use crate::{
    design::{edit, requests::PlanEdit},
    ledger::transaction::{OPERATOR_AUTHOR, change_cell},
    store::{Db, Store},
};

/// The cell counts of a finalization.
#[derive(Debug)]
pub struct FinalizeResult {
    pub run_id: String,
    pub released: u32,
    /// Archived cells whose release guard failed.
    pub refused: u32,
    /// Cells that were not in the state `archived`.
    pub skipped: u32,
}

/// Removes the previous process's sandboxes and unpublished runs, and continues its live runs.
pub fn recover_runs(runner: &Arc<Runner>) -> Result<()> {
    runner.host.sandboxes.local().remove_stale_slots()?;
    let live_runs = runner.host.store.write(|db| {
        db.clear_interrupted_starts()?;
        for run in db.list_unpublished_runs()? {
            db.discard_unpublished_run(run)?;
        }
        db.list_live_runs()
    })?;

    for run in live_runs {
        let claim = Claim::acquire_experiment(runner, run.experiment)?;
        if let Some(job) = &run.job
            && job.state == JobState::Stopping
        {
            claim.control.cancel_job();
        }
        spawn_job(claim, run, None)?;
    }
    Ok(())
}

/// Cancels a run and returns its id once its programs have exited. Returns `None` if `run_name`
/// is an experiment whose start was cancelled before it had a run.
pub fn cancel_run(runner: &Arc<Runner>, run_name: &str) -> Result<Option<String>> {
    let store = &runner.host.store;
    if let Some(experiment) = store.read(|db| db.find_experiment(run_name))?
        && let Some(start_job) = &experiment.start
        && start_job.state.is_live()
        && let Some(control) = runner.jobs.find_control(experiment.key)
    {
        control.cancel_job();
        runner.jobs.wait_for_release(&control);
        return Ok(None);
    }

    let run = store.read(|db| db.resolve_run(run_name))?;
    let run_key = run.key;
    run.require_open()?;
    if !has_open_cells(store, run_key)? {
        return Err(Error::failed_precondition(
            Reason::NotRunning,
            format!("{} has already ended", run.id),
        ));
    }

    if run.is_live()
        && let Some(control) = runner.jobs.find_control(run.experiment)
    {
        // The state is stored first, so that recovery after a crash completes the cancel.
        let run_id = run.id.clone();
        store.write(move |db| {
            if db.require_run(&run_id)?.is_live() {
                db.set_job(run_key, &JobState::Stopping.into())?;
            }
            Ok(())
        })?;
        control.cancel_job();
        runner.jobs.wait_for_release(&control);
    }

    // A paused or external run has no job, and a job may have paused just before the cancel.
    // A new job that is cancelled from the start ends the open cells.
    if has_open_cells(store, run_key)? {
        let claim = Claim::acquire_experiment(runner, run.experiment)?;
        let control = claim.control.clone();
        store.write(move |db| db.set_job(run_key, &JobState::Stopping.into()))?;
        control.cancel_job();
        spawn_job(claim, run.clone(), None)?;
        runner.jobs.wait_for_release(&control);
    }
    Ok(Some(run.id))
}

/// Releases each archived cell whose release guard passes.
pub fn finalize_run(store: &Store, run_name: &str) -> Result<FinalizeResult> {
    let run = store.read(|db| db.resolve_run(run_name))?;
    let spec = Arc::new(store.read(|db| db.get_run_spec(run.key))?);
    let cell_count = store.read(|db| db.get_run_counts(run.key))?.total();
    let archived_indexes =
        store.read(|db| db.list_cell_indexes_by_state(run.key, &CellState::Archived))?;

    let mut released_count = 0;
    for batch in archived_indexes.chunks(BULK_BATCH_CELLS) {
        let batch = batch.to_vec();
        let spec = spec.clone();
        let run_id = run.id.clone();
        released_count += store.write(move |db| release_cells(db, &run_id, &spec, &batch))?;
    }

    let archived_count = archived_indexes.len() as u32;
    Ok(FinalizeResult {
        run_id: run.id,
        released: released_count,
        refused: archived_count - released_count,
        skipped: cell_count - archived_count,
    })
}

/// Edits a plan under a claim, which excludes a concurrent start or edit.
pub fn edit_plan(runner: &Arc<Runner>, plan_edit: &PlanEdit) -> Result<()> {
    let store = &runner.host.store;
    let experiment = store.read(|db| db.require_experiment(&plan_edit.experiment))?;
    let _claim = Claim::acquire_experiment(runner, experiment.key)?;
    edit::edit_plan(&runner.planner, plan_edit)
}

fn has_open_cells(store: &Store, run: RunKey) -> Result<bool> {
    let counts = store.read(|db| db.get_run_counts(run))?;
    Ok(counts.done < counts.total())
}

/// Returns how many of the cells at `indexes` were released.
fn release_cells(db: &Db, run_id: &str, spec: &RunSpec, indexes: &[u32]) -> Result<u32> {
    let run = db.require_run(run_id)?;
    if run.is_live() {
        return Err(Error::failed_precondition(
            Reason::AlreadyRunning,
            format!("{run_id} is running: wait for it to end"),
        ));
    }

    let mut released_count = 0;
    for &index in indexes {
        let is_released = change_cell(db, run.key, index, OPERATOR_AUTHOR, |transaction| {
            let is_released = transaction.try_release(spec)?;
            if is_released && transaction.cell.outcome.is_none() {
                let snapshot = db.get_task_snapshot(run.key, &transaction.cell.task)?;
                transaction.end_with_score(spec, &snapshot);
            }
            Ok(is_released)
        })?;
        released_count += u32::from(is_released);
    }
    Ok(released_count)
}
