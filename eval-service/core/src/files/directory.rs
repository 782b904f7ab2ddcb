//! Reading and writing a directory without following any link.

use std::{
    fs::{self, OpenOptions, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, symlink},
    path::{Component, Path, PathBuf},
    time::{Duration, UNIX_EPOCH},
};

use super::{
    entry::{EntryBody, FileEntry, Sink, TreeEntry},
    quota::WorkspaceQuota,
};
use crate::{
    error::{Error, Result},
    reason::Reason,
    text::quote_text,
};

/// Writes new files below a directory, and follows no link there.
pub struct DirectoryWriter {
    root: PathBuf,
    /// This path and its ancestors are known to be real directories. Entries arrive grouped by
    /// directory, so remembering one is enough.
    directory: PathBuf,
}

impl DirectoryWriter {
    pub fn new(root: PathBuf) -> Self {
        Self {
            root,
            directory: PathBuf::new(),
        }
    }

    pub fn write_entry(&mut self, entry: TreeEntry) -> Result<()> {
        if !entry
            .path
            .components()
            .all(|component| matches!(component, Component::Normal(_)))
        {
            return Err(create_path_error(entry.path));
        }
        self.create_directory(entry.path.parent().unwrap_or(Path::new("")))?;
        let target = self.root.join(entry.path);
        match entry.body {
            EntryBody::Directory => self.create_directory(entry.path)?,
            EntryBody::Link(link_target) => symlink(link_target, target)?,
            EntryBody::File(file) => {
                let mut created = OpenOptions::new()
                    .write(true)
                    .create_new(true)
                    .mode(if file.executable { 0o755 } else { 0o644 })
                    .open(target)?;
                io::copy(file.content, &mut created)?;
                if let Some(time) = file
                    .modified
                    .and_then(|seconds| UNIX_EPOCH.checked_add(Duration::from_secs(seconds)))
                {
                    created.set_modified(time)?;
                }
            }
        }
        Ok(())
    }

    fn create_directory(&mut self, path: &Path) -> Result<()> {
        if self.directory.starts_with(path) {
            return Ok(());
        }
        self.create_directory(path.parent().unwrap_or(Path::new("")))?;
        let target = self.root.join(path);
        match fs::create_dir(&target) {
            Err(error)
                if error.kind() == ErrorKind::AlreadyExists
                    && target.symlink_metadata()?.is_dir() => {}
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                return Err(create_path_error(path));
            }
            created => created?,
        }
        path.clone_into(&mut self.directory);
        Ok(())
    }
}

fn create_path_error(path: &Path) -> Error {
    Error::invalid_argument(
        Reason::PathNotAllowed,
        format!(
            "{} leads out of its directory",
            quote_text(&path.to_string_lossy())
        ),
    )
}

/// Streams out the entries at and below `path`, in name order. Sockets and pipes are omitted.
pub fn read_directory(root: &Path, path: &str, sink: Sink) -> Result<()> {
    // The subject owns these directories, and may have replaced one with a link or locked it.
    let mut ancestors: Vec<&Path> = Path::new(path).ancestors().skip(1).collect();
    while let Some(directory) = ancestors.pop() {
        let directory = root.join(directory).components().collect::<PathBuf>();
        match directory.symlink_metadata() {
            Ok(metadata) if metadata.is_dir() => grant_permissions(&directory, &metadata, 0o700)?,
            _ => return Ok(()),
        }
    }
    send_entries(root, Path::new(path), &mut WorkspaceQuota::default(), sink)
}

fn send_entries(root: &Path, path: &Path, quota: &mut WorkspaceQuota, sink: Sink) -> Result<()> {
    let is_root = path.as_os_str().is_empty();
    let absolute_path = if is_root {
        root.to_owned()
    } else {
        root.join(path)
    };
    quota.add_entry(path, 0)?;
    let metadata = match absolute_path.symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        metadata => metadata?,
    };
    if metadata.is_dir() {
        grant_permissions(&absolute_path, &metadata, 0o700)?;
        if !is_root {
            sink(TreeEntry {
                path,
                body: EntryBody::Directory,
            })?;
        }
        let mut names = fs::read_dir(absolute_path)?
            .map(|entry| Ok(entry?.file_name()))
            .collect::<io::Result<Vec<_>>>()?;
        names.sort();
        names
            .iter()
            .try_for_each(|name| send_entries(root, &path.join(name), quota, sink))
    } else if metadata.is_symlink() {
        sink(TreeEntry {
            path,
            body: EntryBody::Link(&fs::read_link(absolute_path)?),
        })
    } else if metadata.is_file() {
        quota.add_bytes(metadata.len())?;
        grant_permissions(&absolute_path, &metadata, 0o400)?;
        let (executable, modified) = (
            metadata.mode() & 0o100 != 0,
            u64::try_from(metadata.mtime()).ok(),
        );
        sink(TreeEntry {
            path,
            body: EntryBody::File(FileEntry {
                executable,
                size: metadata.len(),
                modified,
                content: &mut fs::File::open(absolute_path)?,
            }),
        })
    } else {
        Ok(())
    }
}

fn grant_permissions(path: &Path, metadata: &fs::Metadata, required_bits: u32) -> io::Result<()> {
    if metadata.mode() & required_bits == required_bits {
        Ok(())
    } else {
        fs::set_permissions(
            path,
            Permissions::from_mode(metadata.mode() | required_bits),
        )
    }
}
