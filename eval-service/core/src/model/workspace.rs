//! The record of a stored workspace.

use crate::files::blob::Blob;

#[derive(Clone, Debug)]
pub struct Workspace {
    pub archive: Blob,
    /// How many regular files it holds.
    pub file_count: u32,
    /// The first files that differ from the task's starting files.
    pub changed_paths: Vec<String>,
    /// How many more files differ.
    pub unlisted_count: u32,
}
