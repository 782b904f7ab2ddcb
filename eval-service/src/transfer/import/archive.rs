//! Recognizing an uploaded archive, and importing its parts in dependency order.

use std::{
    collections::HashSet,
    io::Read,
    path::{Path, PathBuf},
};

use dsh_eval_core::{
    error::{Error, Result},
    files::{archive::read_unlimited_tar, scrub::Scrubber},
    reason::Reason,
    text::quote_text,
};
use dsh_eval_proto::v1::Imported;

use super::{
    experiment::import_experiment,
    importer::{Importer, reject_file},
    run,
};
use crate::{
    dataset::registration,
    design::library,
    transfer::{context::TransferContext, json::iterate_array, run_record, spool::FileSpool},
};

const REGISTRY_FILE: &str = "datasets/registry.json";
const EXPERIMENTS_DIRECTORY: &str = "eval/experiments";
const RUNS_DIRECTORY: &str = "mission/runs";

/// Imports a tar archive of a bundle or of a state directory.
pub fn import_archive(context: TransferContext, tar: impl Read) -> Result<Imported> {
    let mut spool = FileSpool::new(context.home);
    read_unlimited_tar(tar, Scrubber::no_op(), &mut |entry| {
        spool.add_entry("", entry)
    })?;

    let _bulk_guard = context.store.bulk_lock.lock();
    let mut importer = Importer {
        context,
        spool: &spool,
        summary: Imported::default(),
        conflicting_ids: HashSet::new(),
    };
    let is_state_directory = ["eval", "mission", REGISTRY_FILE]
        .iter()
        .any(|path| spool.contains_path(path));
    if spool.contains_path("run.json") {
        import_bundle(&mut importer)?;
    } else if is_state_directory {
        import_state_directory(&mut importer)?;
    } else {
        let message = "it is neither a bundle, which has run.json, \
                       nor a state directory, which has eval/ or mission/";
        return Err(Error::invalid_argument(Reason::NothingToImport, message));
    }
    Ok(importer.summary)
}

fn import_bundle(importer: &mut Importer) -> Result<()> {
    import_conditions(importer, Path::new("conditions"))?;
    if importer.spool.contains_path("meta.json") {
        importer.import_or_skip("meta.json", |importer| {
            import_experiment(importer, Path::new(""))
        })?;
    }
    importer.import_or_skip("run.json", run::import_bundle_run)
}

fn import_state_directory(importer: &mut Importer) -> Result<()> {
    let spool = importer.spool;
    if spool.contains_path(REGISTRY_FILE) {
        importer.import_or_skip(REGISTRY_FILE, import_registry)?;
    }
    import_conditions(importer, Path::new("eval/conditions"))?;

    for id in spool.list_names(EXPERIMENTS_DIRECTORY) {
        let directory = Path::new(EXPERIMENTS_DIRECTORY).join(&id);
        if id.starts_with('.') || spool.list_names(&directory).is_empty() {
            continue;
        }
        importer.import_or_skip(directory.join("meta.json"), |importer| {
            import_experiment(importer, &directory)
        })?;
    }

    for path in list_run_files(spool) {
        importer.import_or_skip(&path, |importer| run::import_ledger_run(importer, &path))?;
    }
    Ok(())
}

/// Lists the ledger's run files by start time, because runs are numbered in import order.
fn list_run_files(spool: &FileSpool) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = spool
        .list_names(RUNS_DIRECTORY)
        .into_iter()
        .filter(|name| name.ends_with(".json"))
        .map(|name| Path::new(RUNS_DIRECTORY).join(name))
        .collect();
    paths.sort_by_cached_key(|path| {
        let record = spool.read_json(path).ok()?;
        Some(run_record::read_start_time(&record))
    });
    paths
}

fn import_registry(importer: &mut Importer) -> Result<()> {
    let TransferContext {
        home,
        store,
        catalog,
    } = importer.context;
    let registry = importer
        .spool
        .read_json(REGISTRY_FILE)
        .map_err(reject_file)?;
    if registry["version"] != 1 || !registry["entries"].is_array() {
        return Err(reject_file("is not a registry of version 1"));
    }

    for entry in iterate_array(&registry["entries"]) {
        let id = entry["id"].as_str().unwrap_or_default();
        let git_directory = entry["commonDir"].as_str().unwrap_or_default();
        let branch = entry["trackedRef"].as_str().unwrap_or_default();
        if let Some(existing) = store.read(|db| db.find_registration(id))?
            && let Ok(canonical_path) = Path::new(git_directory).canonicalize()
            && canonical_path == Path::new(&existing.format_source())
        {
            continue;
        }

        match registration::register_repository(store, catalog, home, id, git_directory, branch) {
            Ok(registration) => importer.summary.datasets_added.push(registration.id),
            Err(error) => {
                importer.report_skipped(
                    REGISTRY_FILE,
                    &format!("dataset {}: {error}", quote_text(id)),
                );
            }
        }
    }
    Ok(())
}

fn import_conditions(importer: &mut Importer, directory: &Path) -> Result<()> {
    for name in importer.spool.list_names(directory) {
        if let Some(id) = name.strip_suffix(".json")
            && !id.ends_with(".lock")
            && !id.starts_with('.')
        {
            importer.import_or_skip(directory.join(&name), |importer| {
                import_condition(importer, directory, id)
            })?;
        }
    }
    Ok(())
}

fn import_condition(importer: &mut Importer, directory: &Path, id: &str) -> Result<()> {
    let spool = importer.spool;
    let declaration = spool
        .read_file(directory.join(format!("{id}.json")))
        .map_err(reject_file)?;
    let lock = spool
        .read_file(directory.join(format!("{id}.lock.json")))
        .ok();

    let owned_id = id.to_owned();
    let is_new = importer
        .context
        .store
        .write(move |db| library::import_condition(db, &owned_id, &declaration, lock.as_deref()))?;
    if is_new {
        importer.summary.conditions_added.push(id.into());
    } else {
        importer.summary.conditions_same.push(id.into());
    }
    Ok(())
}
