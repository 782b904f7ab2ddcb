//! Edits and validates a condition's declaration, as a JSON document. No I/O.

use dsh_eval_core::{
    builtin::find_program_harness,
    contract::{condition, diagnostic::Findings, json::get_or_insert_path, secrets},
    error::{Error, Result},
    limits::MAX_CONDITION_BYTES,
    model::unit::DEFAULT_HOME,
    reason::Reason,
    text::trim_non_blank,
};
use dsh_eval_document as document;
use serde_json::{Value, json};

use super::requests::NewCondition;
use crate::store::library::ConditionRecord;

/// Parses the declaration of `source`, from which a new condition is copied.
pub fn parse_source(source: &ConditionRecord) -> Result<Value> {
    match document::parse_json(&source.declaration) {
        Ok(declaration @ Value::Object(_)) => Ok(declaration),
        _ => {
            let id = &source.id;
            let message = format!("condition {id} is not a JSON object, so it cannot be copied");
            Err(Error::failed_precondition(
                Reason::ConditionMalformed,
                message,
            ))
        }
    }
}

/// Applies the non-blank settings of `edits`, and clears the fields that provisioning must measure
/// again. Returns the paths of the settings that changed.
pub fn apply_edits(declaration: &mut Value, edits: &NewCondition) -> Vec<&'static str> {
    let settings = [
        ("harness.name", &edits.harness),
        ("model.declared", &edits.model),
        ("model.endpoint", &edits.endpoint),
        ("reasoning.effort", &edits.reasoning),
        ("permissions", &edits.permissions),
        ("preset", &edits.preset),
        ("scope", &edits.scope),
    ];
    let mut changed_paths = Vec::new();
    for (path, value) in settings {
        if let Some(value) = value.as_deref().and_then(trim_non_blank)
            && *get_or_insert_path(declaration, path) != value
        {
            *get_or_insert_path(declaration, path) = value.into();
            changed_paths.push(path);
        }
    }
    if changed_paths.contains(&"harness.name") {
        *get_or_insert_path(declaration, "harness.version") = Value::Null;
    }
    declaration["home"] = json!({"sha": null});
    changed_paths
}

/// Adds `name` to `env.keys`, unless it is already there.
pub fn add_env_key(declaration: &mut Value, name: &str) {
    if let Value::Array(keys) = get_or_insert_path(declaration, "env.keys")
        && !keys.iter().any(|key| key == name)
    {
        keys.push(name.into());
    }
}

/// Sets a default `unit.scopedHome` for any harness, so that the condition can run in a container.
pub fn prepare_for_containers(declaration: &mut Value) {
    fill_builtin_scoped_home(declaration);
    if declaration["unit"].is_null() {
        set_scoped_home(declaration, DEFAULT_HOME, "HOME");
    }
}

/// Sets a missing or incomplete `unit.scopedHome` to the default of the built-in program.
/// Returns a description of the new value, or `None` if nothing changed.
pub fn fill_builtin_scoped_home(declaration: &mut Value) -> Option<String> {
    let scoped_home = &declaration["unit"]["scopedHome"];
    let is_set = |key: &str| {
        scoped_home[key]
            .as_str()
            .is_some_and(|value| !value.is_empty())
    };
    if is_set("container") && is_set("var") {
        return None;
    }
    let harness = find_program_harness(declaration["harness"]["name"].as_str()?)?;
    let program = harness.program.as_ref()?;
    set_scoped_home(declaration, program.container_home, program.home_variable);
    Some(format!(
        "{} ({})",
        program.container_home, program.home_variable
    ))
}

/// Refuses a `declaration` that has errors, and lists all of them.
pub fn require_valid(id: &str, declaration: &Value) -> Result<()> {
    let mut findings = Findings::default();
    if condition::check_declaration(id, declaration, &mut findings).is_some() {
        return Ok(());
    }
    let lines: Vec<String> = findings
        .errors
        .iter()
        .map(|error| format!("{}: {}", error.code, error.message))
        .collect();
    Err(Error::invalid_argument(
        Reason::ConditionInvalid,
        lines.join("\n"),
    ))
}

/// Refuses a declaration `file` that is too large or holds a secret.
pub fn require_storable(id: &str, file: &[u8]) -> Result<()> {
    if file.len() > MAX_CONDITION_BYTES {
        return Err(Error::over_limit(format!(
            "condition {id} is larger than the limit of {} KiB",
            MAX_CONDITION_BYTES >> 10
        )));
    }
    if let Ok(declaration) = document::parse_json(file)
        && let Some(cause) = secrets::find_exposed_secret(&declaration)
    {
        let message = format!("condition {id} is not stored: {cause}");
        return Err(Error::invalid_argument(
            Reason::ConditionHoldsSecret,
            message,
        ));
    }
    Ok(())
}

fn set_scoped_home(declaration: &mut Value, path: &str, variable: &str) {
    declaration["unit"] = json!({"scopedHome": {"container": path, "var": variable}});
    add_env_key(declaration, variable);
}
