//! A file tree whose content is held in one temporary file.
//!
//! No entry is created in the file system, so the targets of its links are never followed.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    io::{self, Read, Seek, SeekFrom, Write},
    ops::{Bound, Range},
    path::{Path, PathBuf},
};

use dsh_eval_core::{
    contract::hash::Sha256Writer,
    error::{Error, Result},
    files::entry::{EntryBody, FileEntry, Sink, TreeEntry},
    limits::{MAX_IMPORTED_FILES, MAX_RECORD_BYTES},
};
use dsh_eval_document as document;
use serde_json::Value;
use tempfile::{SpooledTempFile, spooled_tempfile_in};

use crate::store::home::Home;

const MAX_IN_MEMORY_BYTES: usize = 4 << 20;

/// A file tree with random access by path.
pub struct FileSpool {
    content: RefCell<SpooledTempFile>,
    /// Paths sort by component, so the entries of a directory are one range.
    entries: BTreeMap<PathBuf, SpooledEntry>,
}

/// The hash that a bundle's manifest gives for a directory.
pub struct TreeHash {
    pub sha256: String,
    /// The number of regular files that the hash covers.
    pub file_count: usize,
}

enum SpooledEntry {
    Directory,
    Link(PathBuf),
    File { range: Range<u64>, executable: bool },
}

/// Reads one byte range of a spool's content.
struct RangeReader<'a> {
    content: &'a RefCell<SpooledTempFile>,
    remaining: Range<u64>,
}

impl FileSpool {
    pub fn new(home: &Home) -> Self {
        Self {
            content: spooled_tempfile_in(MAX_IN_MEMORY_BYTES, home.scratch_directory()).into(),
            entries: BTreeMap::new(),
        }
    }

    /// Adds `entry`, whose path is relative to `directory`.
    pub fn add_entry(&mut self, directory: &str, entry: TreeEntry) -> Result<()> {
        if self.entries.len() >= MAX_IMPORTED_FILES {
            let message = format!("it has more than the limit of {MAX_IMPORTED_FILES} files");
            return Err(Error::over_limit(message));
        }

        let spooled = match entry.body {
            EntryBody::Directory => SpooledEntry::Directory,
            EntryBody::Link(target) => SpooledEntry::Link(target.into()),
            EntryBody::File(file) => {
                let content = self.content.get_mut();
                let start = content.seek(SeekFrom::End(0))?;
                let size = io::copy(file.content, content)?;
                SpooledEntry::File {
                    range: start..start + size,
                    executable: file.executable,
                }
            }
        };
        self.entries
            .insert(Path::new(directory).join(entry.path), spooled);
        Ok(())
    }

    /// Whether there is an entry at or below `path`.
    pub fn contains_path(&self, path: impl AsRef<Path>) -> bool {
        self.iterate_subtree(path.as_ref()).next().is_some()
    }

    /// Lists the names directly inside `directory`, sorted.
    pub fn list_names(&self, directory: impl AsRef<Path>) -> Vec<String> {
        let mut names: Vec<_> = self
            .iterate_subtree(directory.as_ref())
            .filter_map(|(path, _)| path.iter().next())
            .collect();
        names.dedup();
        names
            .into_iter()
            .map(|name| name.to_string_lossy().into_owned())
            .collect()
    }

    /// Streams the entries below `directory`, with paths relative to it.
    pub fn stream_directory(&self, directory: impl AsRef<Path>, sink: Sink) -> Result<()> {
        for (path, entry) in self.iterate_subtree(directory.as_ref()) {
            if path.as_os_str().is_empty() {
                continue;
            }

            let mut reader;
            let body = match entry {
                SpooledEntry::Directory => EntryBody::Directory,
                SpooledEntry::Link(target) => EntryBody::Link(target),
                SpooledEntry::File { range, executable } => {
                    reader = self.open_range(range);
                    EntryBody::File(FileEntry {
                        executable: *executable,
                        size: range.end - range.start,
                        modified: None,
                        content: &mut reader,
                    })
                }
            };
            sink(TreeEntry { path, body })?;
        }
        Ok(())
    }

    /// Reads the file at `path`. The error completes the sentence "the file ...".
    pub fn read_file(&self, path: impl AsRef<Path>) -> Result<Vec<u8>, String> {
        let range = match self.entries.get(path.as_ref()) {
            Some(SpooledEntry::File { range, .. }) => range,
            Some(_) => return Err("is a directory or a link, not a file".into()),
            None => return Err("is missing".into()),
        };
        if range.end - range.start > MAX_RECORD_BYTES {
            let limit_gib = MAX_RECORD_BYTES >> 30;
            return Err(format!("is larger than the limit of {limit_gib} GiB"));
        }

        let mut bytes = Vec::new();
        self.open_range(range)
            .read_to_end(&mut bytes)
            .map_err(|error| error.to_string())?;
        Ok(bytes)
    }

    /// Parses the file at `path`. The error completes the sentence "the file ...".
    pub fn read_json(&self, path: impl AsRef<Path>) -> Result<Value, String> {
        let bytes = self.read_file(path)?;
        let text = document::decode_text(&bytes)?;
        serde_json::from_str(&text).map_err(|error| format!("is not JSON: {error}"))
    }

    /// Hashes the path and the content of each regular file, each followed by a zero byte.
    pub fn hash_tree(&self) -> Result<TreeHash> {
        let mut hasher = Sha256Writer::default();
        let mut file_count = 0;
        self.stream_directory("", &mut |entry| {
            if let EntryBody::File(file) = entry.body {
                hasher.write_all(entry.path.as_os_str().as_encoded_bytes())?;
                hasher.write_all(&[0])?;
                io::copy(file.content, &mut hasher)?;
                hasher.write_all(&[0])?;
                file_count += 1;
            }
            Ok(())
        })?;
        Ok(TreeHash {
            sha256: hasher.into_hex(),
            file_count,
        })
    }

    fn open_range(&self, range: &Range<u64>) -> RangeReader<'_> {
        RangeReader {
            content: &self.content,
            remaining: range.clone(),
        }
    }

    /// Iterates over the entries at or below `directory`, with paths relative to it.
    fn iterate_subtree<'a>(
        &'a self,
        directory: &'a Path,
    ) -> impl Iterator<Item = (&'a Path, &'a SpooledEntry)> {
        self.entries
            .range::<Path, _>((Bound::Included(directory), Bound::Unbounded))
            .map_while(move |(path, entry)| Some((path.strip_prefix(directory).ok()?, entry)))
    }
}

impl Read for RangeReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.remaining.is_empty() {
            return Ok(0);
        }

        let mut content = self.content.borrow_mut();
        content.seek(SeekFrom::Start(self.remaining.start))?;
        let remaining_bytes = self.remaining.end - self.remaining.start;
        let length = Read::take(&mut *content, remaining_bytes).read(buffer)?;
        self.remaining.start += length as u64;
        Ok(length)
    }
}
