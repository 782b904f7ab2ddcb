//! Reads git objects. Nothing here writes to a repository, or reads its index or working tree.

use std::path::{Path, PathBuf};

use dsh_eval_core::{
    clock::Millis,
    dataset::tree_file::TreeFile,
    error::{Error, Result},
    files::blob::FileMode,
    limits::MAX_DIRECTORY_DEPTH,
    model::registration::Registration,
    reason::Reason,
};
use gix::{ObjectId, objs::tree::EntryKind};

/// A handle to a git repository, for use on one thread.
pub struct Repository(gix::Repository);

impl Repository {
    /// Opens the root of a working tree, or a git directory. Ignores the user's git configuration.
    pub fn open(path: &Path) -> Option<Self> {
        let repository = gix::open_opts(path, gix::open::Options::isolated()).ok()?;
        Some(Self(repository))
    }

    pub(super) fn from_shared(shared: &gix::ThreadSafeRepository) -> Self {
        Self(shared.to_thread_local())
    }

    pub(super) fn into_shared(self) -> gix::ThreadSafeRepository {
        self.0.into_sync()
    }

    /// The canonical path of the git directory that all its working trees share.
    pub fn get_common_directory(&self) -> Result<PathBuf> {
        Ok(self.0.common_dir().canonicalize()?)
    }

    /// Every directory on disk that may hold its hidden layers.
    pub fn list_secret_directories(&self) -> Vec<PathBuf> {
        let mut directories = Vec::new();
        for worktree in self.0.worktrees().unwrap_or_default() {
            if let Ok(root) = worktree.base() {
                directories.push(root.join("datasets"));
            }
        }
        if let Some(root) = self.0.workdir() {
            directories.push(root.join("datasets"));
        }
        directories.push(self.0.common_dir().to_owned());
        directories
    }

    /// The names of its local branches.
    pub fn list_branches(&self) -> Vec<String> {
        let Ok(references) = self.0.references() else {
            return Vec::new();
        };
        let Ok(branches) = references.local_branches() else {
            return Vec::new();
        };
        branches
            .flatten()
            .map(|branch| branch.name().shorten().to_string())
            .collect()
    }

    /// The branch that is checked out.
    pub fn find_current_branch(&self) -> Option<String> {
        let name = self.0.head_name().ok()??;
        Some(name.shorten().to_string())
    }

    /// The commit at the tip of the local `branch`.
    pub fn find_tip(&self, branch: &str) -> Option<ObjectId> {
        let name = format!("refs/heads/{branch}");
        let mut reference = self.0.find_reference(name.as_str()).ok()?;
        Some(reference.peel_to_commit().ok()?.id)
    }

    /// The tip of the branch that `registration` tracks. Refuses if that branch does not exist.
    pub fn require_tip(&self, registration: &Registration) -> Result<ObjectId> {
        self.find_tip(&registration.branch).ok_or_else(|| {
            let message = format!(
                "registration {} tracks the branch {}, which is gone; a person must restore it",
                registration.id, registration.branch
            );
            Error::failed_precondition(Reason::RefNotFound, message)
        })
    }

    /// The commit that `revision` names, such as a branch or an abbreviated id.
    pub fn resolve_commit(&self, revision: &str) -> Option<ObjectId> {
        let object = self.0.rev_parse_single(revision).ok()?.object().ok()?;
        Some(object.peel_to_commit().ok()?.id)
    }

    /// The tree that a `revision` such as `<commit>:<path>` names.
    pub fn resolve_tree(&self, revision: &str) -> Option<ObjectId> {
        let object = self.0.rev_parse_single(revision).ok()?.object().ok()?;
        Some(object.peel_to_tree().ok()?.id)
    }

    /// Parses the full id `hex_id`. Returns `None` unless the repository has that object.
    pub fn find_object_id(&self, hex_id: &str) -> Option<ObjectId> {
        let id = ObjectId::from_hex(hex_id.as_bytes()).ok()?;
        self.0.has_object(id).unwrap_or(false).then_some(id)
    }

    pub fn get_commit_time(&self, commit: ObjectId) -> Result<Millis> {
        let commit = self.0.find_commit(commit).map_err(to_object_error)?;
        let time = commit.time().map_err(to_object_error)?;
        Ok(time.seconds.saturating_mul(1000))
    }

    /// The id of the tree or blob at `path` in `commit`.
    pub fn find_entry(&self, commit: ObjectId, path: &str) -> Result<Option<ObjectId>> {
        let commit = self.0.find_commit(commit).map_err(to_object_error)?;
        let tree = commit.tree().map_err(to_object_error)?;
        let entry = tree
            .lookup_entry(path.split('/'))
            .map_err(to_object_error)?;
        Ok(entry.map(|entry| entry.object_id()))
    }

    /// The sorted names of the directories directly inside `path`.
    pub fn list_directories(&self, commit: ObjectId, path: &str) -> Result<Vec<String>> {
        let id = self.find_entry(commit, path)?;
        let Some(tree) = id.and_then(|id| self.0.find_tree(id).ok()) else {
            return Ok(Vec::new());
        };
        let entries = tree.decode().map_err(to_object_error)?.entries;
        let mut names: Vec<String> = entries
            .iter()
            .filter(|entry| entry.mode.is_tree())
            .map(|entry| entry.filename.to_string())
            .collect();
        names.sort();
        Ok(names)
    }

    /// Every file below `tree`. The `key` of each is the id of its blob.
    pub fn list_files(&self, tree: ObjectId) -> Result<Vec<TreeFile>> {
        let mut files = Vec::new();
        self.collect_files(tree, "", 0, &mut files)?;
        Ok(files)
    }

    /// The content of the blob whose hexadecimal id is `blob_id`.
    pub fn read_blob(&self, blob_id: &str) -> Result<Vec<u8>> {
        let id = ObjectId::from_hex(blob_id.as_bytes()).map_err(to_object_error)?;
        Ok(self.0.find_blob(id).map_err(to_object_error)?.take_data())
    }

    fn collect_files(
        &self,
        tree: ObjectId,
        prefix: &str,
        depth: usize,
        files: &mut Vec<TreeFile>,
    ) -> Result<()> {
        let tree = self.0.find_tree(tree).map_err(to_object_error)?;
        for entry in tree.decode().map_err(to_object_error)?.entries {
            let path = format!("{prefix}{}", entry.filename);
            let is_plain_name = str::from_utf8(entry.filename)
                .is_ok_and(|name| !["", ".", ".."].contains(&name) && !name.contains('/'));
            let mode = match entry.mode.kind() {
                _ if !is_plain_name || depth >= MAX_DIRECTORY_DEPTH => FileMode::Unusable,
                EntryKind::Tree => {
                    self.collect_files(
                        entry.oid.to_owned(),
                        &format!("{path}/"),
                        depth + 1,
                        files,
                    )?;
                    continue;
                }
                EntryKind::Blob => FileMode::Plain,
                EntryKind::BlobExecutable => FileMode::Executable,
                EntryKind::Link => FileMode::Link,
                EntryKind::Commit => FileMode::Unusable,
            };
            let key = entry.oid.to_string();
            files.push(TreeFile { path, key, mode });
        }
        Ok(())
    }
}

/// Replaces an error of gix, whose message may contain local paths.
fn to_object_error<E>(_: E) -> Error {
    Error::failed_precondition(
        Reason::DatasetUnreadable,
        "a git object is missing or damaged",
    )
}
