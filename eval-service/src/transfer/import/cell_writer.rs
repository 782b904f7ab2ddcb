//! Writing the cells of an imported run, in batches.

use std::sync::Arc;

use dsh_eval_core::{
    error::Result,
    files::{entry::EntryBody, scrub::Scrubber},
    model::{
        annotation::Annotation,
        attempt::{Artifact, Attempt},
        cell::Cell,
        key::RunKey,
        snapshot::{RunSpec, TaskSnapshot},
    },
};
use serde::Deserialize;
use serde_json::Value;

use super::{
    importer::Importer,
    snapshots::TaskSnapshots,
    source_cells::{SourceAttempt, SourceCell},
};
use crate::{
    ledger::transaction,
    store::{Db, PendingWrite, blobs::BlobBatch, workspace},
    transfer::{
        attempt_record::{self, CellResult},
        json::iterate_array,
        layout::WORKSPACE_DIRECTORY,
    },
};

const CELLS_PER_BATCH: usize = 500;

/// A cell whose files are stored, and whose rows are ready to be inserted.
struct LoadedCell {
    cell: Cell,
    attempts: Vec<(Attempt, Vec<Annotation>)>,
    recorded_result: Option<CellResult>,
    snapshot: Arc<TaskSnapshot>,
}

/// Inserts `cells` and their tasks into `run`. Returns the tokens that the subjects used.
pub fn write_cells(
    importer: &mut Importer,
    run: RunKey,
    cells: &[SourceCell],
    spec: &Arc<RunSpec>,
    snapshots: &TaskSnapshots,
) -> Result<u64> {
    let store = importer.context.store;
    let mut blob_batch = BlobBatch::new(store);
    let mut pending_write: Option<PendingWrite<u64>> = None;
    let mut total_tokens = 0;
    let mut next_index = 0;
    let mut previous_task = None;

    for batch in cells.chunks(CELLS_PER_BATCH) {
        let mut new_tasks = Vec::new();
        let mut loaded_cells = Vec::new();
        for source in batch {
            let task = &source.cell.task;
            let snapshot = &snapshots[task];
            if previous_task != Some(task) {
                new_tasks.push((task.clone(), Arc::clone(snapshot)));
                previous_task = Some(task);
            }

            let mut loaded = load_cell(importer, source, snapshot, &mut blob_batch)?;
            loaded.cell.run = run;
            loaded.cell.index = next_index;
            loaded_cells.push(loaded);
            next_index += 1;
        }

        // The previous batch was written while this one was loaded.
        if let Some(previous_write) = pending_write.take() {
            total_tokens += previous_write.wait()?;
        }
        blob_batch.flush()?;

        let spec = Arc::clone(spec);
        pending_write = Some(store.submit_write(move |db| {
            for (task, snapshot) in new_tasks {
                db.insert_task_snapshot(run, &task, &snapshot)?;
            }
            let mut tokens = 0;
            for loaded in loaded_cells {
                tokens += insert_cell(db, &spec, loaded)?;
            }
            Ok(tokens)
        }));
    }

    if let Some(last_write) = pending_write {
        total_tokens += last_write.wait()?;
    }
    Ok(total_tokens)
}

fn load_cell(
    importer: &mut Importer,
    source: &SourceCell,
    snapshot: &Arc<TaskSnapshot>,
    blob_batch: &mut BlobBatch,
) -> Result<LoadedCell> {
    let mut attempts = Vec::new();
    let mut recorded_result = None;
    for source_attempt in source.location.read_attempts(importer.spool)? {
        let record = &source_attempt.record;
        let mut attempt = attempt_record::read_attempt(
            record,
            &source_attempt.annotations,
            source.cell.entered_at,
        );
        store_artifacts(importer, &source_attempt, &mut attempt, blob_batch)?;
        store_workspace(
            importer,
            &source_attempt,
            snapshot,
            &mut attempt,
            blob_batch,
        )?;
        report_missing_artifacts(importer, &source_attempt);

        recorded_result =
            CellResult::deserialize(attempt_record::get_cell_result_json(record)).ok();
        attempts.push((attempt, source_attempt.annotations));
    }
    Ok(LoadedCell {
        cell: source.cell.clone(),
        attempts,
        recorded_result,
        snapshot: Arc::clone(snapshot),
    })
}

