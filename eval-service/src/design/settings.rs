//! Checks that a harness can apply every setting of a condition.

use dsh_eval_core::{
    contract::condition::{Condition, DEFAULT},
    error::{Error, Result},
    model::harness::{HarnessDefinition, Setting},
    reason::Reason,
    text::format_list,
};

use crate::{
    harness::{
        content::{NO_INSTRUCTIONS, StoredContent},
        definition,
        drivers::HarnessKind,
    },
    store::Db,
};

/// The harness of `condition`. Refuses a setting that the harness would ignore, since conditions
/// that differ only in that setting would behave the same.
pub fn require_compatible_harness(
    db: &Db,
    id: &str,
    condition: &Condition,
) -> Result<HarnessDefinition> {
    let name = &condition.harness.name;
    let harness = definition::require_harness(db, name)?;
    let null_fields = condition.list_unresolved_fields();
    if let Some(field) = null_fields.iter().find(|field| field.starts_with("model.")) {
        let message = format!("condition {id}: {field} is null; set it, or write \"{DEFAULT}\"");
        return Err(Error::failed_precondition(Reason::UnresolvedField, message));
    }

    let unsupported = list_unsupported_settings(&harness, condition);
    if !unsupported.is_empty() {
        let message = format!(
            "condition {id} sets {}, which harness {name} does not accept, so it would differ on \
             paper only",
            format_list(unsupported)
        );
        return Err(Error::failed_precondition(
            Reason::FieldUnreachable,
            message,
        ));
    }
    StoredContent::load(db, id, condition)?;
    Ok(harness)
}

fn list_unsupported_settings(harness: &HarnessDefinition, condition: &Condition) -> Vec<String> {
    let optional_settings = [
        (
            Setting::Endpoint,
            "model.endpoint",
            condition.endpoint() != DEFAULT,
        ),
        (Setting::Preset, "preset", condition.preset.is_some()),
        (
            Setting::Instructions,
            "instructions",
            condition.instructions != NO_INSTRUCTIONS,
        ),
        (
            Setting::Skills,
            "skills.pack",
            condition.skills.pack.is_some(),
        ),
    ];
    let mut unsupported = Vec::new();
    for (setting, field, is_used) in optional_settings {
        if is_used && !harness.accepts.contains(&setting) {
            unsupported.push(field.into());
        }
    }
    if let Some(builtin) = harness.builtin
        && !builtin
            .spec()
            .permissions
            .contains(&condition.permissions.as_str())
    {
        unsupported.push("permissions".into());
    }
    match HarnessKind::from_definition(harness) {
        HarnessKind::Program { driver, .. } => {
            unsupported.extend(driver.find_unsupported_setting(condition));
        }
        // A chat request must name its model.
        HarnessKind::Chat if condition.model() == DEFAULT => {
            unsupported.push("model.declared to \"default\"".into());
        }
        HarnessKind::Chat | HarnessKind::Custom => {}
    }
    unsupported
}
