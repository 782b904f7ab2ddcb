//! Serializes a plan, and resolves the dataset version that a plan file names.

use dsh_eval_core::{
    contract::{ids::is_id, json::to_json_file, plan::PlanDocument},
    dataset::pin::Pin,
    error::{Error, Result},
    model::registration::Registration,
    reason::Reason,
    text::quote_text,
};
use dsh_eval_document::MAX_DOCUMENT_BYTES;

use crate::{dataset::catalog::Catalog, store::Db};

/// One version of a set, with the registration of its repository.
pub struct PinnedDataset {
    pub registration: Registration,
    pub pin: Pin,
}

/// Serializes `plan` as JSON. Refuses a file that would be too large to parse.
pub fn serialize_plan(plan: &PlanDocument) -> Result<Vec<u8>> {
    let file = to_json_file(&plan.0);
    if file.len() > MAX_DOCUMENT_BYTES {
        return Err(Error::over_limit(format!(
            "the plan would be larger than the limit of {} MiB: choose fewer items",
            MAX_DOCUMENT_BYTES >> 20
        )));
    }
    Ok(file)
}

/// Resolves the `dataset` of `plan`. Its `commit` may be any revision, such as a branch.
pub fn resolve_dataset(catalog: &Catalog, db: &Db, plan: &PlanDocument) -> Result<PinnedDataset> {
    let registry = plan.get_text("/dataset/registry");
    let set = plan.get_text("/dataset/set").filter(|set| is_id(set));
    let revision = plan.get_text("/dataset/commit");
    let (Some(registry), Some(set), Some(revision)) = (registry, set, revision) else {
        let message =
            "the plan needs dataset.registry, dataset.set and dataset.commit, each as text";
        return Err(Error::invalid_argument(Reason::DatasetForm, message));
    };

    let registration = db.require_registration(registry)?;
    let Some(commit) = catalog
        .open_repository(&registration)?
        .resolve_commit(revision)
    else {
        let message = format!(
            "registration {registry} has no commit {}",
            quote_text(revision)
        );
        return Err(Error::not_found(Reason::RefNotFound, message));
    };
    let pin = Pin {
        registry: registry.into(),
        set: set.into(),
        commit: commit.to_string(),
    };
    Ok(PinnedDataset { registration, pin })
}
