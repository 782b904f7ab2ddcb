//! Importing a run. It is written in batches, and one last commit publishes it.

use std::{collections::HashSet, mem, path::Path, sync::Arc};

use dsh_eval_core::{
    contract::{
        hash::{hash_bytes, hash_document},
        ids::is_id,
        plan::{PlanDocument, parse_plan},
    },
    error::{Error, Result},
    model::{
        cell::{Cell, Outcome},
        experiment::{self, Experiment, ExperimentRecord, LEGACY_PREFIX},
        job::JobState,
        key::{ExperimentKey, RunKey},
        run::{Run, RunMeta},
        snapshot::RunSpec,
        subject::Subject,
    },
    reason::Reason,
};
use dsh_eval_proto::v1::imported::Row;
use serde_json::{Value, json};

use super::{
    cell_writer::write_cells,
    importer::{Importer, reject_file},
    snapshots::import_snapshots,
    source_cells::{CellLocation, identify_cells},
};
use crate::{
    store::{Db, cells::ScoreFilter, format::convert_each},
    transfer::{
        attempt_record,
        json::{read_optional_text, read_text},
        layout::RESULTS_FILE,
        run_record::{self, RunExtension, RunLifecycle},
    },
};

/// A run as the upload has it.
struct SourceRun {
    record: Value,
    /// Changes whenever the run does, so that a second import can tell.
    hash: String,
    cells: Vec<CellLocation>,
}

#[derive(Clone, Copy)]
struct UnpublishedRun {
    key: RunKey,
    experiment: ExperimentKey,
}

/// Imports the run file at `path` of a TypeScript ledger.
pub fn import_ledger_run(importer: &mut Importer, path: &Path) -> Result<()> {
    let mut record = importer.spool.read_json(path).map_err(reject_file)?;
    if !record["meta"]["evalVersion"].is_string() {
        return Err(reject_file(
            "is not an evaluation run: its meta has no evalVersion",
        ));
    }
    let hash = hash_bytes(record.to_string());
    let Value::Array(cell_records) = record["missions"].take() else {
        return Err(reject_file("has no list of missions"));
    };

    let data_directory = path.with_extension("").join("data");
    let mut cells = Vec::new();
    for cell_record in cell_records {
        let id = read_text(&cell_record["id"]);
        cells.push(CellLocation {
            directory: data_directory.join(&id),
            id,
            ledger_record: Some(cell_record),
        });
    }
    import_run(
        importer,
        SourceRun {
            record,
            hash,
            cells,
        },
    )
}

/// Imports the run of a bundle.
pub fn import_bundle_run(importer: &mut Importer) -> Result<()> {
    let spool = importer.spool;
    let record = spool.read_json("run.json").map_err(reject_file)?;
    let mut cells = Vec::new();
    for id in spool.list_names("missions") {
        if !id.starts_with('.') {
            cells.push(CellLocation {
                directory: Path::new("missions").join(&id),
                id,
                ledger_record: None,
            });
        }
    }

    // The result rows are hashed too, because they change whenever a verdict does.
    let mut hashed_bytes = record.to_string().into_bytes();
    hashed_bytes.extend(spool.read_file(RESULTS_FILE).unwrap_or_default());
    let hash = hash_bytes(hashed_bytes);
    import_run(
        importer,
        SourceRun {
            record,
            hash,
            cells,
        },
    )
}

fn import_run(importer: &mut Importer, source: SourceRun) -> Result<()> {
    let id = match source.record["id"].as_str() {
        Some(id) if is_id(id) => id.to_owned(),
        _ => return Err(reject_file("has no usable id")),
    };

    let store = importer.context.store;
    let row = match store.read(|db| db.find_run(&id))? {
        Some(existing) => store.read(|db| check_existing_run(db, existing, &source.hash))?,
        None => create_run(importer, id, source)?,
    };
    importer.summary.runs.push(row);
    Ok(())
}

/// Refuses a run that was imported earlier with other content.
fn check_existing_run(db: &Db, run: Run, source_hash: &str) -> Result<Row> {
    if run.meta.imported.is_some_and(|hash| hash != source_hash) {
        let message = format!(
            "{} has changed since it was imported; this home keeps the earlier copy",
            run.id
        );
        return Err(Error::already_exists(Reason::RunExists, message));
    }

    let experiment = db.get_experiment(run.experiment)?;
    Ok(Row {
        id: run.id,
        name: experiment.public_id().map(str::to_owned),
        created: false,
    })
}

