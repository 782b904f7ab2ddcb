//! The task snapshots and prompts of an imported run.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use dsh_eval_core::{
    dataset::{pin::Pin, rubric::Criterion},
    error::Result,
    files::blob::{FileMode, StoredFile},
    model::{
        experiment::Experiment,
        snapshot::{RunSpec, TaskSnapshot},
    },
};
use serde_json::Value;

use super::{importer::Importer, source_cells::SourceCell};
use crate::{
    dataset::snapshot_builder::SnapshotBuilder,
    store::{blobs::BlobBatch, files},
    transfer::{
        context::TransferContext,
        json::iterate_array,
        layout::WEIGHTS_FILE,
        rows::{self, TaskCriterion},
        run_record::{self, RunExtension},
        spool::FileSpool,
    },
};

/// By task id.
pub type TaskSnapshots = BTreeMap<String, Arc<TaskSnapshot>>;

/// Stores each task's files and criteria, and sets the prompts of `spec`.
///
/// A run of the TypeScript implementation takes them from its dataset, if that is registered here.
/// Any other run takes them from the bundle.
pub fn import_snapshots(
    importer: &Importer,
    record: &Value,
    experiment: Option<&Experiment>,
    cells: &[SourceCell],
    spec: &mut RunSpec,
    extension: &mut RunExtension,
) -> Result<TaskSnapshots> {
    let tasks: HashSet<&str> = cells
        .iter()
        .map(|source| source.cell.task.as_str())
        .collect();
    let weights = importer.spool.read_json(WEIGHTS_FILE).unwrap_or_default();
    let planned_stages = read_planned_stages(record, &weights);
    let criteria = read_criteria(&weights, planned_stages.as_deref());

    if !run_record::is_native_record(record) {
        let mut pin = run_record::read_pin(record);
        if let Some(experiment) = experiment
            && pin.registry.is_empty()
        {
            pin.registry.clone_from(&experiment.record.pin.registry);
        }
        if let Some(snapshots) =
            copy_from_dataset(importer.context, &pin, &tasks, planned_stages, spec)?
        {
            return Ok(snapshots);
        }
        extension.lacks_rubrics |= criteria.is_empty();
    }
    copy_from_bundle(importer, &tasks, criteria, &extension.clusters, spec)
}

fn read_planned_stages<'a>(record: &'a Value, weights: &'a Value) -> Option<Vec<&'a str>> {
    let stages = record["meta"]["stages"]
        .as_array()
        .or(weights["planStages"].as_array())?;
    Some(stages.iter().filter_map(Value::as_str).collect())
}

/// Returns the criteria whose stages were all planned, by task id.
fn read_criteria(
    weights: &Value,
    planned_stages: Option<&[&str]>,
) -> HashMap<String, Vec<Criterion>> {
    let mut criteria_by_task: HashMap<String, Vec<Criterion>> = HashMap::new();
    for TaskCriterion { task, criterion } in
        iterate_array(&weights["criteria"]).filter_map(rows::read_weight_row)
    {
        // A task whose criteria are all out of scope still has a rubric, so it gets an entry.
        let criteria = criteria_by_task.entry(task).or_default();
        let is_planned = |stage: &String| planned_stages.is_none_or(|ids| ids.contains(&&**stage));
        if criterion.stages.iter().all(is_planned) {
            criteria.push(criterion);
        }
    }
    criteria_by_task
}

/// Returns `None` if no registration has the pinned set with all of `tasks`.
fn copy_from_dataset(
    context: TransferContext,
    pin: &Pin,
    tasks: &HashSet<&str>,
    planned_stages: Option<Vec<&str>>,
    spec: &mut RunSpec,
) -> Result<Option<TaskSnapshots>> {
    // An old run names its repository by a path, but a commit id is the same in every
    // registration that has the commit. The registration with the pin's id is tried first.
    let mut registrations = context.store.read(|db| db.list_registrations())?;
    registrations.sort_by_key(|registration| registration.id != pin.registry);
    let dataset = registrations.iter().find_map(|registration| {
        let set = context.catalog.load_set(registration, pin).ok()?;
        if !tasks.iter().all(|task| set.items.contains_key(*task)) {
            return None;
        }
        Some((context.catalog.open_repository(registration).ok()?, set))
    });
    let Some((repository, set)) = dataset else {
        return Ok(None);
    };

    let mut builder = SnapshotBuilder::new(context.store, repository);
    let stage_ids = planned_stages.unwrap_or_else(|| set.stage_ids());
    spec.prompts = builder.copy_prompts(&set, &stage_ids)?;
    spec.stages = stage_ids
        .iter()
        .filter_map(|id| set.manifest.as_ref()?.find_stage(id).cloned())
        .collect();

    let mut snapshots = TaskSnapshots::new();
    for &task in tasks {
        let snapshot = builder.build_snapshot(&set, pin, task, &stage_ids)?;
        snapshots.insert(task.into(), Arc::new(snapshot));
    }
    builder.blob_batch.flush()?;
    Ok(Some(snapshots))
}

fn copy_from_bundle(
    importer: &Importer,
    tasks: &HashSet<&str>,
    mut criteria: HashMap<String, Vec<Criterion>>,
    clusters: &BTreeMap<String, String>,
    spec: &mut RunSpec,
) -> Result<TaskSnapshots> {
    let mut blob_batch = BlobBatch::new(importer.context.store);
    for file in store_directory(importer.spool, "dataset/visible/prompts", &mut blob_batch)? {
        if let Some(stage) = file.path.strip_suffix(".md") {
            spec.prompts.insert(stage.into(), file.blob);
        }
    }

    let mut snapshots = TaskSnapshots::new();
    for &task in tasks {
        let directory = format!("dataset/items/{task}/visible");
        let snapshot = TaskSnapshot {
            visible: store_directory(importer.spool, &directory, &mut blob_batch)?,
            criteria: criteria.remove(task),
            cluster: clusters.get(task).cloned(),
            ..TaskSnapshot::default()
        };
        snapshots.insert(task.into(), Arc::new(snapshot));
    }
    blob_batch.flush()?;
    Ok(snapshots)
}

/// Stores the files and links below `directory`.
fn store_directory(
    spool: &FileSpool,
    directory: &str,
    blob_batch: &mut BlobBatch,
) -> Result<Vec<StoredFile>> {
    let mut stored_files = Vec::new();
    spool.stream_directory(directory, &mut |entry| {
        let path = entry.path.to_string_lossy().into_owned();
        let file = files::store_file(path, entry.body, blob_batch)?;
        if file.mode != FileMode::Directory {
            stored_files.push(file);
        }
        Ok(())
    })?;
    Ok(stored_files)
}
