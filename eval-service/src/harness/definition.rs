//! Parses, stores and looks up harness definitions.

use std::{
    fs,
    path::{Path, PathBuf},
};

use dsh_eval_core::{
    builtin::BuiltIn,
    contract::{hash, ids::require_id},
    error::{Error, Result},
    model::harness::HarnessDefinition,
    reason::Reason,
    text::quote_text,
};
use dsh_eval_document as document;
use serde_json::Value;

use super::drivers::HarnessKind;
use crate::store::{Db, Store};

/// Stores the definition in `bytes`, and replaces any definition of the same name.
/// Its relative paths are resolved against `base_directory`.
pub fn add_harness(
    store: &Store,
    file_name: &str,
    bytes: &[u8],
    base_directory: &Path,
) -> Result<HarnessDefinition> {
    let definition = parse_definition(file_name, bytes, base_directory)?;
    store.write(move |db| {
        db.put_harness(&definition)?;
        Ok(definition)
    })
}

/// The operator's definition of `name`, or else the built-in one.
pub fn find_harness(db: &Db, name: &str) -> Result<Option<HarnessDefinition>> {
    let stored = db.find_harness(name)?;
    Ok(stored.or_else(|| BuiltIn::from_name(name).map(HarnessDefinition::from_builtin)))
}

/// The definition of `name`. Refuses an unknown name.
pub fn require_harness(db: &Db, name: &str) -> Result<HarnessDefinition> {
    find_harness(db, name)?.ok_or_else(|| {
        let message = format!(
            "there is no harness {}: a person defines it with `dsh-eval harness add FILE`",
            quote_text(name)
        );
        Error::failed_precondition(Reason::HarnessUnknown, message)
    })
}

/// Every harness, sorted by name.
pub fn list_harnesses(db: &Db) -> Result<Vec<HarnessDefinition>> {
    let mut harnesses = db.list_harnesses()?;
    harnesses.extend(BuiltIn::iter().map(HarnessDefinition::from_builtin));
    // The sort is stable, so an operator's definition replaces the built-in one.
    harnesses.sort_by(|left, right| left.name.cmp(&right.name));
    harnesses.dedup_by(|later, earlier| later.name == earlier.name);
    Ok(harnesses)
}

/// Hashes the files that a custom harness's command names, so that a run detects an edit.
pub fn hash_program(harness: &HarnessDefinition) -> String {
    let mut file_hashes = String::new();
    if harness.builtin.is_none() {
        for argument in &harness.command {
            if argument.starts_with('/') && Path::new(argument).is_file() {
                file_hashes += &hash::hash_bytes(fs::read(argument).unwrap_or_default());
            }
        }
    }
    hash::hash_bytes(file_hashes)
}

fn parse_definition(
    file_name: &str,
    bytes: &[u8],
    base_directory: &Path,
) -> Result<HarnessDefinition> {
    let create_error = |cause: String| {
        Error::invalid_argument(Reason::HarnessInvalid, format!("{file_name} {cause}"))
    };
    let document = document::parse_file(file_name, bytes).map_err(create_error)?;
    let mut definition = deserialize_definition(document).map_err(create_error)?;
    require_id("the harness name", &definition.name)?;

    definition.builtin = BuiltIn::from_name(&definition.name).or(definition.builtin);
    definition.apply_builtin_defaults();
    validate_definition(&definition).map_err(create_error)?;
    resolve_paths(&mut definition, base_directory).map_err(create_error)?;
    Ok(definition)
}

fn deserialize_definition(mut document: Value) -> Result<HarnessDefinition, String> {
    // YAML parses an unquoted `5` or `true` as a number or a boolean, but an argument is a string.
    if let Some(Value::Array(command)) = document.get_mut("command") {
        for argument in command {
            if argument.is_i64() || argument.is_boolean() {
                *argument = argument.to_string().into();
            }
        }
    }
    serde_path_to_error::deserialize(document).map_err(|error| {
        format!(
            "is no harness definition: {error} (a word such as \"{{model}}\" or \"1.0\" needs \
             quotes)"
        )
    })
}

fn validate_definition(definition: &HarnessDefinition) -> Result<(), String> {
    if HarnessKind::from_definition(definition).is_chat() {
        return Err(
            "cannot redefine openai-chat: a condition gives it its endpoint and model".into(),
        );
    }
    let mut login_components = definition.logins.iter().flat_map(|file| file.split('/'));
    if login_components.any(|component| ["", ".", ".."].contains(&component)) {
        return Err("has `logins` that are not plain paths inside the home".into());
    }
    let command = &definition.command;
    if command.first().is_none_or(String::is_empty)
        || command.iter().any(|argument| argument.contains('\0'))
    {
        return Err("needs a `command`: a list that starts with the program".into());
    }
    Ok(())
}

/// Makes the paths in `read` and `command` absolute, and adds the command's own files to `read`.
fn resolve_paths(definition: &mut HarnessDefinition, base_directory: &Path) -> Result<(), String> {
    for path in &mut definition.read {
        *path = resolve_existing_path(base_directory, path)?;
    }
    for (index, argument) in definition.command.iter_mut().enumerate() {
        // An argument such as `./out.txt` that names no file here is relative to the workspace.
        let is_relative = argument.starts_with("./") || argument.starts_with("../");
        let is_local_file = is_relative && base_directory.join(&*argument).is_file();
        let is_program_path = index == 0 && argument.contains('/');
        if !is_local_file && !is_program_path {
            continue;
        }

        let path = resolve_existing_path(base_directory, Path::new(argument))?;
        *argument = path.to_string_lossy().into_owned();
        let is_readable = definition
            .read
            .iter()
            .any(|directory| path.starts_with(directory));
        if is_local_file && !is_readable {
            definition.read.push(path);
        }
    }
    Ok(())
}

fn resolve_existing_path(base_directory: &Path, path: &Path) -> Result<PathBuf, String> {
    let full_path: PathBuf = base_directory.join(path).components().collect();
    if !full_path.is_absolute() || !full_path.exists() {
        let path = quote_text(&path.to_string_lossy());
        return Err(format!(
            "names {path}, which does not exist on the service's machine"
        ));
    }
    Ok(full_path)
}
