//! The files that a subject starts with: the task's own, or the output of its setup command.

use dsh_eval_core::{
    contract::hash::hash_bytes,
    dataset::set::TASK_FILE,
    error::Result,
    files::blob::StoredFile,
    model::snapshot::{RunSpec, TaskSnapshot},
};
use serde_json::json;

use crate::store::{Store, format::encode_files};

/// The input files of the setup command. They exclude the task's text, so that tasks that differ
/// only in their text share one setup.
pub fn list_setup_inputs(snapshot: &TaskSnapshot) -> impl Iterator<Item = &StoredFile> {
    snapshot
        .visible
        .iter()
        .filter(|file| file.path != TASK_FILE)
}

/// The name under which the output of the setup `command` is stored. It depends on `image_digest`,
/// since files that are built in one image may not work in another.
pub fn derive_setup_key(
    command: &str,
    image_digest: Option<&str>,
    snapshot: &TaskSnapshot,
) -> String {
    let input_files = encode_files(list_setup_inputs(snapshot));
    let identity = json!([command, image_digest, input_files]);
    format!("setup:{}", hash_bytes(identity.to_string()))
}

/// Adds the task's text to `files`, the output of a setup, and replaces any entry at its path.
pub fn add_task_file(mut files: Vec<StoredFile>, snapshot: &TaskSnapshot) -> Vec<StoredFile> {
    files.retain(|file| file.path.split('/').next() != Some(TASK_FILE));
    if let Some(task_file) = snapshot.visible.iter().find(|file| file.path == TASK_FILE) {
        files.push(task_file.clone());
    }
    files
}

/// The files that a task's subjects started with. If the store does not have the output of the
/// setup command, returns the task's own files.
pub fn load_starting_files(
    store: &Store,
    spec: &RunSpec,
    snapshot: &TaskSnapshot,
) -> Result<Vec<StoredFile>> {
    if let Some(command) = &spec.commands.setup {
        let image_digest = spec.unit.as_ref().map(|unit| unit.digest.as_str());
        let key = derive_setup_key(command, image_digest, snapshot);
        if let Some(files) = store.read(|db| db.find_content(&key))? {
            return Ok(add_task_file(files, snapshot));
        }
    }
    Ok(snapshot.visible.clone())
}
