//! Derives the new conditions of a draft from existing ones.

use dsh_eval_core::{
    contract::{ids::require_condition_id, json::to_json_file},
    error::{Error, Result},
    reason::Reason,
};

use super::{
    declaration,
    requests::{DraftRequest, NewCondition},
};
use crate::store::{Db, library::ConditionRecord};

/// A draft may change these without a person's provisioning. Any other change could send a key to
/// another host, or raise a privilege.
const UNRESTRICTED_FIELDS: [&str; 2] = ["model.declared", "reasoning.effort"];

/// Copies the source of `edits`, one of the new conditions of `draft`, and applies the changes.
/// Nothing is stored.
pub fn derive_condition(
    db: &Db,
    edits: &NewCondition,
    draft: &DraftRequest,
    plan_name: &str,
) -> Result<ConditionRecord> {
    let id = edits.id.trim();
    let source_id = edits.from.trim();
    require_condition_id("the new condition", id)?;
    require_condition_id(&format!("for {id}, `from`"), source_id)?;
    let Some(source) = db.find_condition(source_id)? else {
        let message = format!(
            "{id} is to be a copy of {source_id}, but the library has no {source_id}.json; \
             eval_conditions lists what it has"
        );
        return Err(Error::not_found(Reason::ConditionNotFound, message));
    };

    let mut document = declaration::parse_source(&source)?;
    let changed_paths = declaration::apply_edits(&mut document, edits);
    if changed_paths.is_empty() {
        let message = format!(
            "{id} would be the same as {source_id}: name a field with a different value, or use \
             {source_id} itself"
        );
        return Err(Error::invalid_argument(Reason::ConditionUnchanged, message));
    }

    let mut notes = format!(
        "Copied from {source_id} for the plan \"{plan_name}\", changing {}. home.sha awaits \
         provisioning.",
        changed_paths.join(", ")
    );
    if draft.unit_image.is_some()
        && let Some(scoped_home) = declaration::fill_builtin_scoped_home(&mut document)
    {
        notes += &format!(" unit.scopedHome was filled in as {scoped_home}.");
    }
    document["notes"] = notes.into();

    let file = to_json_file(&document);
    declaration::require_storable(id, &file)?;
    let has_restricted_change = changed_paths
        .iter()
        .any(|path| !UNRESTRICTED_FIELDS.contains(path));
    Ok(ConditionRecord {
        id: id.into(),
        declaration: file,
        needs_explicit_provision: source.needs_explicit_provision || has_restricted_change,
        ..ConditionRecord::default()
    })
}
