//! The evolve plugin and its configuration.

use std::{env, future, path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use super::{observer::CallRecorder, tools::create_tools};
use crate::{
    composition::{ChildPlugin, Plugin, Row, Services, WatchedFiles},
    evolve::{Controller, LoadoutEntry, OWNER_PREFIX, ROOT_VARIABLE},
    registry::{Contribution, PromptSection},
    rows::script::ScriptPlugin,
};

const SECTION_ORDER: i32 = 115;

/// The row's `config`.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EvolveConfig {
    /// The directory that holds `.evolve/`.
    root: Option<PathBuf>,
}

/// Exposes one root directory's evolve loop to a preset.
pub struct EvolvePlugin {
    controller: Controller,
}

impl EvolveConfig {
    /// Parses `config`, which may be null.
    pub fn from_json(config: &Value) -> Result<Self> {
        let config =
            Option::deserialize(config).context("its config takes only `root: DIRECTORY`")?;
        Ok(config.unwrap_or_default())
    }
}

impl EvolvePlugin {
    /// The root is `config.root`, else [`ROOT_VARIABLE`], else the working directory.
    pub fn from_row(row: &Row) -> Result<Self> {
        let root = match EvolveConfig::from_json(&row.config)?.root {
            Some(root) => row.base_directory.join(root),
            None => env::var_os(ROOT_VARIABLE).unwrap_or(".".into()).into(),
        };
        Ok(Self {
            controller: Controller::new(root),
        })
    }
}

impl Plugin for EvolvePlugin {
    fn is_built_in(&self) -> bool {
        true
    }

    fn tool_names(&self) -> Vec<String> {
        let tools = create_tools(&self.controller);
        tools.iter().map(|tool| tool.name.clone()).collect()
    }

    fn create_contribution(&self, _: &Services) -> Contribution {
        let guidance = PromptSection {
            name: "tool:evolve".into(),
            order: SECTION_ORDER,
            text: include_str!("guidance.md").into(),
        };
        let recorder = CallRecorder {
            controller: self.controller.clone(),
        };
        Contribution {
            tools: create_tools(&self.controller),
            sections: vec![guidance],
            commands: Vec::new(),
            observer: Some(Arc::new(recorder)),
        }
    }

    fn list_children(&self, watched_files: &mut WatchedFiles) -> Vec<ChildPlugin> {
        watched_files.watch_path(&self.controller.state_file());
        let loadout = match self.controller.get_loadout() {
            Ok(loadout) => loadout,
            // A child that fails to load shows the error in the gateway's status.
            Err(error) => {
                return vec![ChildPlugin {
                    name: OWNER_PREFIX.into(),
                    version: String::new(),
                    load: Box::pin(future::ready(Err(error))),
                }];
            }
        };

        let mut entries = loadout.evolved;
        if let Some(trial) = loadout.trial {
            entries.retain(|entry| entry.id != trial.id);
            entries.push(trial);
        }
        entries.into_iter().map(create_child).collect()
    }
}

fn create_child(entry: LoadoutEntry) -> ChildPlugin {
    let name = format!("{OWNER_PREFIX}{}", entry.id);
    let owner = Some(name.clone());
    ChildPlugin {
        name,
        version: entry.hash.clone(),
        load: Box::pin(async move { ScriptPlugin::load_source(entry.read_source()?, owner).await }),
    }
}
