//! Copies a set's files from git into the store. Each distinct blob is copied once.

use std::collections::{BTreeMap, HashMap};

use dsh_eval_core::{
    contract::{hash::hash_bytes, json::to_json_file},
    dataset::{
        descriptor::{VERIFY, VISIBLE},
        pin::Pin,
        set::{Item, Layers, Set, is_probe},
        tree_file::TreeFile,
    },
    error::{Error, Result},
    files::blob::{Blob, FileMode, StoredFile},
    model::snapshot::{Probe, TaskSnapshot, TestCommand},
    reason::Reason,
    text::quote_text,
};
use dsh_eval_document as document;
use gix::{ObjectId, bstr::ByteSlice};
use serde_json::{Value, json};

use super::repository::Repository;
use crate::store::{Store, blobs::BlobBatch};

/// The directory of a verify layer whose files are added to the test command's workspace.
pub const TEST_FILES_PREFIX: &str = "files/";
/// The file of a verify layer that lists the paths to remove from the test command's workspace.
const REMOVED_PATHS_FILE: &str = "removed.txt";

/// Builds the snapshots of tasks from one repository.
pub struct SnapshotBuilder<'a> {
    /// It must be flushed before any file of a snapshot is read.
    pub blob_batch: BlobBatch<'a>,
    repository: Repository,
    /// The files and the probes that have been copied, by the id of their git blob.
    copied_blobs: HashMap<String, Blob>,
    copied_probes: HashMap<String, ProbeScript>,
}

/// A probe without a byte order mark or carriage returns, which a shell cannot read.
#[derive(Clone)]
struct ProbeScript {
    blob: Blob,
    /// Whether its `#!` line names bash.
    needs_bash: bool,
}

impl<'a> SnapshotBuilder<'a> {
    pub fn new(store: &'a Store, repository: Repository) -> Self {
        Self {
            blob_batch: BlobBatch::new(store),
            repository,
            copied_blobs: HashMap::new(),
            copied_probes: HashMap::new(),
        }
    }

    /// Copies everything that is needed to run and grade `task` in `stages`.
    pub fn build_snapshot(
        &mut self,
        set: &Set,
        pin: &Pin,
        task: &str,
        stages: &[&str],
    ) -> Result<TaskSnapshot> {
        let item = &set.items[task];
        let base_files = self.list_base_files(task, item)?;
        let visible_prefix = format!("{VISIBLE}/");
        let visible = self.copy_layers(
            filter_by_prefix(&base_files, &visible_prefix).chain(item.layers.iter_files(VISIBLE)),
        )?;

        let mut probes = Vec::new();
        for probe in set.list_probes(item) {
            probes.push(Probe {
                needs_bash: self.copy_probe(probe.file)?.needs_bash,
                by: probe.by,
                path: probe.file.path.clone(),
            });
        }
        let rubric = match &item.rubric {
            Some(rubric) => Some(self.copy_blob(&rubric.file)?),
            None => None,
        };
        let materialization = to_json_file(&describe_materialization(pin, task, &visible));

        Ok(TaskSnapshot {
            materialization: self.blob_batch.add_content(materialization.as_slice())?,
            visible,
            verify: self.copy_verify_files(&item.layers)?,
            probes,
            test: self.build_test_command(set, item, &base_files)?,
            probe_directory: get_probe_directory(task, item),
            rubric,
            criteria: set.list_criteria(item, stages),
            cluster: item.cluster(),
        })
    }

    /// Copies `file`, and returns it under the name `path`.
    pub fn copy_file(&mut self, path: &str, file: &TreeFile) -> Result<StoredFile> {
        Ok(StoredFile {
            path: path.into(),
            blob: self.copy_blob(file)?,
            mode: file.mode,
        })
    }

    /// Copies the verify layer of `layers`. Each file keeps its path in the set.
    pub fn copy_verify_files(&mut self, layers: &Layers) -> Result<Vec<StoredFile>> {
        let mut files = Vec::new();
        for (name, file) in layers.iter_files(VERIFY) {
            let blob = if is_probe(name) && file.mode != FileMode::Link {
                self.copy_probe(file)?.blob
            } else {
                self.copy_blob(file)?
            };
            files.push(StoredFile {
                path: file.path.clone(),
                blob,
                mode: file.mode,
            });
        }
        Ok(files)
    }

    /// Copies the prompt of each of `stages` that has one, and returns them by stage id.
    pub fn copy_prompts(&mut self, set: &Set, stages: &[&str]) -> Result<HashMap<String, Blob>> {
        let mut prompts = HashMap::new();
        for &stage in stages {
            if let Some(file) = set.find_prompt(stage) {
                prompts.insert(stage.into(), self.copy_blob(file)?);
            }
        }
        Ok(prompts)
    }

