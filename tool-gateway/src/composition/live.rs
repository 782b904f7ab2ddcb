//! The running composition. It tracks its files and services, and keeps one catalog per preset.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use dsh_eval_transport::{guard::is_same_token, token::TokenSource};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    loading,
    mounted::{self, RowState},
    plugin::{PluginLoader, ServiceSlot},
    profile::ProfileOptions,
    state::CompositionState,
    status::CompositionStatus,
    watched_files::WatchedFiles,
};
use crate::registry::Catalog;

/// Some hosts list tools only once, so a first listing waits this long for the service's health.
const FIRST_HEALTH_TIMEOUT: Duration = Duration::from_millis(1500);
const FILE_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Which presets' rows are loaded.
#[derive(Clone, Copy, PartialEq)]
pub enum PresetScope {
    All,
    /// For stdio, where no other preset can be reached.
    DefaultOnly,
}

/// The rows that are mounted, and the catalog of each preset.
pub struct Composition {
    options: ProfileOptions,
    loader: Box<dyn PluginLoader>,
    /// The token that grants the default preset.
    agent_token: TokenSource,
    scope: PresetScope,
    state: Mutex<CompositionState>,
    /// The files that the tree was composed from. The lock also serializes reloads.
    tree_files: tokio::sync::Mutex<WatchedFiles>,
    /// Cancelled at the first report of the service's health, whether good or bad.
    first_health_report: CancellationToken,
}

impl Composition {
    /// Composes the rows that `options` select, and loads their plugins.
    pub async fn load_profile(
        options: ProfileOptions,
        loader: Box<dyn PluginLoader>,
        agent_token: TokenSource,
        scope: PresetScope,
    ) -> Result<Arc<Self>> {
        let mut tree_files = WatchedFiles::default();
        let mut state = CompositionState::default();
        state.tree = options.compose_rows(loader.as_ref(), &mut tree_files)?;

        let composition = Self {
            options,
            loader,
            agent_token,
            scope,
            state: state.into(),
            tree_files: tree_files.into(),
            first_health_report: CancellationToken::new(),
        };
        composition.mount_rows().await;
        Ok(Arc::new(composition))
    }

    /// Polls the composition's files and reloads the ones that change.
    pub async fn poll_files(self: Arc<Self>) -> ! {
        loop {
            tokio::time::sleep(FILE_POLL_INTERVAL).await;
            self.reload_changed_files().await;
        }
    }

    /// Applies the edits since the last reload. An invalid edit leaves the current tree in place.
    pub async fn reload_changed_files(&self) {
        let mut tree_files = self.tree_files.lock().await;
        if tree_files.has_changed() {
            *tree_files = WatchedFiles::default();
            self.recompose_tree(&mut tree_files);
        }

        let needs_remount = self.state.lock().needs_remount();
        if needs_remount {
            self.mount_rows().await;
        }
    }

    /// Provides the service `name`, or withdraws it with a reason. The rows that inject it are
    /// updated before this returns.
    pub fn set_service(&self, name: &str, slot: ServiceSlot) {
        self.state.lock().set_service(name, slot);
        self.first_health_report.cancel();
    }

    /// Waits, at most briefly after start-up, until the service's health is known.
    pub async fn wait_for_first_health_report(&self) {
        if self.first_health_report.is_cancelled() {
            return;
        }
        let first_report = self.first_health_report.cancelled();
        let _ = tokio::time::timeout(FIRST_HEALTH_TIMEOUT, first_report).await;
        self.first_health_report.cancel();
    }

    /// Subscribes to the catalog of `preset`, without waiting for the service's health.
    pub fn subscribe_to_catalog(&self, preset: &str) -> watch::Receiver<Arc<Catalog>> {
        self.state.lock().subscribe_to_catalog(preset)
    }

    /// Subscribes to the catalog of `preset`, once the service's health is known.
    pub async fn watch_catalog(&self, preset: &str) -> watch::Receiver<Arc<Catalog>> {
        self.wait_for_first_health_report().await;
        self.subscribe_to_catalog(preset)
    }

    /// Returns the catalog of `preset`, once the service's health is known.
    pub async fn get_catalog(&self, preset: &str) -> Arc<Catalog> {
        self.watch_catalog(preset).await.borrow().clone()
    }

    /// The preset that stdio and the agent token get.
    pub fn default_preset(&self) -> &str {
        &self.options.preset
    }

    /// Lists the presets that `token` grants. The agent token grants only the default preset.
    pub fn list_granted_presets(&self, token: &str) -> Vec<String> {
        if let Ok(agent_token) = self.agent_token.read_token()
            && is_same_token(token, &agent_token)
        {
            return vec![self.default_preset().to_owned()];
        }

        // The token files are read after the lock is released.
        let mut token_locations = Vec::new();
        for row in &self.state.lock().tree {
            if let (Some(id), Some(location)) = (row.preset_id(), &row.token) {
                token_locations.push((id.to_owned(), location.clone()));
            }
        }

        let mut presets = Vec::new();
        for (id, location) in token_locations {
            if let Some(preset_token) = location.read_token()
                && is_same_token(token, &preset_token)
            {
                presets.push(id);
            }
        }
        presets
    }

    /// Takes a snapshot of the rows and presets.
    pub fn get_status(&self) -> CompositionStatus {
        self.state.lock().get_status(self.default_preset())
    }

    fn recompose_tree(&self, tree_files: &mut WatchedFiles) {
        let result = self.options.compose_rows(self.loader.as_ref(), tree_files);

        let mut state = self.state.lock();
        state.is_tree_modified = true;
        match result {
            Ok(tree) => {
                state.tree = tree;
                state.reload_error = None;
            }
            Err(error) => {
                let message = format!("{error:#}");
                tracing::warn!("the edit was rejected: {}", strip_directories(&message));
                state.reload_error = Some(message);
            }
        }
    }

    /// Loads the rows of the tree that are new or have changed, and publishes the catalogs.
    async fn mount_rows(&self) {
        let mut definitions = mounted::flatten_tree(&self.state.lock().tree);
        if self.scope == PresetScope::DefaultOnly {
            definitions.retain(|definition| {
                let preset = definition.preset.as_deref();
                preset.is_none_or(|id| id == self.default_preset())
            });
        }

        let previous_rows: Vec<_> = {
            let state = self.state.lock();
            state.rows.iter().map(|row| row.loaded.clone()).collect()
        };
        let loaded_rows =
            loading::load_rows(definitions, &previous_rows, self.loader.as_ref()).await;

        let mut state = self.state.lock();
        state.replace_rows(loaded_rows);
        for row in &state.rows {
            if let RowState::Broken { detail } | RowState::Refused { detail } = &row.state {
                let detail = strip_directories(detail);
                tracing::warn!("the row {} is not mounted: {detail}", row.loaded.id());
            }
        }
    }
}

/// Reduces each absolute path in `message` to its file name, since logs hold no local path.
fn strip_directories(message: &str) -> String {
    let mut tokens = Vec::new();
    for token in message.split(' ') {
        let is_absolute_path = token.trim_start_matches('"').starts_with('/');
        match token.rsplit_once('/') {
            Some((_, file_name)) if is_absolute_path => tokens.push(file_name),
            _ => tokens.push(token),
        }
    }
    tokens.join(" ")
}
