//! Detecting changes to the files that a composition was read from.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

/// A set of files and directories, each with its fingerprint at the time when it was read.
#[derive(Default)]
pub struct WatchedFiles {
    entries: Vec<WatchedPath>,
}

struct WatchedPath {
    path: PathBuf,
    /// `None` if the path did not exist.
    fingerprint: Option<Fingerprint>,
}

#[derive(PartialEq)]
struct Fingerprint {
    inode: u64,
    size: u64,
    change_time_seconds: i64,
    change_time_nanoseconds: i64,
}

impl WatchedFiles {
    /// Starts watching `path`, and returns whether it exists. Call it before reading the path, so
    /// that no edit is missed.
    pub fn watch_path(&mut self, path: &Path) -> bool {
        let fingerprint = read_fingerprint(path);
        let exists = fingerprint.is_some();
        self.entries.push(WatchedPath {
            path: path.into(),
            fingerprint,
        });
        exists
    }

    /// Starts watching `file`, and reads it.
    pub fn read_file(&mut self, file: &Path) -> Result<Vec<u8>> {
        self.watch_path(file);
        fs::read(file).with_context(|| format!("read {}", file.display()))
    }

    /// Whether any watched path has been created, changed or removed.
    pub fn has_changed(&self) -> bool {
        self.entries
            .iter()
            .any(|entry| read_fingerprint(&entry.path) != entry.fingerprint)
    }
}

fn read_fingerprint(path: &Path) -> Option<Fingerprint> {
    let metadata = fs::metadata(path).ok()?;
    Some(Fingerprint {
        inode: metadata.ino(),
        size: metadata.len(),
        change_time_seconds: metadata.ctime(),
        change_time_nanoseconds: metadata.ctime_nsec(),
    })
}
