//! A file tree as a stream of entries.

use std::{io::Read, path::Path};

use crate::error::Result;

/// Streams files to a sink.
pub type EntrySource<'a> = &'a mut dyn FnMut(Sink) -> Result<()>;

/// Receives files one at a time.
pub type Sink<'a> = &'a mut dyn FnMut(TreeEntry) -> Result<()>;

pub struct TreeEntry<'a> {
    /// Relative, and without `..`.
    pub path: &'a Path,
    pub body: EntryBody<'a>,
}

pub enum EntryBody<'a> {
    Directory,
    Link(&'a Path),
    File(FileEntry<'a>),
}

pub struct FileEntry<'a> {
    pub executable: bool,
    pub size: u64,
    /// Seconds since the epoch, where build tools may rely on it.
    pub modified: Option<u64>,
    pub content: &'a mut dyn Read,
}

impl<'a> TreeEntry<'a> {
    /// A plain file.
    pub fn new_file(path: &'a str, size: u64, content: &'a mut dyn Read) -> Self {
        Self {
            path: Path::new(path),
            body: EntryBody::File(FileEntry {
                executable: false,
                size,
                modified: None,
                content,
            }),
        }
    }
}
