//! Storing file trees as blobs, and streaming them back.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::Path};

use dsh_eval_core::{
    dataset::set::TASK_FILE,
    error::Result,
    files::{
        blob::{Blob, FileMode, StoredFile},
        entry::{EntryBody, FileEntry, Sink, TreeEntry},
    },
    model::snapshot::TaskSnapshot,
};

use super::{blobs::BlobBatch, handle::Store};

/// Streams `files` with their content to `sink`.
pub fn stream_files<'a>(
    store: &Store,
    files: impl IntoIterator<Item = &'a StoredFile>,
    sink: Sink,
) -> Result<()> {
    for file in files {
        let path = Path::new(&file.path);
        match file.mode {
            FileMode::Directory => sink(TreeEntry {
                path,
                body: EntryBody::Directory,
            })?,
            FileMode::Link => {
                let target = store.read_blob(&file.blob)?;
                let body = EntryBody::Link(Path::new(OsStr::from_bytes(&target)));
                sink(TreeEntry { path, body })?;
            }
            FileMode::Plain | FileMode::Executable | FileMode::Unusable => {
                let mut content = store.open_blob(&file.blob)?;
                let body = EntryBody::File(FileEntry {
                    executable: file.mode == FileMode::Executable,
                    size: file.blob.size,
                    modified: None,
                    content: &mut content,
                });
                sink(TreeEntry { path, body })?;
            }
        }
    }
    Ok(())
}

/// Adds the content of `body` to `blob_batch`. The content of a link is its target.
pub fn store_file(path: String, body: EntryBody, blob_batch: &mut BlobBatch) -> Result<StoredFile> {
    let mode = match &body {
        EntryBody::Directory => FileMode::Directory,
        EntryBody::Link(_) => FileMode::Link,
        EntryBody::File(file) if file.executable => FileMode::Executable,
        EntryBody::File(_) => FileMode::Plain,
    };
    let blob = match body {
        EntryBody::Directory => Blob::default(),
        EntryBody::Link(target) => blob_batch.add_content(target.as_os_str().as_bytes())?,
        EntryBody::File(file) => blob_batch.add_content(file.content)?,
    };
    Ok(StoredFile { path, blob, mode })
}

/// Reads the task's `task.md`. The result is empty if it has none.
pub fn read_task_text(store: &Store, snapshot: &TaskSnapshot) -> Result<Vec<u8>> {
    let task_file = snapshot
        .visible
        .iter()
        .find(|file| file.path == TASK_FILE && file.mode != FileMode::Link);
    match task_file {
        Some(file) => store.read_blob(&file.blob),
        None => Ok(Vec::new()),
    }
}
