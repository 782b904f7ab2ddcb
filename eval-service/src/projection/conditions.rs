//! The library: the conditions, with the datasets and harnesses that they can be used with.

use dsh_eval_core::{
    contract::{ids::is_id, lock::Lock, resolved::ResolvedCondition},
    error::{Error, Result},
    model::harness::HarnessDefinition,
    reason::Reason,
    text::truncate_text,
};
use dsh_eval_proto::v1::{
    self as proto, condition_entry, library::Dataset, list_conditions_response::View,
};
use dsh_eval_sandbox::programs;
use dsh_eval_view::{
    page::{self, PageLimit},
    truncation::{convert_first, truncate_field},
    validation::{to_diagnostic_message, to_provisioned_message, to_readiness_message},
};
use prost::Message;

use super::{
    condition_diff::{MAX_FINDINGS, compare_conditions},
    datasets::list_registrations,
};
use crate::{
    dataset::catalog::Catalog,
    design::library::{self, Library},
    harness::definition,
    store::Db,
};

const MAX_DATASETS: usize = 20;
const MAX_DATASET_LIST_BYTES: usize = 6000;
const MAX_HARNESSES: usize = 30;
const MAX_NOTE_BYTES: usize = 300;
const MAX_DRAFT_CHOICE_CONDITIONS: usize = 100;

const NO_DATASET_NOTE: &str =
    "There is no dataset yet. A person registers one with `dsh-eval dataset add ID REPO`.";
const NO_PROGRAM_NOTE: &str = "No agent program is installed where the service runs. \
     A person installs one, or defines one with `dsh-eval harness add FILE`.";
const NO_CONDITION_NOTE: &str = "There is no condition yet. \
     A person makes one with `dsh-eval conditions new ID --harness NAME --model MODEL`.";

/// What a new draft can select from.
pub struct DraftChoices {
    pub datasets: Vec<Dataset>,
    pub conditions: Vec<proto::ConditionEntry>,
    /// Whether `conditions` is truncated.
    pub has_more_conditions: bool,
}

/// Returns one page of the library, or of the differences between two conditions.
pub fn list_conditions(
    catalog: &Catalog,
    db: &Db,
    request: &proto::ListConditionsRequest,
) -> Result<proto::ListConditionsResponse> {
    let page = PageLimit::new(request.limit)?;
    let cursor = &request.cursor;
    let view = match request.diff.as_slice() {
        [] => View::Library(list_library(catalog, db, page, cursor)?),
        [first_id, second_id] => View::Diff(compare_conditions(
            db,
            first_id.trim(),
            second_id.trim(),
            page,
            cursor,
        )?),
        ids => {
            let message = format!(
                "`diff` takes exactly two condition ids, and was given {}",
                ids.len()
            );
            return Err(Error::invalid_argument(Reason::DiffNeedsTwo, message));
        }
    };
    Ok(proto::ListConditionsResponse { view: Some(view) })
}

/// Returns the library entries of the conditions `ids`.
pub fn get_entries(db: &Db, ids: &[String]) -> Result<Vec<proto::ConditionEntry>> {
    let conditions = Library::new(db).resolve_all(ids)?;
    Ok(conditions
        .iter()
        .map(|resolved| to_entry_message(resolved))
        .collect())
}

/// Returns all datasets and the first conditions.
pub fn list_draft_choices(catalog: &Catalog, db: &Db) -> Result<DraftChoices> {
    let registrations = list_registrations(catalog, db)?;
    let stored_conditions = db.list_conditions_after("", MAX_DRAFT_CHOICE_CONDITIONS)?;
    let ids: Vec<String> = stored_conditions
        .into_iter()
        .map(|condition| condition.id)
        .collect();

    Ok(DraftChoices {
        datasets: registrations
            .into_iter()
            .flat_map(|registration| registration.sets)
            .collect(),
        conditions: get_entries(db, &ids)?,
        has_more_conditions: db.count_conditions()? as usize > ids.len(),
    })
}

fn list_library(
    catalog: &Catalog,
    db: &Db,
    page: PageLimit,
    cursor: &str,
) -> Result<proto::Library> {
    if !cursor.is_empty() && !is_id(cursor) {
        return Err(page::build_cursor_error(cursor));
    }
    let header = build_library_header(catalog, db)?;

    let mut entries = Vec::new();
    for condition in db.list_conditions_after(cursor, page.get_fetch_count())? {
        entries.push(to_entry_message(&library::resolve_stored(db, &condition)?));
    }
    Ok(page.build_response(
        &entries,
        |entry| entry.id.clone(),
        |entries, next_cursor| proto::Library {
            conditions: entries.to_vec(),
            next_cursor,
            ..header.clone()
        },
    ))
}

