//! Resolving a row's `name` to a built-in plugin or a script.

use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::Value;

use super::{
    eval::{self, EvalPlugin},
    evolve::{self, EvolveConfig, EvolvePlugin},
    provider::{self, ProviderPlugin},
    script::{self, ScriptPlugin},
};
use crate::composition::{Plugin, PluginFuture, PluginLoader, Row, WatchedFiles};

/// The gateway's [`PluginLoader`].
pub struct RowLoader;

impl PluginLoader for RowLoader {
    /// An invalid config for a built-in plugin is an error in the file, not a broken row.
    fn validate_config(&self, plugin_name: &str, config: &Value) -> Result<()> {
        if plugin_name == eval::PLUGIN_NAME {
            EvalPlugin::from_config(config)?;
        } else if plugin_name == evolve::PLUGIN_NAME {
            EvolveConfig::from_json(config)?;
        }
        Ok(())
    }

    fn load_plugin<'a>(
        &'a self,
        row: &'a Row,
        watched_files: &'a mut WatchedFiles,
    ) -> PluginFuture<'a> {
        Box::pin(load_row_plugin(row, watched_files))
    }
}

async fn load_row_plugin(row: &Row, watched_files: &mut WatchedFiles) -> Result<Arc<dyn Plugin>> {
    match row.name.as_str() {
        provider::PLUGIN_NAME => Ok(Arc::new(ProviderPlugin)),
        eval::PLUGIN_NAME => Ok(Arc::new(EvalPlugin::from_config(&row.config)?)),
        evolve::PLUGIN_NAME => Ok(Arc::new(EvolvePlugin::from_row(row)?)),
        name => {
            let Some(path) = script::resolve_script_path(row) else {
                bail!("there is no plugin {name:?}; a script's name ends in .js or .ts");
            };
            watched_files.watch_path(&path);
            let source = script::read_source(&path, row.config.clone())?;
            ScriptPlugin::load_source(source, None).await
        }
    }
}
