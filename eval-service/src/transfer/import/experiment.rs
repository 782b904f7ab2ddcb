//! Importing an experiment with its plan and its analyses.

use std::path::Path;

use dsh_eval_core::{
    clock,
    contract::{ids::is_experiment_id, plan::parse_plan},
    dataset::pin::Pin,
    error::{Error, Result},
    files::entry::EntryBody,
    limits::MAX_ANALYSIS_BYTES,
    model::experiment::{ExperimentRecord, require_name},
    reason::Reason,
    validation::plan::check_against_set,
};
use dsh_eval_proto::v1::imported::Row;
use serde_json::Value;

use super::importer::{Importer, reject_file};
use crate::{
    design::analysis,
    store::format::{StoredPin, StoredPlanOrigin},
    transfer::{
        context::TransferContext,
        json::{read_optional_text, read_stored, read_time},
        layout::EXPERIMENT_SCHEMA,
    },
};

#[derive(PartialEq)]
enum InsertOutcome {
    Created,
    /// The id is in use, with the same plan.
    Duplicate,
    /// The id is in use, with another plan.
    Conflict,
}

/// Imports the experiment whose `meta.json` is in `directory`.
pub fn import_experiment(importer: &mut Importer, directory: &Path) -> Result<()> {
    let spool = importer.spool;
    let meta = spool
        .read_json(directory.join("meta.json"))
        .map_err(reject_file)?;
    let id = read_experiment_id(&meta, directory)?;
    let pin = read_stored::<StoredPin, _>(&meta["dataset"])
        .ok_or_else(|| reject_file("has no dataset with registry, set and commit"))?;
    let plan_file = spool
        .read_file(directory.join("plan.json"))
        .map_err(|description| reject_file(format!("has a plan.json that {description}")))?;

    let name = meta["name"]
        .as_str()
        .and_then(|name| require_name(name).ok())
        .unwrap_or(id);
    let record = build_record(importer.context, name, pin, &meta, &plan_file)?;
    let created_at = read_time(&meta["createdAt"]).unwrap_or_default();
    let owned_id = id.to_owned();
    let outcome =
        importer
            .context
            .store
            .write(move |db| match db.find_experiment(&owned_id)? {
                Some(existing) if db.get_plan_file(existing.key)? == plan_file => {
                    Ok(InsertOutcome::Duplicate)
                }
                Some(_) => Ok(InsertOutcome::Conflict),
                None => {
                    db.insert_experiment(&owned_id, created_at, &record, &plan_file, None)?;
                    Ok(InsertOutcome::Created)
                }
            })?;

    if outcome == InsertOutcome::Conflict {
        importer.conflicting_ids.insert(id.into());
        let message = format!("this home has another experiment with the id {id}");
        return Err(Error::already_exists(Reason::ExperimentIdTaken, message));
    }
    importer.summary.experiments.push(Row {
        id: id.into(),
        name: Some(name.into()),
        created: outcome == InsertOutcome::Created,
    });

    let analysis_directory = directory.join(analysis::DIRECTORY);
    spool.stream_directory(&analysis_directory, &mut |entry| {
        if matches!(entry.body, EntryBody::Directory) {
            return Ok(());
        }
        importer.import_or_skip(analysis_directory.join(entry.path), |importer| {
            import_analysis(importer, id, &analysis_directory, entry.path)
        })
    })
}

fn read_experiment_id<'a>(meta: &'a Value, directory: &Path) -> Result<&'a str> {
    if let Some(schema) = meta.get("schema")
        && schema != EXPERIMENT_SCHEMA
    {
        return Err(reject_file(format!(
            "is of a version that is not known: {schema}"
        )));
    }

    if let Some(id) = meta["experimentId"].as_str()
        && is_experiment_id(id)
        && directory.file_name().is_none_or(|name| name == id)
    {
        return Ok(id);
    }
    Err(reject_file(
        "has no experimentId that is its directory's name",
    ))
}

fn build_record(
    context: TransferContext,
    name: &str,
    pin: Pin,
    meta: &Value,
    plan_file: &[u8],
) -> Result<ExperimentRecord> {
    let plan = parse_plan("plan.json", plan_file)?;
    // The dataset need not be registered here. The plan is then not checked against it.
    let set_findings = context
        .store
        .read(|db| db.require_registration(&pin.registry))
        .and_then(|registration| context.catalog.load_set(&registration, &pin))
        .map_or_default(|set| check_against_set(&plan, &set));
    let mut findings = plan.check_fields();
    findings.add_all(set_findings);
    let session = read_optional_text(&meta["originSession"]);

    let mut record = ExperimentRecord::new(name, &plan, pin, findings, Vec::new(), session);
    record.source = read_stored::<StoredPlanOrigin, _>(&meta["source"]);
    Ok(record)
}

/// An existing analysis of the same name is not replaced, because it may have been edited.
fn import_analysis(
    importer: &Importer,
    experiment_id: &str,
    directory: &Path,
    path: &Path,
) -> Result<()> {
    let content = importer
        .spool
        .read_file(directory.join(path))
        .map_err(reject_file)?;
    if content.len() > MAX_ANALYSIS_BYTES {
        let limit_mib = MAX_ANALYSIS_BYTES >> 20;
        return Err(reject_file(format!(
            "is larger than the limit of {limit_mib} MiB"
        )));
    }
    let name = analysis::parse_name(&format!("{}/{}", analysis::DIRECTORY, path.display()))
        .map_err(reject_file)?;

    let experiment_id = experiment_id.to_owned();
    importer.context.store.write(move |db| {
        let experiment = db.require_experiment(&experiment_id)?.key;
        match db.find_analysis(experiment, &name)? {
            None => db.put_analysis(experiment, &name, &content, clock::get_current_time()),
            Some(existing) if existing == content => Ok(()),
            Some(_) => Err(Error::already_exists(
                Reason::AnalysisExists,
                "this home has another analysis of that name, which stays",
            )),
        }
    })
}
