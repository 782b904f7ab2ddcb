//! Adds conditions to the library: from files, from settings or from an import.

use std::path::Path;

use dsh_eval_core::{
    contract::{
        condition::create_default_declaration, diff, ids::require_condition_id, json::to_json_file,
        plan::find_duplicates,
    },
    error::{Error, Result},
    reason::Reason,
    text::{format_list, trim_non_blank},
};
use dsh_eval_document as document;
use serde_json::Value;

use super::read::require_condition;
use crate::{
    design::{
        declaration,
        requests::{ConditionRequest, NewCondition},
    },
    harness::{content::StagedContent, definition},
    store::{Db, Store, library::ConditionRecord},
};

/// The fields that provisioning fills in.
const MEASURED_FIELDS: [&str; 2] = ["harness.version", "home.sha"];

/// A valid declaration that a person wrote.
struct ConditionFile {
    id: String,
    document: Value,
    /// The JSON file to store.
    bytes: Vec<u8>,
}

/// Adds `files`, each a name and a content, in one transaction, and returns their ids.
/// A condition that exists with other values is replaced only with `replace`.
pub fn add_conditions(
    store: &Store,
    files: &[(String, Vec<u8>)],
    replace: bool,
) -> Result<Vec<String>> {
    let files: Vec<ConditionFile> = files
        .iter()
        .map(|(name, bytes)| parse_condition_file(name, bytes))
        .collect::<Result<_>>()?;
    let ids: Vec<&str> = files.iter().map(|file| file.id.as_str()).collect();
    if let Some(id) = find_duplicates(&ids).first() {
        let message = format!("two of the files would both be condition {id}");
        return Err(Error::invalid_argument(
            Reason::ConditionsDuplicated,
            message,
        ));
    }

    store.write(move |db| {
        let ids = files.iter().map(|file| file.id.clone()).collect();
        for file in files {
            let existing = db.find_condition(&file.id)?;
            if let Some(existing) = &existing {
                let changed_paths = list_changed_fields(existing, &file.document);
                if changed_paths.is_empty() {
                    continue;
                }
                if !replace {
                    let message = format!(
                        "condition {} already exists and differs in {}; pass --replace to \
                         replace it",
                        file.id,
                        format_list(changed_paths)
                    );
                    return Err(Error::already_exists(Reason::ConditionExists, message));
                }
            }
            db.put_condition(&ConditionRecord {
                id: file.id,
                declaration: file.bytes,
                ..existing.unwrap_or_default()
            })?;
        }
        Ok(ids)
    })
}

/// Creates a condition from settings, or as a changed copy of another. Returns its id.
pub fn create_condition(store: &Store, request: ConditionRequest) -> Result<String> {
    let content = StagedContent::from_files(store, &request.content)?;
    let settings = request.condition;
    let id = settings.id.trim().to_owned();
    require_condition_id("the condition", &id)?;

    store.write(move |db| {
        let source = match trim_non_blank(&settings.from) {
            Some(source_id) => Some(require_condition(db, source_id)?),
            None => None,
        };
        let mut document = match (&source, &settings.harness) {
            (Some(source), _) => declaration::parse_source(source)?,
            (None, Some(harness)) => create_default_declaration(harness),
            (None, None) => {
                let message = "a new condition needs --harness, or --from to copy another";
                return Err(Error::invalid_argument(Reason::HarnessRequired, message));
            }
        };

        declaration::apply_edits(&mut document, &settings);
        content.attach_to(db, &mut document)?;
        apply_default_permissions(db, &mut document, &settings)?;
        for name in &request.env_keys {
            declaration::add_env_key(&mut document, name);
        }
        if request.container {
            declaration::prepare_for_containers(&mut document);
        }
        if let Some(source) = &source {
            document["notes"] = format!("Copied from {}.", source.id).into();
        }

        declaration::require_valid(&id, &document)?;
        require_unused_id(db, &id)?;
        let file = to_json_file(&document);
        declaration::require_storable(&id, &file)?;
        db.put_condition(&ConditionRecord {
            id: id.clone(),
            declaration: file,
            needs_explicit_provision: source.is_some_and(|source| source.needs_explicit_provision),
            ..ConditionRecord::default()
        })?;
        Ok(id)
    })
}

