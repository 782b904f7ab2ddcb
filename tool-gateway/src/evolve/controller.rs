//! The controller, and its operations on signals and status. `trial` and `retained` add the others.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use super::{
    measure::CallRecord,
    signals::{Analysis, Signal, SignalLog},
    state::Trial,
    storage::{CALLS_FILE, EVENTS_FILE, SIGNALS_FILE, STATE_FILE, Storage, WriteLock, now_millis},
};

/// The environment variable that names the default root directory.
pub const ROOT_VARIABLE: &str = "PLUGIN_EVOLVE_ROOT";

/// The evolve loop of one root directory.
#[derive(Clone)]
pub struct Controller {
    pub(super) root: PathBuf,
    pub(super) storage: Storage,
}

/// A summary of the loop's state.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub should_propose: bool,
    /// The ids of the points that are ready.
    pub ready: Vec<String>,
    pub trial: Option<Trial>,
    /// The ids of the retained plugins that are enabled.
    pub evolved: Vec<String>,
    /// The ids of the points that repeated failures have locked.
    pub stagnant: Vec<String>,
}

impl Controller {
    /// Creates a controller whose files are in `.evolve/` under `root`. The first change creates
    /// that directory.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        let root = root.into();
        Self {
            storage: Storage::new(root.join(".evolve")),
            root,
        }
    }

    /// The path of the state file, which changes whenever the loadout may have.
    pub fn state_file(&self) -> PathBuf {
        self.storage.get_path(STATE_FILE)
    }

    /// Creates `.evolve/` and its state file, if they do not exist.
    pub fn init_storage(&self) -> Result<Status> {
        self.storage.update_state(|_, _| Ok(()))?;
        self.get_status()
    }

    /// Records `signal`, and returns the resulting status.
    pub fn record_signal(&self, signal: Signal) -> Result<Status> {
        self.store_signal(&self.storage.acquire_lock()?, signal)?;
        self.get_status()
    }

    /// Records a call, and a signal with `error_text` if the call failed.
    pub fn record_call(&self, record: &CallRecord, error_text: Option<&str>) -> Result<()> {
        let lock = self.storage.acquire_lock()?;
        lock.append_line(CALLS_FILE, record)?;
        if !record.ok {
            self.store_signal(&lock, Signal::from_tool_error(&record.tool, error_text))?;
        }
        Ok(())
    }

    /// Groups the recorded signals into points.
    pub fn analyse_signals(&self) -> Result<Analysis> {
        let signal_log: SignalLog = self.storage.read_json(SIGNALS_FILE)?;
        let state = self.storage.read_state()?;
        Ok(signal_log.analyse_points(&state, now_millis()))
    }

    /// Summarizes the trial, the retained plugins and the points.
    pub fn get_status(&self) -> Result<Status> {
        let state = self.storage.read_state()?;
        let ready = self.analyse_signals()?.list_ready_ids();
        let evolved = state
            .retained_plugins
            .iter()
            .filter(|(_, plugin)| !plugin.disabled)
            .map(|(id, _)| id.clone())
            .collect();
        let stagnant = state
            .failures
            .keys()
            .filter(|point| state.is_stagnant(point))
            .cloned()
            .collect();

        Ok(Status {
            should_propose: !ready.is_empty(),
            ready,
            trial: state.trial,
            evolved,
            stagnant,
        })
    }

    /// Returns the last `count` events, oldest first.
    pub fn list_events(&self, count: usize) -> Result<Vec<Value>> {
        let mut events = self.storage.read_lines(EVENTS_FILE)?;
        Ok(events.split_off(events.len().saturating_sub(count)))
    }

    fn store_signal(&self, lock: &WriteLock, signal: Signal) -> Result<()> {
        let mut signal_log: SignalLog = self.storage.read_json(SIGNALS_FILE)?;
        signal_log.add_signal(signal, now_millis())?;
        lock.write_json(SIGNALS_FILE, &signal_log)
    }
}
