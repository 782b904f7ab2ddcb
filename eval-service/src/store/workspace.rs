//! A workspace as it is stored: a zstd-compressed tar archive.

use std::{
    collections::{HashMap, HashSet},
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::Path,
};

use dsh_eval_core::{
    error::Result,
    files::{
        archive::{BAD_ARCHIVE, read_compressed_tar, read_path, write_compressed_tar},
        blob::{Blob, StoredFile},
        entry::{EntryBody, EntrySource, FileEntry, Sink, TreeEntry},
        scrub::Scrubber,
    },
    model::workspace::Workspace,
};
use sha2::{Digest, Sha256};

use super::{
    blob_storage::{StagedBlob, create_damage_error},
    files,
    handle::Store,
};

/// How many changed files an attempt's record lists.
const MAX_LISTED_FILES: usize = 200;

/// A workspace archive that is ready to be inserted, and its record.
pub struct CapturedWorkspace {
    pub archive: StagedBlob,
    pub workspace: Workspace,
}

/// Archives the files of `source`, and lists those that differ from `original_files`.
pub fn capture_workspace(
    store: &Store,
    original_files: &[StoredFile],
    scrubber: &Scrubber,
    source: EntrySource,
) -> Result<CapturedWorkspace> {
    let original_blobs: HashMap<&Path, &Blob> = original_files
        .iter()
        .map(|file| (Path::new(&file.path), &file.blob))
        .collect();
    let mut file_count = 0;
    let mut changed_paths = Vec::new();
    let mut unlisted_count = 0;

    let mut writer = store.blobs.create_writer();
    write_compressed_tar(&mut writer, scrubber, &mut |sink| {
        source(&mut |entry| {
            let EntryBody::File(file) = entry.body else {
                return sink(entry);
            };
            let same_size_blob = original_blobs
                .get(entry.path)
                .filter(|blob| blob.size == file.size);
            let mut reader = HashingReader {
                inner: file.content,
                hasher: same_size_blob.map(|_| Sha256::new()),
            };
            sink(TreeEntry {
                path: entry.path,
                body: EntryBody::File(FileEntry {
                    content: &mut reader,
                    ..file
                }),
            })?;
            file_count += 1;
            if reader
                .hasher
                .zip(same_size_blob)
                .is_none_or(|(hasher, blob)| hex::encode(hasher.finalize()) != blob.sha)
            {
                if changed_paths.len() < MAX_LISTED_FILES {
                    changed_paths.push(
                        read_path(scrubber.redact_reader(entry.path.as_os_str().as_bytes()))?
                            .to_string_lossy()
                            .into_owned(),
                    );
                } else {
                    unlisted_count += 1;
                }
            }
            Ok(())
        })
    })?;
    // Tool state in dot files, such as .git, is listed after the subject's files.
    changed_paths.sort_by_key(|path| path.starts_with('.'));
    let archive = writer.finish()?;
    Ok(CapturedWorkspace {
        workspace: Workspace {
            archive: archive.blob.clone(),
            file_count,
            changed_paths,
            unlisted_count,
        },
        archive,
    })
}

/// Streams the files of a stored workspace to `sink`.
pub fn restore_workspace(
    store: &Store,
    archive: &Blob,
    scrubber: &Scrubber,
    sink: Sink,
) -> Result<()> {
    read_compressed_tar(store.open_blob(archive)?, scrubber, sink).map_err(|error| {
        if error.reason() == BAD_ARCHIVE {
            create_damage_error(archive)
        } else {
            error
        }
    })
}

/// Streams `source` without the paths in `removed_paths`, and then `overlay_files`. An entry that
/// conflicts with an overlay file, such as a link at the path of its directory, is omitted.
pub fn stream_with_overlay(
    store: &Store,
    source: EntrySource,
    overlay_files: &[StoredFile],
    removed_paths: &HashSet<&Path>,
    sink: Sink,
) -> Result<()> {
    let replaced: HashSet<&Path> = overlay_files
        .iter()
        .map(|file| Path::new(&file.path))
        .collect();
    let directories: HashSet<&Path> = replaced.iter().flat_map(|path| path.ancestors()).collect();
    source(&mut |entry| {
        let is_covered = directories.contains(entry.path)
            || entry
                .path
                .ancestors()
                .any(|path| replaced.contains(path) || removed_paths.contains(path));
        if is_covered { Ok(()) } else { sink(entry) }
    })?;
    files::stream_files(store, overlay_files, sink)
}

/// Hashes the bytes that are read, if it has a hasher.
struct HashingReader<R> {
    inner: R,
    hasher: Option<Sha256>,
}

impl<R: Read> Read for HashingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        if let Some(hasher) = &mut self.hasher {
            hasher.update(&buffer[..length]);
        }
        Ok(length)
    }
}
