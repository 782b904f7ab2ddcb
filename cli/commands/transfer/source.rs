//! Finds what `dsh-eval import` reads at a path: a bundle, or the state directory of the
//! TypeScript implementation.

use std::{
    fs::File,
    io::BufReader,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;
use walkdir::{DirEntry, WalkDir};

/// The file that marks a directory as a bundle.
const BUNDLE_MARKER: &str = "run.json";

/// The path of the experiments within a state directory.
pub const EXPERIMENTS_PATH: &str = "eval/experiments";

/// The paths that are read from a state directory. Its logins and workspaces are never uploaded.
const STATE_PATHS: [&str; 4] = [
    "datasets/registry.json",
    "eval/conditions",
    EXPERIMENTS_PATH,
    "mission/runs",
];

/// The files to import.
pub struct ImportSource {
    pub root: PathBuf,
    /// The files and directories to read, relative to `root`. Some may not exist.
    pub included_paths: &'static [&'static str],
    /// Holds `root` if the source was a tar archive, and deletes it on drop.
    _extraction_directory: Option<TempDir>,
}

impl ImportSource {
    /// Opens a directory, or a bundle's tar archive as the lab downloads it.
    pub fn open(path: &Path) -> Result<Self> {
        if !path.is_file() {
            return Self::from_directory(path, None);
        }

        let extraction_directory = tempfile::tempdir()?;
        let bundle_directory = extract_bundle(path, extraction_directory.path())?;
        Self::from_directory(&bundle_directory, Some(extraction_directory))
    }

    fn from_directory(directory: &Path, extraction_directory: Option<TempDir>) -> Result<Self> {
        let directory = directory
            .canonicalize()
            .with_context(|| format!("read {}", directory.display()))?;
        if directory.join(BUNDLE_MARKER).exists() {
            return Ok(Self {
                root: directory,
                included_paths: &[""],
                _extraction_directory: extraction_directory,
            });
        }

        Ok(Self {
            root: find_state_directory(&directory)?,
            included_paths: &STATE_PATHS,
            _extraction_directory: extraction_directory,
        })
    }
}

/// Extracts an archive, and returns the outermost directory in it that is a bundle.
fn extract_bundle(archive_path: &Path, output_directory: &Path) -> Result<PathBuf> {
    let error_message = || {
        format!(
            "{} is neither a directory nor a tar archive of a bundle",
            archive_path.display()
        )
    };

    let mut archive = tar::Archive::new(BufReader::new(File::open(archive_path)?));
    if archive.unpack(output_directory).is_err() {
        bail!(error_message());
    }

    let marker = WalkDir::new(output_directory)
        .into_iter()
        .flatten()
        .filter(|entry| entry.file_name() == BUNDLE_MARKER)
        .min_by_key(DirEntry::depth)
        .with_context(error_message)?;
    Ok(marker.path().with_file_name(""))
}

/// Accepts a home, its state directory, or the `eval` or `mission` directory within that.
fn find_state_directory(directory: &Path) -> Result<PathBuf> {
    let mut candidates = vec![directory.join("state"), directory.to_owned()];
    if directory.ends_with("eval") || directory.ends_with("mission") {
        candidates.extend(directory.parent().map(Path::to_owned));
    }

    for candidate in candidates {
        if STATE_PATHS.iter().any(|path| candidate.join(path).exists()) {
            return Ok(candidate);
        }
    }
    bail!(
        "{} is neither a bundle, which has run.json, \
         nor a state directory, which has eval/ or mission/",
        directory.display()
    )
}
