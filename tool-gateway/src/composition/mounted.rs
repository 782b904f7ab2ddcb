//! Plugin rows, flattened out of the tree and loaded.

use std::sync::Arc;

use super::{
    plugin::Plugin,
    row::{Row, RowKind},
    watched_files::WatchedFiles,
};
use crate::registry::Contribution;

/// A plugin row, taken out of its groups.
#[derive(Clone, Default)]
pub struct FlatRow {
    /// The id of the enclosing preset, or `None` at the root.
    pub preset: Option<String>,
    /// The row, with the `inject` and `disabled` that it inherits from its ancestors.
    pub row: Row,
    /// Whether another plugin added the row.
    pub is_child: bool,
}

/// A row and the result of loading its plugin.
pub struct LoadedRow {
    pub definition: FlatRow,
    pub load_result: LoadResult,
    /// The files that the plugin was read from.
    pub watched_files: WatchedFiles,
}

/// The result of loading a row's plugin.
pub enum LoadResult {
    Disabled,
    Failed { error: String },
    Loaded(Arc<dyn Plugin>),
}

/// A loaded row in the running composition.
pub struct MountedRow {
    pub loaded: Arc<LoadedRow>,
    pub state: RowState,
    /// What the row has registered. It is `Some` exactly while the row is active.
    pub effect: Option<Contribution>,
}

/// Whether a row is active, and if not, why.
#[derive(Clone, PartialEq)]
pub enum RowState {
    Active,
    Disabled,
    /// At least one injected service is unavailable.
    Pending {
        missing_services: Vec<String>,
        detail: String,
    },
    /// The row, or another row of its preset, cannot be loaded.
    Broken {
        detail: String,
    },
    /// One of its tool names belongs to another row.
    Refused {
        detail: String,
    },
}

/// Lists the plugin rows of `tree`: first the presets' rows, then the root's.
pub fn flatten_tree(tree: &[Row]) -> Vec<FlatRow> {
    let mut flat_rows = Vec::new();
    collect_plugin_rows(tree, &FlatRow::default(), &mut flat_rows);
    flat_rows.sort_by_key(|flat_row| flat_row.preset.is_none());
    flat_rows
}

fn collect_plugin_rows(rows: &[Row], parent: &FlatRow, flat_rows: &mut Vec<FlatRow>) {
    for row in rows {
        let preset = row.preset_id().or(parent.preset.as_deref());
        let flat_row = FlatRow {
            preset: preset.map(str::to_owned),
            row: Row {
                inject: [parent.row.inject.as_slice(), &row.inject].concat(),
                disabled: parent.row.disabled || row.disabled,
                ..row.clone()
            },
            is_child: false,
        };

        if row.kind == RowKind::Plugin {
            flat_rows.push(flat_row);
        } else {
            collect_plugin_rows(&row.children, &flat_row, flat_rows);
        }
    }
}

impl LoadedRow {
    /// The row's id.
    pub fn id(&self) -> &str {
        &self.definition.row.id
    }

    /// The id of the enclosing preset, or `None` at the root.
    pub fn preset(&self) -> Option<&str> {
        self.definition.preset.as_deref()
    }

    /// The plugin, if it was loaded.
    pub fn plugin(&self) -> Option<&dyn Plugin> {
        match &self.load_result {
            LoadResult::Loaded(plugin) => Some(plugin.as_ref()),
            LoadResult::Disabled | LoadResult::Failed { .. } => None,
        }
    }

    /// Whether the row belongs to `preset` or to the root, which every preset includes.
    pub fn is_visible_in(&self, preset: &str) -> bool {
        self.preset().is_none_or(|own_preset| own_preset == preset)
    }

    /// Lists the services that the plugin or the row injects.
    pub fn list_injected_services(&self) -> Vec<String> {
        let mut names = self.plugin().map_or_default(Plugin::injected_services);
        for name in &self.definition.row.inject {
            if !names.contains(name) {
                names.push(name.clone());
            }
        }
        names
    }

    /// Lists the tools that the row registers when it is active.
    pub fn list_tool_names(&self) -> Vec<String> {
        self.plugin().map_or_default(Plugin::tool_names)
    }

    /// Returns the error that prevents the row from ever becoming active, if there is one.
    pub fn get_mount_error(&self) -> Option<String> {
        match &self.load_result {
            LoadResult::Failed { error } => Some(error.clone()),
            LoadResult::Loaded(plugin) if self.preset().is_some() => {
                let service = plugin.provided_service()?;
                Some(format!(
                    "it provides the service {service}, which only a root row may"
                ))
            }
            LoadResult::Loaded(_) | LoadResult::Disabled => None,
        }
    }
}

impl RowState {
    /// The explanation of a state other than active or disabled.
    pub fn detail(&self) -> Option<&str> {
        match self {
            Self::Active | Self::Disabled => None,
            Self::Pending { detail, .. } | Self::Broken { detail } | Self::Refused { detail } => {
                Some(detail)
            }
        }
    }
}
