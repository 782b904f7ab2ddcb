//! The home: the state directory, which one service at a time may use.

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use dsh_eval_core::{
    error::{Error, Result},
    text,
};
use dsh_eval_transport::token::{Role, TokenSource};
use tempfile::{NamedTempFile, TempDir};

/// With less free space, a program's failure is attributed to the full disk.
const MIN_FREE_BYTES: u64 = 16 << 20;
const PRIVATE_DIRECTORY_MODE: u32 = 0o700;
const TOKEN_LENGTH: usize = 40;
const ID_LENGTH: usize = 20;

/// A locked home, and the paths inside it.
pub struct Home {
    root: PathBuf,
    /// The operating system releases the lock when the process exits, even after a crash.
    _lock_file: File,
}

impl Home {
    /// Creates the home at `root` if necessary, locks it, and empties its scratch directory.
    pub fn open(root: &Path) -> anyhow::Result<Self> {
        let mut builder = DirBuilder::new();
        builder.recursive(true).mode(PRIVATE_DIRECTORY_MODE);
        builder.create(root).context("create the home")?;
        let root = root.canonicalize()?;
        ensure!(
            root.to_str().is_some(),
            "the home's path must be valid UTF-8"
        );

        let home = Self {
            _lock_file: lock_home(&root)?,
            root,
        };
        let _ = fs::remove_dir_all(home.scratch_directory());

        // Other users may have access to the root, so each subdirectory is made private.
        for directory in [
            home.store_directory(),
            home.blob_directory(),
            home.mirror_directory(),
            home.sandbox_directory(),
            home.scratch_directory(),
            home.scoped_homes_directory(),
        ] {
            builder
                .create(&directory)
                .context("create the home's directories")?;
            // A directory that was unpacked from a backup already exists, with another mode.
            fs::set_permissions(directory, Permissions::from_mode(PRIVATE_DIRECTORY_MODE))?;
        }
        Ok(home)
    }

    /// The canonical path of the home.
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn database_path(&self) -> PathBuf {
        self.store_directory().join("eval.db")
    }

    /// Holds the files of large blobs.
    pub fn blob_directory(&self) -> PathBuf {
        self.store_directory().join("blobs")
    }

    /// Holds the git mirrors of datasets that are registered by URL.
    pub fn mirror_directory(&self) -> PathBuf {
        self.root.join("mirrors")
    }

    pub fn sandbox_directory(&self) -> PathBuf {
        self.root.join("sandboxes")
    }

    /// Holds temporary files. It is emptied at each start.
    pub fn scratch_directory(&self) -> PathBuf {
        self.root.join("scratch")
    }

    /// Creates a temporary directory inside the scratch directory.
    pub fn create_temporary_directory(&self) -> Result<TempDir> {
        Ok(TempDir::new_in(self.scratch_directory())?)
    }

    /// Holds every scoped home.
    pub fn scoped_homes_directory(&self) -> PathBuf {
        self.root.join("homes")
    }

    /// Returns the directory of the configuration and logins of `harness`, or of one scope of it.
    pub fn get_scoped_home(&self, harness: &str, scope: Option<&str>) -> PathBuf {
        match scope {
            Some(scope) => self
                .scoped_homes_directory()
                .join(format!("{harness}@{scope}")),
            None => self.scoped_homes_directory().join(harness),
        }
    }

    /// Returns the supplied token of `role`, or else the home's, which is created on first use.
    pub fn read_or_create_token(&self, role: Role) -> anyhow::Result<String> {
        let source = TokenSource::from_environment(role, &self.root);
        if let TokenSource::Home(_, path) = &source
            && !path.exists()
        {
            let token = text::generate_random_text(text::BASE36, TOKEN_LENGTH);
            write_private_file(path, &token).context("write a token")?;
        }
        source.read_token()
    }

    /// Returns the random id that labels this home's containers. It is created on first use.
    pub fn read_or_create_id(&self) -> anyhow::Result<String> {
        let path = self.root.join("id");
        if !path.exists() {
            write_private_file(&path, &text::generate_random_text(text::BASE36, ID_LENGTH))?;
        }
        Ok(fs::read_to_string(path)?.trim().into())
    }

    /// Returns the available disk space, or `None` if the file system does not report it.
    pub fn get_free_bytes(&self) -> Result<Option<u64>> {
        let statistics = rustix::fs::statvfs(&self.root).map_err(io::Error::from)?;
        if statistics.f_blocks == 0 {
            return Ok(None);
        }
        Ok(Some(
            statistics.f_bavail.saturating_mul(statistics.f_frsize),
        ))
    }

    /// Fails with `DISK_FULL` if the disk is nearly full.
    pub fn require_space(&self) -> Result<()> {
        match self.get_free_bytes()? {
            Some(free_bytes) if free_bytes < MIN_FREE_BYTES => Err(Error::disk_full()),
            _ => Ok(()),
        }
    }

    /// Lists the paths that a sandbox must hide: the supplied token files and the home.
    pub fn list_secret_paths(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for role in [Role::Agent, Role::Operator] {
            if let TokenSource::SuppliedFile(_, path) =
                TokenSource::from_environment(role, &self.root)
                && let Ok(path) = path.canonicalize()
            {
                paths.push(path);
            }
        }
        paths.push(self.root.clone());
        paths
    }

    fn store_directory(&self) -> PathBuf {
        self.root.join("store")
    }
}

/// Atomically replaces `path` with a file of mode 0600 that holds `line`.
pub fn write_private_file(path: &Path, line: &str) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    writeln!(file, "{line}")?;
    file.as_file().sync_all()?;
    file.persist(path).map_err(|failure| failure.error)?;
    Ok(())
}

fn lock_home(root: &Path) -> anyhow::Result<File> {
    let file = File::create(root.join("service.lock")).context("write in the home")?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => bail!(
            "another eval-service is already using this home: \
             stop it, or choose another home with --home"
        ),
        Err(error) => Err(error).context("lock the home"),
    }
}
