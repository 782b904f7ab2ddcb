//! Creates an experiment in one transaction, from a draft's arguments or from a plan file.

use std::{path::Path, sync::Arc};

use dsh_eval_core::{
    contract::plan::parse_plan,
    dataset::{pin::Pin, set::Set},
    error::{Error, Result},
    model::{
        experiment::{ExperimentRecord, require_name},
        registration::Registration,
    },
    reason::Reason,
    text::{format_list, quote_text, trim_non_blank},
};
use dsh_eval_document as document;

use super::{
    draft_arguments::DraftArguments,
    draft_plan::build_plan,
    library,
    new_condition::derive_condition,
    pin::choose_commit,
    plan_file::{PinnedDataset, resolve_dataset, serialize_plan},
    planner::Planner,
    requests::DraftRequest,
};
use crate::store::{Db, experiments::IdempotencyKey, library::ConditionRecord};

/// Everything that a draft stores.
struct PreparedDraft {
    record: ExperimentRecord,
    plan_file: Vec<u8>,
    new_conditions: Vec<ConditionRecord>,
}

/// Drafts an experiment, and returns its id. A repeated `request_id` returns the same id.
pub fn draft_experiment(
    planner: &Planner,
    request: &DraftRequest,
    origin_session: Option<String>,
) -> Result<String> {
    let idempotency_key = trim_non_blank(&request.request_id).map(|id| IdempotencyKey {
        id: id.into(),
        hash: request.request_hash.clone(),
    });
    if let Some(key) = &idempotency_key
        && let Some(id) = planner.store.read(|db| find_previous_draft(db, key))?
    {
        return Ok(id);
    }

    let arguments = DraftArguments::from_request(request)?;
    let prepared = planner
        .store
        .read(|db| prepare_draft(planner, db, &arguments, origin_session))?;
    planner.store.write(move |db| {
        // A concurrent call with the same `request_id` may have committed in the meantime.
        if let Some(key) = &idempotency_key
            && let Some(id) = find_previous_draft(db, key)?
        {
            return Ok(id);
        }
        for condition in &prepared.new_conditions {
            library::insert_new_condition(db, condition)?;
        }
        db.create_experiment(
            &prepared.record,
            &prepared.plan_file,
            idempotency_key.as_ref(),
        )
    })
}

/// Creates an experiment from a plan file that a person wrote, and returns its id.
pub fn add_plan(planner: &Planner, file_name: &str, bytes: &[u8]) -> Result<String> {
    let plan = parse_plan(file_name, bytes)?;
    let PinnedDataset { registration, pin } = planner
        .store
        .read(|db| resolve_dataset(&planner.catalog, db, &plan))?;
    let set = load_non_empty_set(planner, &registration, &pin)?;
    let plan_file = if document::is_yaml(file_name) {
        serialize_plan(&plan)?
    } else {
        bytes.to_vec()
    };
    let checked = planner.plans.check_document(plan, plan_file.clone(), &set);

    let stem = Path::new(file_name)
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy();
    let name = require_name(checked.plan.get_text("/name").unwrap_or(&stem))?;
    let findings = checked.collect_findings();
    let record = ExperimentRecord::new(name, &checked.plan, pin, findings, Vec::new(), None);
    planner
        .store
        .write(move |db| db.create_experiment(&record, &plan_file, None))
}

fn prepare_draft(
    planner: &Planner,
    db: &Db,
    arguments: &DraftArguments,
    origin_session: Option<String>,
) -> Result<PreparedDraft> {
    let request = arguments.request;
    let registration = db.require_registration(arguments.registry)?;
    let repository = planner.catalog.open_repository(&registration)?;
    let choice = choose_commit(db, &repository, &registration, arguments)?;
    let pin = Pin {
        registry: registration.id.clone(),
        set: arguments.set.into(),
        commit: choice.commit.to_string(),
    };
    let set = load_non_empty_set(planner, &registration, &pin)?;
    require_items(&set, &pin, &arguments.items)?;

    let mut new_conditions = Vec::new();
    for edits in &request.new_conditions {
        new_conditions.push(derive_condition(db, edits, request, arguments.name)?);
    }

    let plan = build_plan(arguments, &pin, &set)?;
    plan.require_within_limits()?;
    let plan_file = serialize_plan(&plan)?;
    let checked = planner.plans.check_document(plan, plan_file.clone(), &set);
    let record = ExperimentRecord::new(
        arguments.name,
        &checked.plan,
        pin,
        checked.collect_findings(),
        choice.warnings,
        origin_session,
    );
    Ok(PreparedDraft {
        record,
        plan_file,
        new_conditions,
    })
}

/// The id of the experiment that `key` has created. Refuses a key reused with other arguments.
fn find_previous_draft(db: &Db, key: &IdempotencyKey) -> Result<Option<String>> {
    let Some(request) = db.find_draft_request(&key.id)? else {
        return Ok(None);
    };
    let id = request.experiment_id;
    if request.hash != key.hash {
        let message = format!(
            "`request_id` {} made experiment {id} from other arguments: use a new request_id for \
             a new draft",
            quote_text(&key.id)
        );
        return Err(Error::already_exists(Reason::RequestIdReused, message));
    }
    Ok(Some(id))
}

fn load_non_empty_set(
    planner: &Planner,
    registration: &Registration,
    pin: &Pin,
) -> Result<Arc<Set>> {
    let set = planner.catalog.load_set(registration, pin)?;
    if set.items.is_empty() {
        return Err(Error::not_found(
            Reason::DatasetEmpty,
            format!("{pin} has no items"),
        ));
    }
    Ok(set)
}

fn require_items(set: &Set, pin: &Pin, items: &[&str]) -> Result<()> {
    let mut unknown_items = items.to_vec();
    unknown_items.retain(|item| !set.items.contains_key(*item));
    if unknown_items.is_empty() {
        return Ok(());
    }
    let message = format!(
        "{pin} does not have the items {}. It has: {}",
        format_list(unknown_items),
        format_list(set.items.keys())
    );
    Err(Error::not_found(Reason::ItemUnknown, message))
}