/// Adds every file outside the workspace to `attempt`, even if its record does not list it.
fn store_artifacts(
    importer: &Importer,
    source: &SourceAttempt,
    attempt: &mut Attempt,
    blob_batch: &mut BlobBatch,
) -> Result<()> {
    importer
        .spool
        .stream_directory(&source.file_directory, &mut |entry| {
            if let EntryBody::File(file) = entry.body
                && !entry.path.starts_with(WORKSPACE_DIRECTORY)
            {
                let path = entry.path.to_string_lossy().into_owned();
                let listed = iterate_array(&source.record["artifacts"])
                    .find(|artifact| artifact["path"] == path)
                    .unwrap_or(&Value::Null);
                attempt.artifacts.push(Artifact {
                    path,
                    kind: listed["kind"].as_str().unwrap_or("imported").into(),
                    added_at: listed["addedAt"].as_i64().unwrap_or(attempt.opened_at),
                    blob: blob_batch.add_content(file.content)?,
                });
            }
            Ok(())
        })?;

    let materialization_path = source.file_directory.join("materialization.json");
    if let Ok(materialization) = importer.spool.read_json(materialization_path) {
        attempt.observed.materialization = materialization["sha256"].as_str().map(str::to_owned);
    }
    Ok(())
}

fn store_workspace(
    importer: &Importer,
    source: &SourceAttempt,
    snapshot: &TaskSnapshot,
    attempt: &mut Attempt,
    blob_batch: &mut BlobBatch,
) -> Result<()> {
    let directory = source.file_directory.join(WORKSPACE_DIRECTORY);
    if !importer.spool.contains_path(&directory) {
        return Ok(());
    }

    let store = importer.context.store;
    let captured =
        workspace::capture_workspace(store, &snapshot.visible, Scrubber::no_op(), &mut |sink| {
            importer.spool.stream_directory(&directory, sink)
        })?;
    blob_batch.add_staged(captured.archive)?;
    attempt.workspace = Some(captured.workspace);
    Ok(())
}

fn report_missing_artifacts(importer: &mut Importer, source: &SourceAttempt) {
    for artifact in iterate_array(&source.record["artifacts"]) {
        let Some(relative_path) = artifact["path"].as_str() else {
            continue;
        };
        let path = source.file_directory.join(relative_path);
        if artifact["kind"] != "archive" && !importer.spool.contains_path(&path) {
            importer.report_skipped(path, "it is missing; its run was imported without it");
        }
    }
}

/// Returns the tokens that the cell's last attempt used.
fn insert_cell(db: &Db, spec: &RunSpec, loaded: LoadedCell) -> Result<u64> {
    let inferred = match loaded.attempts.last() {
        Some((_, annotations)) => attempt_record::infer_outcome(annotations),
        None => attempt_record::infer_outcome(&[]),
    };

    let mut tokens = 0;
    transaction::restore_cell(db, &loaded.cell, loaded.attempts, |transaction| {
        tokens = transaction
            .attempt
            .observed
            .spent
            .tokens
            .unwrap_or_default() as u64;
        match loaded.recorded_result {
            Some(CellResult {
                outcome: Some(outcome),
                score,
                detail,
                ..
            }) => {
                transaction.end_without_answer(outcome, detail.as_deref().unwrap_or_default());
                transaction
                    .cell
                    .summary
                    .detail
                    .take_if(|detail| detail.is_empty());
                transaction.cell.score = score.map(|score| score.clamp(0.0, 1.0));
            }
            None if transaction.attempt.state.is_answered() => {
                transaction.end_with_score(spec, &loaded.snapshot);
            }
            _ => transaction.end_without_answer(inferred.outcome, inferred.detail),
        }
    })?;
    Ok(tokens)
}