/// Stores `condition`. Refuses if its id is in use.
pub fn insert_new_condition(db: &Db, condition: &ConditionRecord) -> Result<()> {
    require_unused_id(db, &condition.id)?;
    db.put_condition(condition)
}

/// Adds an imported condition, and returns whether it is new. Approving a run does not provision
/// it: a person must. Refuses if the library has a different condition of that id.
pub fn import_condition(db: &Db, id: &str, file: &[u8], lock: Option<&[u8]>) -> Result<bool> {
    require_condition_id("the condition", id)?;
    declaration::require_storable(id, file)?;
    let document = document::parse_json(file).map_err(|cause| {
        Error::invalid_argument(
            Reason::ConditionMalformed,
            format!("condition {id} {cause}"),
        )
    })?;

    let Some(existing) = db.find_condition(id)? else {
        db.put_condition(&ConditionRecord {
            id: id.into(),
            declaration: file.into(),
            lock: lock.map(Vec::from),
            locked_harness_hash: None,
            needs_explicit_provision: true,
        })?;
        return Ok(true);
    };
    let existing_document = document::parse_json(&existing.declaration).unwrap_or_default();
    let mut changed_paths = diff::list_factors(&[&existing_document, &document]);
    changed_paths.retain(|path| !MEASURED_FIELDS.contains(&path.as_str()));
    if !changed_paths.is_empty() {
        let message = format!(
            "the library's condition {id} differs in {}",
            format_list(changed_paths)
        );
        return Err(Error::already_exists(Reason::ConditionExists, message));
    }
    Ok(false)
}

fn require_unused_id(db: &Db, id: &str) -> Result<()> {
    if db.find_condition(id)?.is_some() {
        let message = format!(
            "condition {id} already exists and is never overwritten: use it as it is, or choose \
             another id"
        );
        return Err(Error::already_exists(Reason::ConditionExists, message));
    }
    Ok(())
}

/// If `settings` choose a built-in harness but no permissions, replaces a `permissions` value that
/// is invalid for that harness with its default.
fn apply_default_permissions(db: &Db, document: &mut Value, settings: &NewCondition) -> Result<()> {
    let Some(harness_name) = &settings.harness else {
        return Ok(());
    };
    let harness = definition::require_harness(db, harness_name)?;
    if let Some(spec) = harness.builtin.map(|builtin| builtin.spec())
        && settings.permissions.is_none()
        && !spec
            .permissions
            .iter()
            .any(|value| document["permissions"] == *value)
    {
        document["permissions"] = spec.permissions[0].into();
    }
    Ok(())
}

fn parse_condition_file(name: &str, bytes: &[u8]) -> Result<ConditionFile> {
    let stem = Path::new(name).file_stem().unwrap_or_default();
    let id = stem.to_string_lossy().into_owned();
    require_condition_id("the file's stem", &id)?;
    let document = document::parse_file(name, bytes).map_err(|cause| {
        Error::invalid_argument(Reason::ConditionMalformed, format!("{name} {cause}"))
    })?;
    declaration::require_valid(&id, &document)?;

    let bytes = if document::is_yaml(name) {
        to_json_file(&document)
    } else {
        bytes.to_vec()
    };
    declaration::require_storable(&id, &bytes)?;
    Ok(ConditionFile {
        id,
        document,
        bytes,
    })
}

/// The paths at which `incoming` differs from `existing`. A null in a field that provisioning has
/// since filled in is not a difference.
fn list_changed_fields(existing: &ConditionRecord, incoming: &Value) -> Vec<String> {
    let existing = document::parse_json(&existing.declaration).unwrap_or_default();
    let mut paths = Vec::new();
    for difference in diff::list_differences(&[&existing, incoming]) {
        let is_measured = MEASURED_FIELDS.contains(&difference.path.as_str());
        let incoming_is_null = difference.values[1] == Some(&Value::Null);
        if !(is_measured && incoming_is_null) {
            paths.push(difference.path);
        }
    }
    paths
}
