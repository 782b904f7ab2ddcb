//! References to blobs, and the entries of a file tree.

use std::borrow::Cow;

use dsh_eval_core::files::blob::{Blob, FileMode, StoredFile};
use serde::{Deserialize, Serialize};

/// One entry of a file tree. The `contents.record` column holds an array of these.
#[derive(Serialize, Deserialize)]
pub struct StoredFileEntry<'a> {
    path: Cow<'a, str>,
    pub(super) blob: StoredBlob<'a>,
    mode: FileMode,
}

impl<'a> From<&'a StoredFile> for StoredFileEntry<'a> {
    fn from(file: &'a StoredFile) -> Self {
        Self {
            path: Cow::Borrowed(&file.path),
            blob: StoredBlob::from(&file.blob),
            mode: file.mode,
        }
    }
}

impl From<StoredFileEntry<'_>> for StoredFile {
    fn from(stored: StoredFileEntry<'_>) -> Self {
        Self {
            path: stored.path.into_owned(),
            blob: stored.blob.into(),
            mode: stored.mode,
        }
    }
}

/// The stored form of [`Blob`].
#[derive(Serialize, Deserialize)]
pub struct StoredBlob<'a> {
    /// Empty if there is no content, as for a directory.
    pub(super) sha: Cow<'a, str>,
    size: u64,
}

impl<'a> From<&'a Blob> for StoredBlob<'a> {
    fn from(blob: &'a Blob) -> Self {
        Self {
            sha: Cow::Borrowed(&blob.sha),
            size: blob.size,
        }
    }
}

impl From<StoredBlob<'_>> for Blob {
    fn from(stored: StoredBlob<'_>) -> Self {
        Self {
            sha: stored.sha.into_owned(),
            size: stored.size,
        }
    }
}
