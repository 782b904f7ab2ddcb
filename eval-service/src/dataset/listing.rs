//! Lists the sets of a repository at one commit.

use dsh_eval_core::{
    contract::ids::is_id,
    dataset::{descriptor::Descriptor, manifest::Manifest},
    error::Result,
    text::quote_text,
};
use gix::ObjectId;

use super::repository::Repository;

/// The sets at one commit.
pub struct SetListing {
    pub commit: ObjectId,
    /// The valid sets.
    pub sets: Vec<SetSummary>,
    /// One message for each invalid set.
    pub errors: Vec<String>,
}

/// A valid set, without its tasks.
pub struct SetSummary {
    pub name: String,
    /// The ids of its stages.
    pub stages: Vec<String>,
    pub item_count: usize,
}

impl SetListing {
    /// Reads the descriptor and the manifest of each set at `commit`.
    pub fn load(repository: &Repository, commit: ObjectId) -> Result<Self> {
        let mut sets = Vec::new();
        let mut errors = Vec::new();
        for name in repository.list_directories(commit, "datasets")? {
            let read_file = |file_name: &str| {
                let blob =
                    repository.find_entry(commit, &format!("datasets/{name}/{file_name}"))?;
                blob.map(|id| repository.read_blob(&id.to_string()))
                    .transpose()
            };
            let descriptor = read_file("dataset.json")?;
            let manifest = read_file("manifest.yml")?;
            match parse_set(&name, descriptor.as_deref(), manifest.as_deref()) {
                Ok(manifest) => {
                    let items =
                        repository.list_directories(commit, &format!("datasets/{name}/items"))?;
                    sets.push(SetSummary {
                        name,
                        stages: manifest.stages.into_iter().map(|stage| stage.id).collect(),
                        item_count: items.len(),
                    });
                }
                Err(message) => errors.push(message),
            }
        }
        Ok(Self {
            commit,
            sets,
            errors,
        })
    }
}

/// Validates a set's name, descriptor and manifest. Returns the manifest, or the first error.
fn parse_set(
    name: &str,
    descriptor: Option<&[u8]>,
    manifest: Option<&[u8]>,
) -> Result<Manifest, String> {
    if !is_id(name) {
        return Err(format!(
            "the set {} has a name that is not an id",
            quote_text(name)
        ));
    }
    let descriptor = descriptor.ok_or_else(|| format!("set {name}: dataset.json is missing"))?;
    Descriptor::from_bytes(name, descriptor)
        .map_err(|cause| format!("set {name}: dataset.json {cause}"))?;

    let manifest = manifest.ok_or_else(|| format!("set {name}: manifest.yml is missing"))?;
    Manifest::from_bytes(manifest).map_err(|cause| format!("set {name}: manifest.yml {cause}"))
}
