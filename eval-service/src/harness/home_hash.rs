//! Hashes the configuration files of a harness's home directory, except likely secrets.

use std::{fs, io, path::Path};

use dsh_eval_core::text::compare_utf16;
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

const SECRET_DIRECTORIES: [&str; 5] = ["credentials", "oauth", "sessions", "keys", "secrets"];
/// A file whose name contains one of these is not hashed.
const SECRET_SUBSTRINGS: [&str; 7] = [
    "token",
    "key",
    "credential",
    "secret",
    "password",
    "auth",
    ".env",
];
const CONFIG_EXTENSIONS: [&str; 10] = [
    "json",
    "jsonc",
    "yml",
    "yaml",
    "toml",
    "ini",
    "cfg",
    "conf",
    "xml",
    "properties",
];
const MAX_FILE_BYTES: u64 = 1_000_000;

/// The value of a condition's `home.sha`, and the files that it covers.
pub struct HomeHash {
    pub sha: String,
    /// The relative paths that were hashed, in order.
    pub files: Vec<String>,
    /// The relative paths that were not hashed. The rule is coarse, so the operator is told.
    pub skipped: Vec<String>,
}

/// Hashes the directory `home`.
pub fn hash_home(home: &Path) -> io::Result<HomeHash> {
    // Fail if `home` is not a readable directory.
    fs::read_dir(home)?;

    let mut files = Vec::new();
    let mut skipped = Vec::new();
    let mut entries = WalkDir::new(home)
        .min_depth(1)
        .sort_by_file_name()
        .into_iter();
    while let Some(entry) = entries.next().transpose()? {
        let name = entry.file_name().to_string_lossy().to_lowercase();
        let relative_path = entry.path().strip_prefix(home).unwrap_or(entry.path());
        let relative_path = relative_path.to_string_lossy().into_owned();
        if entry.file_type().is_dir() {
            if SECRET_DIRECTORIES.contains(&name.as_str()) {
                entries.skip_current_dir();
                skipped.push(relative_path);
            }
        } else if entry.file_type().is_file()
            && is_public_config(&name)
            && entry.metadata()?.len() <= MAX_FILE_BYTES
        {
            files.push(relative_path);
        } else {
            skipped.push(relative_path);
        }
    }
    files.sort_by(|left, right| compare_utf16(left, right));

    let mut hasher = Sha256::new();
    for file in &files {
        hasher.update(file);
        hasher.update(b"\0");
        hasher.update(fs::read(home.join(file))?);
        hasher.update(b"\0");
    }
    Ok(HomeHash {
        sha: hex::encode(hasher.finalize()),
        files,
        skipped,
    })
}

fn is_public_config(name: &str) -> bool {
    let Some((_, extension)) = name.rsplit_once('.') else {
        return false;
    };
    let may_be_secret = SECRET_SUBSTRINGS
        .iter()
        .any(|substring| name.contains(substring));
    CONFIG_EXTENSIONS.contains(&extension) && !may_be_secret
}
