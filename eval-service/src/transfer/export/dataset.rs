//! The `dataset/` directory of a bundle.

use std::collections::BTreeMap;

use dsh_eval_core::{
    dataset::descriptor::{VERIFY, VISIBLE},
    error::Result,
    files::blob::StoredFile,
    model::snapshot::{RunSpec, TaskSnapshot},
};
use serde_json::{Value, json};

use super::{
    output::{BundleOutput, create_plain_file},
    source::{CriteriaByTask, ExportSource},
};
use crate::{
    dataset::snapshot_builder::TEST_FILES_PREFIX, store::files, transfer::spool::FileSpool,
};

/// Writes the files of each layer that all tasks share. Returns the manifest's `layers`.
pub fn write_shared_layers(source: &ExportSource, output: &mut BundleOutput) -> Result<Vec<Value>> {
    let mut manifest_entries = Vec::new();
    for &layer in &source.layers {
        let shared_files = list_shared_files(&source.spec, layer);
        let mut spool = FileSpool::new(source.context.home);
        files::stream_files(source.context.store, &shared_files, &mut |entry| {
            spool.add_entry("", entry)
        })?;

        let directory = format!("dataset/{layer}");
        let hash = output.write_spool(&directory, &spool)?;
        manifest_entries.push(json!({
            "name": layer,
            "guarded": layer != VISIBLE,
            "files": hash.file_count,
            "contentHash": hash.sha256,
        }));
        output.content_hashes.insert(directory, hash.sha256);
    }
    Ok(manifest_entries)
}

/// Writes each task's own files, and returns the tasks' criteria.
pub fn write_tasks(source: &ExportSource, output: &mut BundleOutput) -> Result<CriteriaByTask> {
    let mut criteria = CriteriaByTask::new();
    for task in source.db.list_tasks(source.run.key)? {
        let snapshot = source.db.get_task_snapshot(source.run.key, &task)?;
        let mut files_by_path = BTreeMap::new();
        for layer in &source.layers {
            for file in list_task_files(&task, &snapshot, layer) {
                files_by_path.insert(file.path.clone(), file);
            }
        }

        files::stream_files(source.context.store, files_by_path.values(), &mut |entry| {
            output.write_entry("dataset", entry)
        })?;
        criteria.insert(task, snapshot.criteria.unwrap_or_default());
    }
    Ok(criteria)
}

/// The paths are relative to the layer's directory.
fn list_shared_files(spec: &RunSpec, layer: &str) -> Vec<StoredFile> {
    let mut files = Vec::new();
    if layer == VISIBLE {
        for (stage, blob) in &spec.prompts {
            files.push(create_plain_file(format!("prompts/{stage}.md"), blob));
        }
    } else if layer == VERIFY {
        for file in &spec.shared_verify {
            let (_layer_directory, path) = file.path.split_once('/').unwrap_or_default();
            files.push(copy_with_path(file, path.into()));
        }
    }
    files
}

/// The paths are relative to the set's directory.
fn list_task_files(task: &str, snapshot: &TaskSnapshot, layer: &str) -> Vec<StoredFile> {
    let directory = format!("items/{task}/{layer}");
    let mut files = Vec::new();
    if layer == VISIBLE {
        for file in &snapshot.visible {
            files.push(copy_with_path(file, format!("{directory}/{}", file.path)));
        }
    } else if layer == VERIFY {
        for file in snapshot.test.iter().flat_map(|test| &test.files) {
            let path = format!("{directory}/{TEST_FILES_PREFIX}{}", file.path);
            files.push(copy_with_path(file, path));
        }
        files.extend_from_slice(&snapshot.verify);
    } else if let Some(rubric) = &snapshot.rubric {
        files.push(create_plain_file(format!("{directory}/rubric.yml"), rubric));
    }
    files
}

fn copy_with_path(file: &StoredFile, path: String) -> StoredFile {
    StoredFile {
        path,
        blob: file.blob.clone(),
        mode: file.mode,
    }
}
