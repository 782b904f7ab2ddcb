//! `dataseek.condition/1`: one agent setup.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    diagnostic::Findings,
    ids::{is_scope, is_sha256},
    schema::Schema,
};
use crate::{builtin::find_program_harness, text::quote_text};

pub const SCHEMA_NAME: &str = "dataseek.condition/1";
/// As a model, an effort or an endpoint: whatever the harness chooses.
pub const DEFAULT: &str = "default";
static SCHEMA: LazyLock<Schema> =
    LazyLock::new(|| Schema::from_builtin(include_str!("schemas/condition.json")));

/// A declaration that passed its schema.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Condition {
    pub harness: HarnessRef,
    pub model: Model,
    pub reasoning: Reasoning,
    pub permissions: String,
    pub instructions: String,
    pub preset: Option<String>,
    pub skills: Skills,
    pub home: HomeDeclaration,
    pub env: Env,
    pub scope: Option<String>,
    pub unit: Option<ConditionUnit>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HarnessRef {
    pub name: String,
    pub version: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Model {
    pub declared: Option<String>,
    pub endpoint: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reasoning {
    pub effort: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Skills {
    pub pack: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HomeDeclaration {
    pub sha: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Env {
    pub keys: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConditionUnit {
    pub scoped_home: ScopedHome,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScopedHome {
    pub container: String,
    pub var: String,
}

impl Condition {
    /// The fields that are still null.
    pub fn list_unresolved_fields(&self) -> Vec<&'static str> {
        let fields = [
            ("harness.version", &self.harness.version),
            ("model.declared", &self.model.declared),
            ("model.endpoint", &self.model.endpoint),
            ("home.sha", &self.home.sha),
        ];
        fields
            .into_iter()
            .filter(|(_, value)| value.is_none())
            .map(|(path, _)| path)
            .collect()
    }

    pub fn model(&self) -> &str {
        self.model.declared.as_deref().unwrap_or(DEFAULT)
    }

    pub fn endpoint(&self) -> &str {
        self.model.endpoint.as_deref().unwrap_or(DEFAULT)
    }
}

/// Checks a declaration, and returns it if it has no errors.
pub fn check_declaration(id: &str, document: &Value, findings: &mut Findings) -> Option<Condition> {
    let violations = SCHEMA.check_value(document);
    for violation in &violations {
        findings.add_error("CONDITION_SCHEMA", format!("condition {id}: {violation}"));
    }
    if !violations.is_empty() {
        return None;
    }
    let condition = Condition::deserialize(document).ok()?;

    let previous_error_count = findings.errors.len();
    check_field_values(id, &condition, findings);
    for field in condition.list_unresolved_fields() {
        let advice = if field.starts_with("model.") {
            "set it, or write \"default\""
        } else {
            "provisioning fills it in"
        };
        findings.add_warning(
            "UNRESOLVED_FIELD",
            format!("condition {id}: {field} is null; {advice}"),
        );
    }
    (findings.errors.len() == previous_error_count).then_some(condition)
}

/// The rules that the schema cannot express.
fn check_field_values(id: &str, condition: &Condition, findings: &mut Findings) {
    let builtin = find_program_harness(&condition.harness.name);
    if let Some(builtin) = builtin
        && !builtin
            .permissions
            .contains(&condition.permissions.as_str())
    {
        let message = format!(
            "condition {id}: permissions for {} must be {}, not {}",
            builtin.name,
            builtin.permissions.join(" or "),
            condition.permissions
        );
        findings.add_error("PERMISSION_NOT_FOR_HARNESS", message);
    }
    if let Some(scope) = &condition.scope
        && !is_scope(scope)
    {
        let message = format!(
            "condition {id}: scope {} may hold only a-z, 0-9 and '-'",
            quote_text(scope)
        );
        findings.add_error("SCOPE_NAME", message);
    }
    if let Some(builtin) = builtin
        && !builtin.takes_preset
        && condition.preset.is_some()
    {
        let message = format!(
            "condition {id}: {} has no presets, so preset must be null",
            builtin.name
        );
        findings.add_error("PRESET_NOT_FOR_HARNESS", message);
    }
    if let Some(sha) = &condition.home.sha
        && !is_sha256(sha)
    {
        let message = format!("condition {id}: home.sha must be 64 lower-case hex digits, or null");
        findings.add_error("SHA_FORMAT", message);
    }
}

/// A declaration that leaves every choice to `harness`.
pub fn create_default_declaration(harness: &str) -> Value {
    json!({
        "schema": SCHEMA_NAME,
        "harness": {"name": harness, "version": null, "drive": "exec"},
        "model": {"declared": DEFAULT, "endpoint": DEFAULT},
        "reasoning": {"effort": DEFAULT},
        "permissions": "unrestricted",
        "instructions": "none",
        "preset": null,
        "skills": {"pack": null},
        "home": {"sha": null},
        "env": {"keys": []},
    })
}
