//! The tar stream of a bundle.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use dsh_eval_core::{
    contract::json::to_json_file,
    error::Result,
    files::{
        blob::{Blob, FileMode, StoredFile},
        entry::{EntryBody, FileEntry, Sink, TreeEntry},
    },
};
use serde::Serialize;

use crate::transfer::spool::{FileSpool, TreeHash};

/// Writes entries below the root directory of a bundle.
pub struct BundleOutput<'a> {
    /// The manifest's hashes, by directory.
    pub content_hashes: BTreeMap<String, String>,
    root: &'a Path,
    sink: Sink<'a>,
}

impl<'a> BundleOutput<'a> {
    pub fn new(root: &'a Path, sink: Sink<'a>) -> Self {
        Self {
            content_hashes: BTreeMap::new(),
            root,
            sink,
        }
    }

    pub fn write_file(&mut self, path: &str, mut content: &[u8]) -> Result<()> {
        let size = content.len() as u64;
        self.write_entry("", TreeEntry::new_file(path, size, &mut content))
    }

    pub fn write_json(&mut self, path: &str, value: &impl Serialize) -> Result<()> {
        self.write_file(path, &to_json_file(value))
    }

    /// Writes the entries of `spool` into `directory`, and returns their hash.
    pub fn write_spool(&mut self, directory: &str, spool: &FileSpool) -> Result<TreeHash> {
        spool.stream_directory("", &mut |entry| self.write_entry(directory, entry))?;
        spool.hash_tree()
    }

    /// Writes `entry`, whose path is relative to `directory`.
    pub fn write_entry(&mut self, directory: &str, entry: TreeEntry) -> Result<()> {
        let path = PathBuf::from_iter([self.root, Path::new(directory), entry.path]);
        // The parts of an entry share one lifetime, so the body is reborrowed for that of `path`.
        let body = match entry.body {
            EntryBody::Directory => EntryBody::Directory,
            EntryBody::Link(target) => EntryBody::Link(target),
            EntryBody::File(file) => EntryBody::File(FileEntry {
                executable: file.executable,
                size: file.size,
                modified: file.modified,
                content: file.content,
            }),
        };
        (self.sink)(TreeEntry { path: &path, body })
    }
}

/// Describes `blob` as a regular file at `path`.
pub fn create_plain_file(path: String, blob: &Blob) -> StoredFile {
    StoredFile {
        path,
        blob: blob.clone(),
        mode: FileMode::Plain,
    }
}