/// Imports all cells or none, because a missing cell could change the run's conclusion.
fn create_run(importer: &mut Importer, id: String, source: SourceRun) -> Result<Row> {
    let store = importer.context.store;
    let record = &source.record;
    let identified = identify_cells(importer.spool, record, source.cells)?;
    let experiment = store.read(|db| find_experiment(db, record, &importer.conflicting_ids))?;

    let mut extension = run_record::read_extension(record);
    let stages = convert_each(mem::take(&mut extension.stages));
    let mut spec = run_record::read_spec(record, identified.subjects, stages);
    let snapshots = import_snapshots(
        importer,
        record,
        experiment.as_ref(),
        &identified.cells,
        &mut spec,
        &mut extension,
    )?;
    let cells: Vec<&Cell> = identified.cells.iter().map(|source| &source.cell).collect();
    let meta = run_record::read_meta(record, &spec, &cells, &extension, source.hash);

    let mut annotations = attempt_record::read_annotations(&record["annotations"]);
    annotations.extend(identified.lifecycle_annotations);
    let lifecycle = run_record::read_lifecycle(annotations);

    let row = Row {
        id: id.clone(),
        name: experiment.as_ref().map(|experiment| experiment.id.clone()),
        created: true,
    };
    let placeholder = build_placeholder_record(record, &extension, &meta, &spec);
    let spec = Arc::new(spec);
    let shared_spec = Arc::clone(&spec);
    let run = store.write(move |db| {
        let experiment = match experiment {
            Some(experiment) => experiment.key,
            None => insert_placeholder(db, &id, &meta, &placeholder)?,
        };
        let key = db.begin_run(&id, experiment, &meta, &shared_spec)?;
        Ok(UnpublishedRun { key, experiment })
    })?;

    let result = write_cells(importer, run.key, &identified.cells, &spec, &snapshots).and_then(
        |cell_tokens| {
            let tokens = extension.tokens.max(cell_tokens);
            store.write(move |db| publish_run(db, run, &lifecycle, tokens))
        },
    );
    if let Err(error) = result {
        // If this fails too, the next start of the service discards the run.
        let _ = store.write(move |db| db.discard_unpublished_run(run.key));
        return Err(error);
    }
    Ok(row)
}

fn publish_run(db: &Db, run: UnpublishedRun, lifecycle: &RunLifecycle, tokens: u64) -> Result<()> {
    for closure in &lifecycle.closures {
        db.close_run(run.key, closure)?;
    }
    db.set_run_archived(run.key, lifecycle.archived)?;
    db.add_tokens(run.key, tokens)?;

    let cancelled_cells =
        db.list_cell_indexes_by_outcome(run.key, &[Outcome::Cancelled], ScoreFilter::Any)?;
    let state = if cancelled_cells.is_empty() {
        JobState::Completed
    } else {
        JobState::Killed
    };
    db.publish_run(run.key, run.experiment, Some(&state.into()))
}

/// Finds the experiment of a run. Only a TypeScript run that names none is matched by its plan:
/// by the plan's hash, or else by its path.
fn find_experiment(
    db: &Db,
    record: &Value,
    conflicting_ids: &HashSet<String>,
) -> Result<Option<Experiment>> {
    let meta = &record["meta"];
    if let Some(id) = meta["experimentId"].as_str() {
        if conflicting_ids.contains(id) {
            return Ok(None);
        }
        let experiment = db.find_experiment(id)?;
        return Ok(experiment.filter(|experiment| experiment.public_id().is_some()));
    }
    if run_record::is_native_record(record) {
        return Ok(None);
    }

    let plan_path = Path::new(meta["planPath"].as_str().unwrap_or_default());
    let mut path_match = None;
    for experiment in db.list_all_experiments()? {
        if experiment.public_id().is_none() {
            continue;
        }
        if let Ok(plan) = parse_plan("plan.json", &db.get_plan_file(experiment.key)?)
            && meta["planSha"] == hash_document(&plan.0)
        {
            return Ok(Some(experiment));
        }
        if let Some(origin) = &experiment.record.source
            && plan_path.ends_with(&origin.path)
        {
            path_match = Some(experiment);
        }
    }
    Ok(path_match)
}

/// Builds the experiment record that lists show for a run without an experiment.
fn build_placeholder_record(
    record: &Value,
    extension: &RunExtension,
    meta: &RunMeta,
    spec: &RunSpec,
) -> ExperimentRecord {
    let plan_stem = record["meta"]["planPath"]
        .as_str()
        .and_then(|path| Path::new(path).file_stem()?.to_str());
    let name = extension
        .name
        .as_deref()
        .or(plan_stem)
        .or(record["id"].as_str());
    let plan = PlanDocument(json!({
        "conditions": list_ids(&spec.subjects),
        "judge": {"conditions": list_ids(&spec.judges)},
        "reps": meta.reps,
    }));

    let mut placeholder = ExperimentRecord::new(
        &read_text(&name.into()),
        &plan,
        run_record::read_pin(record),
        plan.check_fields(),
        Vec::new(),
        read_optional_text(&record["originSession"]),
    );
    placeholder.item_count = meta.task_count;
    placeholder
}

/// Inserts the placeholder experiment of a run, unless an earlier, failed import left it.
fn insert_placeholder(
    db: &Db,
    run_id: &str,
    meta: &RunMeta,
    placeholder: &ExperimentRecord,
) -> Result<ExperimentKey> {
    let id = format!("{LEGACY_PREFIX}{run_id}");
    if db.find_experiment(&id)?.is_none() {
        db.insert_experiment(&id, meta.started_at, placeholder, b"{}", None)?;
    }
    let inserted = db
        .find_experiment(&id)?
        .ok_or_else(|| experiment::create_not_found_error(&id))?;
    Ok(inserted.key)
}

fn list_ids(subjects: &[Subject]) -> Vec<&str> {
    subjects.iter().map(|subject| subject.id.as_str()).collect()
}
