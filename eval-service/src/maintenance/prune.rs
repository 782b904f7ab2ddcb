//! Deleting the workspaces and program output of old, closed runs.

use std::{collections::HashSet, sync::Arc, time::SystemTime};

use dsh_eval_core::{
    clock::{self, Millis},
    error::Result,
    files::blob::Blob,
    model::{
        attempt::{Attempt, SUBMISSION_KIND},
        key::RunKey,
    },
};
use dsh_eval_proto::v1::{PruneRequest, PruneResponse};

use crate::{
    runner::{claim::Claim, state::Runner},
    store::{Db, Store},
};

const MILLIS_PER_DAY: i64 = 86_400_000;
/// The artifacts that a prune retains: the submitted files, and the list of starting files.
const RETAINED_KINDS: [&str; 2] = [SUBMISSION_KIND, "materialization"];

#[derive(Clone, Copy, PartialEq)]
enum PruneMode {
    /// Changes nothing, and reports an upper bound of the bytes to be freed.
    DryRun,
    Delete,
}

/// Prunes the runs that were closed at least `request.older_than_days` ago.
pub fn prune_closed_runs(runner: &Arc<Runner>, request: PruneRequest) -> Result<PruneResponse> {
    let store = &runner.host.store;
    let cutoff = clock::get_current_time() - i64::from(request.older_than_days) * MILLIS_PER_DAY;
    if request.dry_run {
        return prune_store(store, cutoff, PruneMode::DryRun);
    }

    // A running cell may have staged a blob that no record references yet.
    let _exclusive_claim = Claim::acquire_all(runner)?;
    prune_store(store, cutoff, PruneMode::Delete)
}

fn prune_store(store: &Store, cutoff: Millis, mode: PruneMode) -> Result<PruneResponse> {
    let _bulk_guard = store.bulk_lock.lock();
    let start_time = SystemTime::now();

    let mut run_ids = Vec::new();
    let mut candidates = HashSet::new();
    for run in store.read(|db| db.list_runs_closed_before(cutoff))? {
        let blobs = match mode {
            PruneMode::DryRun => store.read(|db| prune_run(db, run.key, mode))?,
            PruneMode::Delete => store.write(move |db| prune_run(db, run.key, mode))?,
        };
        if !blobs.is_empty() {
            run_ids.push(run.id);
        }
        candidates.extend(blobs);
    }

    let bytes = match mode {
        PruneMode::DryRun => candidates.iter().map(|blob| blob.size).sum(),
        PruneMode::Delete => store.delete_unreferenced_blobs(candidates, start_time)?,
    };
    Ok(PruneResponse {
        runs: run_ids,
        bytes,
    })
}

/// Returns the blobs that the attempts of `run` stop referencing.
fn prune_run(db: &Db, run: RunKey, mode: PruneMode) -> Result<Vec<Blob>> {
    let mut all_blobs = Vec::new();
    db.visit_attempts(run, |cell_index, mut attempt| {
        let blobs = prune_attempt(&mut attempt);
        if mode == PruneMode::Delete && !blobs.is_empty() {
            db.put_attempt_by_index(run, cell_index, &attempt)?;
        }
        all_blobs.extend(blobs);
        Ok(())
    })?;
    Ok(all_blobs)
}

/// Removes the workspace and the artifacts that are not retained, and returns their blobs.
fn prune_attempt(attempt: &mut Attempt) -> Vec<Blob> {
    let mut blobs: Vec<Blob> = attempt
        .artifacts
        .extract_if(.., |artifact| {
            !RETAINED_KINDS.contains(&artifact.kind.as_str())
        })
        .map(|artifact| artifact.blob)
        .collect();
    if let Some(workspace) = attempt.workspace.take() {
        blobs.push(workspace.archive);
    }

    if !blobs.is_empty() {
        attempt.is_pruned = true;
    }
    blobs
}

#[cfg(test)]
mod tests;
