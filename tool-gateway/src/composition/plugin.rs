//! The interfaces that plugins implement. The composition knows no concrete plugin.

use std::{any::Any, collections::HashMap, pin::Pin, sync::Arc};

use anyhow::Result;
use serde_json::Value;

use super::{row::Row, watched_files::WatchedFiles};
use crate::registry::Contribution;

/// Loads a plugin when it is awaited.
pub type PluginFuture<'a> = Pin<Box<dyn Future<Output = Result<Arc<dyn Plugin>>> + Send + 'a>>;

/// A provided service, or the reason why it is unavailable.
pub type ServiceSlot = Result<Arc<dyn Any + Send + Sync>, String>;

/// Resolves the plugin names in rows.
pub trait PluginLoader: Send + Sync {
    /// Checks `config` while a patch is read, so that an error can name the file and line.
    fn validate_config(&self, plugin_name: &str, config: &Value) -> Result<()>;

    /// Loads the plugin of `row`, and adds the files that it is read from to `watched_files`.
    fn load_plugin<'a>(
        &'a self,
        row: &'a Row,
        watched_files: &'a mut WatchedFiles,
    ) -> PluginFuture<'a>;
}

/// A loaded plugin.
pub trait Plugin: Send + Sync {
    /// Whether the plugin is part of the gateway. Its tool names take precedence over a script's.
    fn is_built_in(&self) -> bool;

    /// The services that must be provided before the plugin is applied.
    fn injected_services(&self) -> Vec<String> {
        Vec::new()
    }

    /// The service that the plugin provides.
    fn provided_service(&self) -> Option<&str> {
        None
    }

    /// The names of the tools that the plugin registers when it is active.
    fn tool_names(&self) -> Vec<String>;

    /// Returns what the plugin registers. It is called each time the row becomes active.
    fn create_contribution(&self, services: &Services) -> Contribution;

    /// Lists the plugins that this one adds to its preset, and adds the files that determine the
    /// list to `watched_files`.
    fn list_children(&self, _watched_files: &mut WatchedFiles) -> Vec<ChildPlugin> {
        Vec::new()
    }
}

/// A plugin that another plugin adds, and that no patch names. It has the lowest precedence, and
/// its failure does not break its preset.
pub struct ChildPlugin {
    pub name: String,
    pub version: String,
    /// It is not awaited if this version is already mounted.
    pub load: PluginFuture<'static>,
}

/// The services that rows can inject, by name.
#[derive(Default)]
pub struct Services {
    pub(super) slots: HashMap<String, ServiceSlot>,
}

impl Services {
    /// Returns the service `name`, if it is provided and has the type `T`.
    pub fn get_service<T: Any + Send + Sync>(&self, name: &str) -> Option<Arc<T>> {
        let service = self.slots.get(name)?.as_ref().ok()?;
        service.clone().downcast().ok()
    }
}
