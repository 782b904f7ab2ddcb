//! Measuring and clearing a slot's directories.
//!
//! Clearing runs while no process is in the sandbox, so nothing changes concurrently.

use std::{
    ffi::CStr,
    fs, io,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

use dsh_eval_core::{error::Result, files::quota::WorkspaceQuota, text};
use rustix::{
    fs::{
        AtFlags, CWD, Dir, FileType, Mode, OFlags, chmodat, fchmod, fstat, openat, renameat,
        statat, unlinkat,
    },
    io::Errno,
};
use walkdir::WalkDir;

/// Below this depth, removal moves a directory up instead of going down into it.
const MAX_RECURSION: usize = 32;
/// A subject controls the depth of its tree, so a walk must not hold a descriptor for each level.
const MAX_OPEN_DIRECTORIES: usize = 10;
const DIRECTORY_MODE: u32 = 0o755;

/// Counts a directory that is in use against the quota. Entries that change meanwhile are skipped.
pub fn measure_directory(root: &Path, quota: &mut WorkspaceQuota) -> Result<()> {
    for entry in WalkDir::new(root)
        .follow_root_links(false)
        .max_open(MAX_OPEN_DIRECTORIES)
        .into_iter()
        .flatten()
    {
        quota.add_entry(
            entry.path().strip_prefix(root).unwrap_or(entry.path()),
            entry.metadata().map_or(0, |metadata| metadata.len()),
        )?;
    }
    Ok(())
}

/// Removes a directory and all in it, however deep or locked.
pub fn remove_directory(directory: &Path) -> io::Result<()> {
    clear_directory(directory, &[])?;
    fs::remove_dir(directory)
}

/// Removes everything in a directory but the spared names, and restores the directory's own mode.
pub fn clear_directory(directory: &Path, spared_names: &[PathBuf]) -> io::Result<()> {
    let root = open_directory(CWD, directory)?;
    while remove_entries(root.as_fd(), root.as_fd(), spared_names, 0)? {}
    Ok(())
}

/// Returns whether it moved directories up to the root, which then needs another pass.
fn remove_entries(
    root: BorrowedFd,
    directory: BorrowedFd,
    spared_names: &[PathBuf],
    depth: usize,
) -> io::Result<bool> {
    let is_spared = |name: &CStr| {
        name == c"."
            || name == c".."
            || spared_names
                .iter()
                .any(|path| path.as_os_str().as_bytes() == name.to_bytes())
    };
    let mut moved_up = false;
    for entry in Dir::read_from(directory)?.collect::<Result<Vec<_>, _>>()? {
        let name = entry.file_name();
        if is_spared(name) {
            continue;
        }
        let kind = match entry.file_type() {
            FileType::Unknown => {
                FileType::from_raw_mode(statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode)
            }
            kind => kind,
        };
        if kind != FileType::Directory {
            unlinkat(directory, name, AtFlags::empty())?;
            continue;
        }
        let inner = open_directory(directory, name)?;
        if depth < MAX_RECURSION {
            moved_up |= remove_entries(root, inner.as_fd(), &[], depth + 1)?;
            unlinkat(directory, name, AtFlags::REMOVEDIR)?;
        } else {
            renameat(
                directory,
                name,
                root,
                text::generate_random_text(text::BASE36, 16),
            )?;
            moved_up = true;
        }
    }
    Ok(moved_up)
}

fn open_directory<P: rustix::path::Arg + Copy>(
    parent: BorrowedFd,
    name: P,
) -> io::Result<rustix::fd::OwnedFd> {
    let mode = Mode::from_raw_mode(DIRECTORY_MODE as _);
    let open = || {
        openat(
            parent,
            name,
            OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        )
    };
    let directory = match open() {
        Err(Errno::ACCESS) => {
            chmodat(parent, name, mode, AtFlags::empty()).and_then(|()| open())?
        }
        opened => opened?,
    };
    if Mode::from_raw_mode(fstat(&directory)?.st_mode) != mode {
        fchmod(&directory, mode)?;
    }
    Ok(directory)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use dsh_eval_core::{
        files::{
            directory::{DirectoryWriter, read_directory},
            entry::{EntryBody, TreeEntry},
        },
        reason::Reason,
    };

    use super::*;

    #[test]
    fn links_are_not_followed_when_writing_reading_or_clearing() {
        let (root, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(outside.path().join("secret"), "s").unwrap();
        symlink(outside.path(), root.path().join("link")).unwrap();
        let mut writer = DirectoryWriter::new(root.path().into());
        for path in ["link/planted", "../planted", "/planted"] {
            assert_eq!(
                writer
                    .write_entry(TreeEntry::new_file(path, 0, &mut io::empty()))
                    .unwrap_err()
                    .reason(),
                Reason::PathNotAllowed
            );
        }
        for (path, expected) in [("", vec![true]), ("link/secret", vec![])] {
            let mut are_links = Vec::new();
            read_directory(root.path(), path, &mut |entry| {
                are_links.push(matches!(entry.body, EntryBody::Link(_)));
                Ok(())
            })
            .unwrap();
            assert_eq!(are_links, expected);
        }
        clear_directory(root.path(), &[]).unwrap();
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 1);
    }

    #[test]
    fn tree_deeper_than_the_path_limit_is_cleared() {
        let root = tempfile::tempdir().unwrap();
        let mut directory = open_directory(CWD, root.path()).unwrap();
        for _ in 0..3000 {
            rustix::fs::mkdirat(&directory, "deep", Mode::RWXU).unwrap();
            directory = open_directory(directory.as_fd(), "deep").unwrap();
        }
        assert_eq!(
            read_directory(root.path(), "", &mut |_| Ok(()))
                .unwrap_err()
                .reason(),
            WorkspaceQuota::REASON
        );
        clear_directory(root.path(), &[]).unwrap();
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);
    }
}