/// The fields that every page of the library repeats.
fn build_library_header(catalog: &Catalog, db: &Db) -> Result<proto::Library> {
    let registrations = list_registrations(catalog, db)?;
    let datasets: Vec<&Dataset> = registrations
        .iter()
        .flat_map(|registration| &registration.sets)
        .collect();
    let mut harnesses = definition::list_harnesses(db)?;
    harnesses.retain(is_installed);
    let condition_count = db.count_conditions()?;

    let mut notes = Vec::new();
    if datasets.is_empty() {
        notes.push(NO_DATASET_NOTE.to_owned());
    }
    if harnesses.iter().all(|harness| harness.command.is_empty()) {
        notes.push(NO_PROGRAM_NOTE.to_owned());
    }
    if condition_count == 0 {
        notes.push(NO_CONDITION_NOTE.to_owned());
    }
    notes.extend(
        registrations
            .iter()
            .flat_map(format_errors)
            .take(MAX_FINDINGS),
    );

    let harness_names = harnesses.iter().map(|harness| harness.name.clone());
    Ok(proto::Library {
        datasets: truncate_datasets(&datasets),
        datasets_total: datasets.len() as u32,
        harnesses: harness_names.take(MAX_HARNESSES).collect(),
        harnesses_total: harnesses.len() as u32,
        total: condition_count,
        notes,
        ..Default::default()
    })
}

fn is_installed(harness: &HarnessDefinition) -> bool {
    match harness.command.first() {
        Some(program) => programs::locate_program(program).is_some(),
        None => true,
    }
}

fn format_errors(registration: &proto::Registration) -> impl Iterator<Item = String> {
    let errors = registration.problems.iter();
    errors.map(|error| truncate_text(&format!("{}: {error}", registration.id), MAX_NOTE_BYTES))
}

fn truncate_datasets(datasets: &[&Dataset]) -> Vec<Dataset> {
    let mut retained = Vec::new();
    let mut byte_count = 0;
    for &dataset in datasets.iter().take(MAX_DATASETS) {
        byte_count += dataset.encoded_len();
        if byte_count > MAX_DATASET_LIST_BYTES {
            break;
        }
        retained.push(dataset.clone());
    }
    retained
}

fn to_entry_message(resolved: &ResolvedCondition) -> proto::ConditionEntry {
    let lock = resolved.lock.as_ref();
    let mut entry = proto::ConditionEntry {
        id: resolved.id.clone(),
        harness: Some(condition_entry::Harness::default()),
        model: Some(condition_entry::Model::default()),
        sha: resolved.sha.clone(),
        lock: Some(condition_entry::Lock {
            present: lock.is_some(),
            sha: lock.map(|lock| lock.sha.clone()),
            home_sha: lock.and_then(Lock::home_sha).map(str::to_owned),
            matches: resolved.lock_matches(),
            provisioned: lock.and_then(to_provisioned_message),
        }),
        status: to_readiness_message(resolved.status).into(),
        errors: convert_first(
            &resolved.findings.errors,
            MAX_FINDINGS,
            to_diagnostic_message,
        ),
        warnings: convert_first(
            &resolved.findings.warnings,
            MAX_FINDINGS,
            to_diagnostic_message,
        ),
        ..Default::default()
    };

    // A malformed document has no settings.
    if let Some(condition) = &resolved.condition {
        entry.harness = Some(condition_entry::Harness {
            name: Some(truncate_field(&condition.harness.name)),
            version: condition.harness.version.as_deref().map(truncate_field),
            drive: Some("exec".into()),
        });
        entry.model = Some(condition_entry::Model {
            declared: condition.model.declared.as_deref().map(truncate_field),
            endpoint: condition.model.endpoint.as_deref().map(truncate_field),
        });
        entry.reasoning = Some(truncate_field(&condition.reasoning.effort));
        entry.scope = condition.scope.as_deref().map(truncate_field);
        entry.preset = condition.preset.as_deref().map(truncate_field);
        for field in condition.list_unresolved_fields() {
            entry.unresolved.push(field.to_owned());
        }
    }
    entry
}
