//! Packs the files of an import into a tar archive, on several threads.

use std::{io, path::Path, thread};

use anyhow::{Result, anyhow};
use dsh_eval_proto::v1::imported::Skipped;
use parking_lot::Mutex;
use walkdir::{DirEntry, WalkDir};

use super::source::{EXPERIMENTS_PATH, ImportSource};
use crate::archive::{self, ArchiveBuilder, PrefetchedFile};

/// A bundle has many small files, so a single thread would mostly wait for the disk.
const THREAD_COUNT: usize = 8;

/// A directory at this depth, such as one cell of a bundle, is one thread's unit of work.
const WORK_ITEM_DEPTH: usize = 2;

type WalkResult = Result<DirEntry, walkdir::Error>;

/// An archive, and the files that it lacks because they could not be read.
pub struct PackedSource {
    pub builder: ArchiveBuilder,
    pub unreadable_files: Vec<Skipped>,
}

/// Packs the files of `source`. Symbolic links within its included paths are stored as links.
pub fn pack_source(source: &ImportSource) -> Result<PackedSource> {
    let mut builder = archive::create_builder()?;
    builder.follow_symlinks(false);
    let packer = Packer {
        root: &source.root,
        builder: Mutex::new(builder),
        unreadable_files: Mutex::default(),
    };

    for included_path in source.included_paths {
        packer.append_in_parallel(included_path)?;
    }
    Ok(PackedSource {
        builder: packer.builder.into_inner(),
        unreadable_files: packer.unreadable_files.into_inner(),
    })
}

struct Packer<'a> {
    root: &'a Path,
    builder: Mutex<ArchiveBuilder>,
    unreadable_files: Mutex<Vec<Skipped>>,
}

impl Packer<'_> {
    fn append_in_parallel(&self, included_path: &str) -> Result<()> {
        let walk_root = self.root.join(included_path);
        if !walk_root.exists() {
            return Ok(());
        }

        let work_items = WalkDir::new(&walk_root)
            .max_depth(WORK_ITEM_DEPTH)
            .into_iter()
            .filter_entry(|entry| !is_experiment_export(included_path, entry));
        let work_items = Mutex::new(work_items);
        // This closure releases the lock before its caller processes the item.
        let take_work_item = || work_items.lock().next();
        let process_work_items = || -> io::Result<()> {
            while let Some(work_item) = take_work_item() {
                self.append_work_item(work_item, &walk_root)?;
            }
            Ok(())
        };

        let thread_results = thread::scope(|scope| {
            let threads = [(); THREAD_COUNT].map(|()| scope.spawn(process_work_items));
            threads.map(|thread| thread.join())
        });
        for thread_result in thread_results {
            let append_result = thread_result.map_err(|_| anyhow!("a reader thread panicked"))?;
            append_result?;
        }
        Ok(())
    }

    fn append_work_item(&self, work_item: WalkResult, walk_root: &Path) -> io::Result<()> {
        match work_item {
            Ok(entry) if entry.depth() == WORK_ITEM_DEPTH && entry.file_type().is_dir() => {
                for descendant in WalkDir::new(entry.path()) {
                    self.append_entry(descendant, walk_root)?;
                }
                Ok(())
            }
            _ => self.append_entry(work_item, walk_root),
        }
    }

    fn append_entry(&self, entry: WalkResult, walk_root: &Path) -> io::Result<()> {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                self.record_unreadable(error.path().unwrap_or(walk_root), error.io_error());
                return Ok(());
            }
        };
        let path = entry.path();

        // An included path that is itself a link to a file is followed.
        if entry.file_type().is_file() || (path == walk_root && walk_root.is_file()) {
            match PrefetchedFile::open(path) {
                Ok(file) => file.append_to(&mut self.builder.lock(), self.to_relative(path))?,
                Err(error) => self.record_unreadable(path, Some(&error)),
            }
        } else if entry.depth() > 0 && entry.file_type().is_symlink() {
            self.builder
                .lock()
                .append_path_with_name(path, self.to_relative(path))?;
        }
        Ok(())
    }

    fn record_unreadable(&self, path: &Path, error: Option<&io::Error>) {
        self.unreadable_files.lock().push(Skipped {
            path: self.to_relative(path).display().to_string(),
            reason: error.map_or_default(ToString::to_string),
        });
    }

    fn to_relative<'p>(&self, path: &'p Path) -> &'p Path {
        path.strip_prefix(self.root).unwrap_or(path)
    }
}

/// An experiment's `exports` directory only repeats what the ledger holds.
fn is_experiment_export(included_path: &str, entry: &DirEntry) -> bool {
    included_path == EXPERIMENTS_PATH && entry.depth() == 2 && entry.file_name() == "exports"
}
