//! The mutable state of a running composition. Each change republishes the presets' catalogs.

use std::{collections::HashMap, mem, sync::Arc};

use tokio::sync::watch;

use super::{
    activation,
    loading::LoadedRows,
    mounted::{MountedRow, RowState},
    plugin::{ServiceSlot, Services},
    row::Row,
    status::{self, CompositionStatus, PresetStatus, RowStatus},
    watched_files::WatchedFiles,
};
use crate::registry::Catalog;

/// The tree of rows, the rows that are mounted from it, and the catalogs that they produce.
#[derive(Default)]
pub struct CompositionState {
    pub tree: Vec<Row>,
    /// Whether the files of `tree` have changed since `rows` were loaded.
    pub is_tree_modified: bool,
    pub rows: Vec<MountedRow>,
    /// Why the last edit of the files was rejected.
    pub reload_error: Option<String>,
    child_list_files: WatchedFiles,
    services: Services,
    /// By preset id. A channel outlives its preset, so that subscribers see the catalog become
    /// empty and later return. A slow subscriber blocks nobody.
    catalogs: HashMap<String, watch::Sender<Arc<Catalog>>>,
}

impl CompositionState {
    /// Whether the tree, a plugin's files or a list of child plugins has changed.
    pub fn needs_remount(&self) -> bool {
        self.is_tree_modified
            || self.child_list_files.has_changed()
            || self
                .rows
                .iter()
                .any(|row| row.loaded.watched_files.has_changed())
    }

    /// Replaces the mounted rows. A reused row keeps its effect, so hosts see no change in it.
    pub fn replace_rows(&mut self, loaded_rows: LoadedRows) {
        let mut previous_rows = mem::take(&mut self.rows);
        for loaded in loaded_rows.rows {
            let previous_row = previous_rows
                .iter_mut()
                .find(|row| Arc::ptr_eq(&row.loaded, &loaded));
            self.rows.push(MountedRow {
                loaded,
                // `publish_catalogs` computes the actual state.
                state: RowState::Disabled,
                effect: previous_row.and_then(|row| row.effect.take()),
            });
        }

        self.child_list_files = loaded_rows.child_list_files;
        self.is_tree_modified = false;
        self.publish_catalogs();
    }

    /// Provides or withdraws the service `name`, and reapplies the rows that inject it.
    pub fn set_service(&mut self, name: &str, slot: ServiceSlot) {
        self.services.slots.insert(name.into(), slot);
        for row in &mut self.rows {
            let injected_services = row.loaded.list_injected_services();
            if injected_services.iter().any(|service| service == name) {
                row.effect = None;
            }
        }
        self.publish_catalogs();
    }

    /// Subscribes to the catalog of `preset`. An unknown preset has an empty one.
    pub fn subscribe_to_catalog(&self, preset: &str) -> watch::Receiver<Arc<Catalog>> {
        match self.catalogs.get(preset) {
            Some(sender) => sender.subscribe(),
            None => watch::Sender::new(Arc::new(Catalog::new(preset))).subscribe(),
        }
    }

    /// Takes a snapshot of the rows and presets.
    pub fn get_status(&self, default_preset: &str) -> CompositionStatus {
        let mut presets = Vec::new();
        for row in &self.tree {
            if let Some(id) = row.preset_id()
                && let Some(sender) = self.catalogs.get(id)
            {
                presets.push(PresetStatus {
                    id: id.into(),
                    state: status::compute_preset_state(&self.rows, id),
                    is_reachable: id == default_preset || row.token.is_some(),
                    catalog: sender.borrow().clone(),
                });
            }
        }
        presets.sort_by_key(|preset| preset.id != default_preset);

        CompositionStatus {
            rows: self.rows.iter().map(RowStatus::from).collect(),
            presets,
            reload_error: self.reload_error.clone(),
        }
    }

    fn publish_catalogs(&mut self) {
        activation::reconcile_rows(&mut self.rows, &self.services);
        for id in self.tree.iter().filter_map(Row::preset_id) {
            self.catalogs.entry(id.into()).or_default();
        }

        for (id, sender) in &self.catalogs {
            let is_enabled = self
                .tree
                .iter()
                .any(|row| !row.disabled && row.preset_id() == Some(id));
            let new_catalog = if is_enabled {
                activation::build_catalog(&self.rows, id)
            } else {
                Catalog::new(id)
            };

            // The catalog is always replaced, but subscribers wake only for a new listing.
            sender.send_if_modified(|catalog| {
                let is_listing_modified = !catalog.has_same_listing(&new_catalog);
                *catalog = Arc::new(new_catalog);
                is_listing_modified
            });
        }
    }
}
