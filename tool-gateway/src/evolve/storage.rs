//! `.evolve/` on disk. Every write holds one file lock, and files are replaced atomically.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    candidate::Candidate,
    state::{FORMAT_VERSION, State},
};

pub const STATE_FILE: &str = "state.json";
pub const SIGNALS_FILE: &str = "signals.json";
pub const EVENTS_FILE: &str = "events.jsonl";
pub const CALLS_FILE: &str = "calls.jsonl";

/// Above this size, the older half of the calls file is dropped.
const MAX_CALLS_FILE_BYTES: u64 = 2 << 20;

/// The `.evolve/` directory. Reading needs no lock.
#[derive(Clone)]
pub struct Storage {
    directory: PathBuf,
}

/// Exclusive write access to a [`Storage`], across processes.
pub struct WriteLock<'a> {
    directory: &'a Path,
    _lock_file: File,
}

/// The current time as it is stored: milliseconds since the Unix epoch.
pub fn now_millis() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

impl Storage {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory }
    }

    /// Resolves `relative_path` against the directory.
    pub fn get_path(&self, relative_path: &str) -> PathBuf {
        self.directory.join(relative_path)
    }

    /// Creates the directory if necessary, and blocks until the lock is free.
    pub fn acquire_lock(&self) -> Result<WriteLock<'_>> {
        fs::create_dir_all(&self.directory).context("write in .evolve/")?;
        let lock_file = File::create(self.get_path("lock")).context("write in .evolve/")?;
        lock_file.lock()?;
        Ok(WriteLock {
            directory: &self.directory,
            _lock_file: lock_file,
        })
    }

    /// Runs `update` under the lock. If it succeeds, saves the state and logs its new events.
    pub fn update_state<T>(
        &self,
        update: impl FnOnce(&mut State, &WriteLock) -> Result<T>,
    ) -> Result<T> {
        let lock = self.acquire_lock()?;
        let mut state = self.read_state()?;
        let output = update(&mut state, &lock)?;

        lock.write_json(STATE_FILE, &state)?;
        for event in state.new_events {
            let line = json!({"at": now_millis(), "event": event.name, "detail": event.detail});
            lock.append_line(EVENTS_FILE, &line)?;
        }
        Ok(output)
    }

    /// Reads the state file, or returns the initial state if there is none.
    pub fn read_state(&self) -> Result<State> {
        let stored_state: Value = self.read_json(STATE_FILE)?;
        if stored_state.is_null() {
            return Ok(State::default());
        }
        ensure!(
            stored_state["format"] == FORMAT_VERSION,
            ".evolve/{STATE_FILE} was written by a newer version or by another program: \
             upgrade, or choose another root"
        );
        serde_json::from_value(stored_state)
            .with_context(|| format!(".evolve/{STATE_FILE} is damaged"))
    }

    /// Reads a JSON file, or returns the default value if the file does not exist.
    pub fn read_json<T: DeserializeOwned + Default>(&self, file_name: &str) -> Result<T> {
        let Some(bytes) = self.read_bytes(file_name)? else {
            return Ok(T::default());
        };
        serde_json::from_slice(&bytes).with_context(|| format!(".evolve/{file_name} is damaged"))
    }

    /// Reads a JSON Lines file. A line that a crash has truncated is skipped.
    pub fn read_lines<T: DeserializeOwned>(&self, file_name: &str) -> Result<Vec<T>> {
        let bytes = self.read_bytes(file_name)?.unwrap_or_default();
        let lines = bytes.split(|byte| *byte == b'\n');
        Ok(lines
            .filter_map(|line| serde_json::from_slice(line).ok())
            .collect())
    }

    fn read_bytes(&self, file_name: &str) -> Result<Option<Vec<u8>>> {
        match fs::read(self.get_path(file_name)) {
            Ok(bytes) => Ok(Some(bytes)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).with_context(|| format!("read .evolve/{file_name}")),
        }
    }
}

impl WriteLock<'_> {
    /// Replaces a JSON file.
    pub fn write_json(&self, file_name: &str, value: &impl Serialize) -> Result<()> {
        let bytes = serde_json::to_vec_pretty(value)?;
        self.replace_file(&self.directory.join(file_name), &bytes)
            .with_context(|| format!("write .evolve/{file_name}"))
    }

    /// Appends to a JSON Lines file.
    pub fn append_line(&self, file_name: &str, value: &impl Serialize) -> Result<()> {
        let path = self.directory.join(file_name);
        let mut file = File::options().create(true).append(true).open(&path)?;
        file.write_all(format!("{}\n", json!(value)).as_bytes())?;

        if file_name == CALLS_FILE && file.metadata()?.len() > MAX_CALLS_FILE_BYTES {
            self.drop_older_half(&path)?;
        }
        Ok(())
    }

    /// Writes the files of `candidate` to `relative_directory`.
    ///
    /// The directory takes effect only once the state refers to it, so anything already there was
    /// left by a crash and is deleted.
    pub fn write_candidate(&self, relative_directory: &str, candidate: &Candidate) -> Result<()> {
        let directory = self.directory.join(relative_directory);
        let _ = fs::remove_dir_all(&directory);
        fs::create_dir_all(&directory)?;

        for (file_name, content) in &candidate.files {
            self.replace_file(&directory.join(file_name), content.as_bytes())?;
        }
        // The two parent directories may have new entries too.
        for parent in directory.ancestors().skip(1).take(2) {
            File::open(parent)?.sync_all()?;
        }
        Ok(())
    }

    fn drop_older_half(&self, path: &Path) -> io::Result<()> {
        let bytes = fs::read(path)?;
        let newer_half = &bytes[bytes.len() / 2..];
        let first_full_line = match newer_half.iter().position(|byte| *byte == b'\n') {
            Some(newline_index) => newline_index + 1,
            None => 0,
        };
        self.replace_file(path, &newer_half[first_full_line..])
    }

    fn replace_file(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let temporary_path = self.directory.join("next");
        let mut file = File::create(&temporary_path)?;
        file.write_all(bytes)?;
        file.sync_all()?;

        fs::rename(temporary_path, path)?;
        File::open(path.parent().unwrap_or(self.directory))?.sync_all()
    }
}
