//! Exchanging files with a sandbox in which a program may be running. Each step refuses links.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::OwnedFd,
    path::Path,
};

use dsh_eval_core::text;
use rustix::fs::{Mode, OFlags, mkdirat, open, openat, renameat};

use crate::command::{MAX_MIRRORED_BYTES, Mirror};

const SAFE_FLAGS: OFlags = OFlags::NOFOLLOW
    .union(OFlags::CLOEXEC)
    .union(OFlags::NONBLOCK);

/// The program may have done anything to these files, so errors are ignored.
pub fn synchronize_files(home: &Path, mirror: &dyn Mirror) {
    for file in mirror.list_files() {
        let (parent_path, name) = file.rsplit_once('/').unwrap_or(("", file));
        let Ok(directory) = open_directory(home, parent_path) else {
            continue;
        };
        if let Some(content) =
            mirror.exchange_file(file, read_file(&directory, name).ok().as_deref())
        {
            let _ = replace_file(&directory, name, &content);
        }
    }
}

/// Opens a directory below `home`, and creates the missing ones on the way.
fn open_directory(home: &Path, path: &str) -> rustix::io::Result<OwnedFd> {
    let flags = SAFE_FLAGS | OFlags::DIRECTORY;
    let mut directory = open(home, flags, Mode::empty())?;
    for name in path.split('/').filter(|name| !name.is_empty()) {
        let _ = mkdirat(&directory, name, Mode::RWXU);
        directory = openat(&directory, name, flags, Mode::empty())?;
    }
    Ok(directory)
}

fn read_file(directory: &OwnedFd, name: &str) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    File::from(openat(directory, name, SAFE_FLAGS, Mode::empty())?)
        .take(MAX_MIRRORED_BYTES)
        .read_to_end(&mut content)
        .map(|_| content)
}

fn replace_file(directory: &OwnedFd, name: &str, content: &[u8]) -> io::Result<()> {
    let temporary = text::generate_random_text(text::BASE36, 16);
    File::from(openat(
        directory,
        &temporary,
        SAFE_FLAGS | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL,
        Mode::RUSR | Mode::WUSR,
    )?)
    .write_all(content)?;
    Ok(renameat(directory, &temporary, directory, name)?)
}
