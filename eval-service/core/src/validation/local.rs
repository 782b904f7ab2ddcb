//! Plans in the old layout, which are in a set's directory beside their conditions.
//!
//! The command line checks these on the person's own machine. The service never opens such a path.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use walkdir::WalkDir;

use super::plan::{Validation, check_against_set, check_plan_file, filter_usable_ids};
use crate::{
    contract::{ids::is_id, plan::PlanDocument, resolved::ResolvedCondition},
    dataset::{set::Set, tree_file::TreeFile},
    error::Result,
    files::blob::FileMode,
};

/// Validates a plan against the set directory that it names, or that contains `plan_path`.
pub fn validate_local_plan(plan: &PlanDocument, plan_path: &Path) -> Result<Validation> {
    let mut findings = check_plan_file(plan);
    if !plan.0.is_object() {
        return Ok(Validation {
            findings,
            ..Validation::default()
        });
    }
    let Some(set_directory) = find_set_directory(plan, plan_path) else {
        let reason = "the plan names no set that is on this machine";
        return Ok(Validation::without_dataset(plan, findings, reason));
    };

    findings.add_all(check_against_set(plan, &load_set(&set_directory)?));
    let subjects = resolve_conditions(&set_directory, plan.subjects())?;
    let judges = resolve_conditions(&set_directory, plan.judges())?;
    Ok(Validation::new(
        findings,
        plan.unit().is_some(),
        subjects,
        judges,
    ))
}

/// Reads a set from a directory.
pub fn load_set(directory: &Path) -> Result<Set> {
    let mut files = Vec::new();
    for entry in WalkDir::new(directory).sort_by_file_name() {
        let entry = entry.map_err(io::Error::from)?;
        if entry.file_type().is_file()
            && let Ok(path) = entry.path().strip_prefix(directory)
        {
            let path = path.to_string_lossy().into_owned();
            files.push(TreeFile {
                key: path.clone(),
                path,
                mode: FileMode::Plain,
            });
        }
    }
    let name = directory.file_name().unwrap_or_default().to_string_lossy();
    Set::from_files(&name, files, &|key| Ok(fs::read(directory.join(key))?))
}

fn find_set_directory(plan: &PlanDocument, plan_path: &Path) -> Option<PathBuf> {
    let repository = expand_home(plan.get_text("/dataset/repo")?);
    if let Some(id) = plan.get_text("/dataset/id").filter(|id| is_id(id)) {
        let directory = repository.join("datasets").join(id);
        if directory.is_dir() {
            return Some(directory);
        }
    }

    let plan_path = std::path::absolute(plan_path).ok()?;
    let plans_directory = plan_path
        .parent()
        .filter(|parent| parent.ends_with("plans"))?;
    let directory = plans_directory.parent()?;
    let is_set = directory.join("conditions").is_dir() || directory.join("schemas").is_dir();
    is_set.then(|| directory.to_owned())
}

fn expand_home(path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(relative_path), Some(home)) => home.join(relative_path),
        _ => path.into(),
    }
}

fn resolve_conditions(set_directory: &Path, ids: Vec<&str>) -> Result<Vec<Arc<ResolvedCondition>>> {
    let directory = set_directory.join("conditions");
    let mut conditions = Vec::new();
    for id in filter_usable_ids(ids) {
        let declaration = read_if_present(&directory.join(format!("{id}.json")))?;
        let lock = read_if_present(&directory.join(format!("{id}.lock.json")))?;
        conditions.push(Arc::new(ResolvedCondition::new(
            id,
            declaration.as_deref(),
            lock.as_deref(),
        )));
    }
    Ok(conditions)
}

fn read_if_present(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
