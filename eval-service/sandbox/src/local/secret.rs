//! A directory with a random name, inside a parent that cannot be listed.
//!
//! The owner can make the parent listable again, but not without updating its change time.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use dsh_eval_core::text;

const PARENT_NAME: &str = ".out";

pub struct SecretDirectory {
    /// Relative to the directory that it was created in.
    pub path: String,
    parent: PathBuf,
    sealed_fingerprint: Fingerprint,
}

#[derive(PartialEq)]
struct Fingerprint {
    inode: u64,
    mode: u32,
    change_seconds: i64,
    change_nanos: i64,
}

impl SecretDirectory {
    pub fn new(root: &Path) -> io::Result<Self> {
        let parent = root.join(PARENT_NAME);
        let path = format!(
            "{PARENT_NAME}/{}",
            text::generate_random_text(text::BASE36, 24)
        );
        fs::create_dir(&parent)?;
        fs::create_dir(root.join(&path))?;
        fs::set_permissions(&parent, Permissions::from_mode(0o100))?;
        Ok(Self {
            path,
            sealed_fingerprint: read_fingerprint(&parent)?,
            parent,
        })
    }

    pub fn is_undisclosed(&self) -> bool {
        read_fingerprint(&self.parent).is_ok_and(|current| current == self.sealed_fingerprint)
    }
}

fn read_fingerprint(directory: &Path) -> io::Result<Fingerprint> {
    let metadata = directory.symlink_metadata()?;
    Ok(Fingerprint {
        inode: metadata.ino(),
        mode: metadata.mode(),
        change_seconds: metadata.ctime(),
        change_nanos: metadata.ctime_nsec(),
    })
}
