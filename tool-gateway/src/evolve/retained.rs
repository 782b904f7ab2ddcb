//! The controller's operations on retained plugins: what a host loads, and what a person can
//! change.

use std::{
    collections::BTreeMap,
    path::{self, PathBuf},
};

use anyhow::Result;
use serde::Serialize;

use super::{
    candidate::Candidate,
    controller::{Controller, Status},
    refusal::create_refusal,
    signals::get_point_kind,
    state::{Phase, RetainedPlugin, Trial},
};
use crate::script::Source;

/// The plugins that a host should load.
#[derive(Serialize)]
pub struct Loadout {
    /// The selected version of each enabled plugin.
    pub evolved: Vec<LoadoutEntry>,
    /// The trial's plugin, once it is mounted. It replaces a retained version with the same id.
    pub trial: Option<LoadoutEntry>,
}

/// One plugin of a [`Loadout`].
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LoadoutEntry {
    pub id: String,
    /// `None` for a trial.
    pub version: Option<usize>,
    pub hash: String,
    /// `None` if the files no longer match `hash`.
    pub entry_path: Option<PathBuf>,
    #[serde(skip)]
    directory: PathBuf,
}

impl LoadoutEntry {
    /// Reads the plugin's source, and refuses it if the files no longer match `hash`.
    pub fn read_source(&self) -> Result<Source> {
        let candidate = Candidate::from_verified_directory(&self.directory, &self.hash)?;
        Ok(candidate.to_source())
    }
}

/// Returns the directory of a retained version's files, relative to `.evolve/`.
pub fn get_version_directory(plugin_id: &str, version: usize) -> String {
    format!("evolved/{plugin_id}/v{version}")
}

impl Controller {
    /// Lists the plugins that a host should load.
    pub fn get_loadout(&self) -> Result<Loadout> {
        let state = self.storage.read_state()?;

        let mut evolved = Vec::new();
        for plugin in state.retained_plugins.values() {
            if let Some(trial) = plugin.get_active_version() {
                evolved.push(self.create_loadout_entry(trial, Some(plugin.current_version))?);
            }
        }

        let trial = match &state.trial {
            Some(trial) if trial.phase >= Phase::Mounted => {
                Some(self.create_loadout_entry(trial, None)?)
            }
            _ => None,
        };
        Ok(Loadout { evolved, trial })
    }

    /// Returns the retained plugins by id.
    pub fn list_plugins(&self) -> Result<BTreeMap<String, RetainedPlugin>> {
        Ok(self.storage.read_state()?.retained_plugins)
    }

    /// Removes a retained plugin from the loadout.
    pub fn disable_plugin(&self, plugin_id: &str) -> Result<RetainedPlugin> {
        self.update_plugin(plugin_id, "disabled", |plugin| {
            plugin.disabled = true;
            Ok(())
        })
    }

    /// Returns a retained plugin to the loadout.
    pub fn enable_plugin(&self, plugin_id: &str) -> Result<RetainedPlugin> {
        self.update_plugin(plugin_id, "enabled", |plugin| {
            plugin.disabled = false;
            Ok(())
        })
    }

    /// Selects `version`, or else the previous version. No version is deleted.
    pub fn revert_plugin(&self, plugin_id: &str, version: Option<usize>) -> Result<RetainedPlugin> {
        self.update_plugin(plugin_id, "reverted", |plugin| {
            let requested_version = version.unwrap_or(plugin.current_version.saturating_sub(1));
            let latest_version = plugin.versions.len();
            if !(1..=latest_version).contains(&requested_version) {
                let message = format!(
                    "{plugin_id} has versions 1 to {latest_version}, and uses {}; \
                     `disable` turns it off",
                    plugin.current_version
                );
                return Err(create_refusal("VERSION_NOT_FOUND", message));
            }

            plugin.current_version = requested_version;
            Ok(())
        })
    }

    /// Resets the failure count of one point, or of every point of a kind.
    pub fn unlock_point(&self, point_or_kind: &str) -> Result<Status> {
        self.storage.update_state(|state, _| {
            let previous_count = state.failures.len();
            state
                .failures
                .retain(|id, _| id != point_or_kind && get_point_kind(id) != point_or_kind);
            if state.failures.len() == previous_count {
                let message = format!(
                    "no trial has failed for {point_or_kind}; `status` lists what is stagnant"
                );
                return Err(create_refusal("NOT_LOCKED", message));
            }

            state.add_event("unlocked", point_or_kind.into());
            Ok(())
        })?;
        self.get_status()
    }

    fn create_loadout_entry(&self, trial: &Trial, version: Option<usize>) -> Result<LoadoutEntry> {
        let relative_directory = match version {
            Some(version) => get_version_directory(&trial.plugin_id, version),
            None => trial.candidate_directory(),
        };
        let directory = path::absolute(self.storage.get_path(&relative_directory))?;
        let entry_path = match Candidate::from_verified_directory(&directory, &trial.hash) {
            Ok(candidate) => Some(directory.join(candidate.manifest.entry)),
            Err(_) => None,
        };

        Ok(LoadoutEntry {
            id: trial.plugin_id.clone(),
            version,
            hash: trial.hash.clone(),
            entry_path,
            directory,
        })
    }

    fn update_plugin(
        &self,
        plugin_id: &str,
        event_name: &'static str,
        update: impl FnOnce(&mut RetainedPlugin) -> Result<()>,
    ) -> Result<RetainedPlugin> {
        self.storage.update_state(|state, _| {
            let Some(plugin) = state.retained_plugins.get_mut(plugin_id) else {
                let message =
                    format!("no plugin {plugin_id:?} is kept; `list` shows those that are");
                return Err(create_refusal("PLUGIN_NOT_FOUND", message));
            };
            update(plugin)?;
            let updated_plugin = plugin.clone();

            state.add_event(event_name, plugin_id.into());
            Ok(updated_plugin)
        })
    }
}