    /// The files of the item's `baseTree`, over which its layers are applied.
    /// As in a plain checkout, submodules are omitted.
    fn list_base_files(&self, task: &str, item: &Item) -> Result<Vec<TreeFile>> {
        let Some(revision) = item.meta["baseTree"].as_str() else {
            return Ok(Vec::new());
        };
        // Only a full id is accepted, since a branch can move.
        let commit = revision.split(':').next().unwrap_or_default();
        let is_full_id = ObjectId::from_hex(commit.as_bytes()).is_ok();
        let Some(tree) = self
            .repository
            .resolve_tree(revision)
            .filter(|_| is_full_id)
        else {
            let message = format!(
                "item {task} lies on {}, which is no <full commit id>:<directory> of this \
                 repository; it needs its whole history, not a shallow or squashed copy",
                quote_text(revision)
            );
            return Err(Error::failed_precondition(
                Reason::DatasetUnreadable,
                message,
            ));
        };
        let mut files = self.repository.list_files(tree)?;
        files.retain(|file| file.mode != FileMode::Unusable);
        Ok(files)
    }

    fn build_test_command(
        &mut self,
        set: &Set,
        item: &Item,
        base_files: &[TreeFile],
    ) -> Result<Option<TestCommand>> {
        let Some((command, manifest)) = set.find_test_command(item).zip(set.manifest.as_ref())
        else {
            return Ok(None);
        };
        let verify_prefix = format!("{VERIFY}/");
        let test_files = set
            .shared
            .iter_files(VERIFY)
            .chain(filter_by_prefix(base_files, &verify_prefix))
            .chain(item.layers.iter_files(VERIFY))
            .filter_map(|(name, file)| Some((name.strip_prefix(TEST_FILES_PREFIX)?, file)));
        Ok(Some(TestCommand {
            command: command.into(),
            timeout_seconds: manifest.test_seconds,
            files: self.copy_layers(test_files)?,
            removed: self.read_removed_paths(item)?,
        }))
    }

    fn read_removed_paths(&self, item: &Item) -> Result<Vec<String>> {
        let Some(file) = item.layers.find_file(VERIFY, REMOVED_PATHS_FILE) else {
            return Ok(Vec::new());
        };
        let bytes = self.repository.read_blob(&file.key)?;
        let text = document::decode_text(&bytes).map_err(|cause| {
            Error::failed_precondition(Reason::DatasetUnreadable, format!("{} {cause}", file.path))
        })?;
        let paths = text.lines().filter(|line| !line.is_empty());
        Ok(paths.map(str::to_owned).collect())
    }

    /// Copies named `files`, sorted by name. A later file replaces an earlier one of the same name.
    fn copy_layers<'f>(
        &mut self,
        files: impl Iterator<Item = (&'f str, &'f TreeFile)>,
    ) -> Result<Vec<StoredFile>> {
        let files_by_name: BTreeMap<&str, &TreeFile> = files.collect();
        files_by_name
            .into_iter()
            .map(|(name, file)| self.copy_file(name, file))
            .collect()
    }

    fn copy_blob(&mut self, file: &TreeFile) -> Result<Blob> {
        if let Some(blob) = self.copied_blobs.get(&file.key) {
            return Ok(blob.clone());
        }
        let content = self.repository.read_blob(&file.key)?;
        let blob = self.blob_batch.add_content(content.as_slice())?;
        self.copied_blobs.insert(file.key.clone(), blob.clone());
        Ok(blob)
    }

    fn copy_probe(&mut self, file: &TreeFile) -> Result<ProbeScript> {
        if let Some(script) = self.copied_probes.get(&file.key) {
            return Ok(script.clone());
        }
        let content = self.repository.read_blob(&file.key)?;
        let content = content
            .trim_prefix("\u{feff}".as_bytes())
            .replace("\r\n", "\n");
        let first_line = content.lines().next().unwrap_or_default();
        let script = ProbeScript {
            blob: self.blob_batch.add_content(content.as_slice())?,
            needs_bash: first_line.starts_with(b"#!") && first_line.contains_str("bash"),
        };
        self.copied_probes.insert(file.key.clone(), script.clone());
        Ok(script)
    }
}

/// The files whose path starts with `prefix`, each with the rest of its path.
fn filter_by_prefix<'f>(
    files: &'f [TreeFile],
    prefix: &str,
) -> impl Iterator<Item = (&'f str, &'f TreeFile)> {
    files
        .iter()
        .filter_map(move |file| Some((file.path.strip_prefix(prefix)?, file)))
}

/// The working directory of an item's probes: that of its checklist, or else its verify layer.
fn get_probe_directory(task: &str, item: &Item) -> String {
    let checklist = item.layers.find_nearest_yaml(VERIFY, "checklist");
    match checklist.and_then(|file| file.path.rsplit_once('/')) {
        Some((directory, _)) => directory.into(),
        None => format!("items/{task}/{VERIFY}"),
    }
}

/// The document that records which files a subject was given.
fn describe_materialization(pin: &Pin, task: &str, visible: &[StoredFile]) -> Value {
    let mut files = Vec::new();
    let mut listing = String::new();
    for StoredFile { path, blob, .. } in visible {
        files.push(json!({"path": path, "sha256": blob.sha}));
        listing.extend([path, "\0", &blob.sha, "\0"]);
    }
    json!({
        "dataset": pin.set,
        "task": task,
        "commit": pin.commit,
        "layers": [VISIBLE],
        "files": files,
        "sha256": hash_bytes(listing),
    })
}
