//! Loading the plugins of a list of rows, and their child plugins.

use std::{collections::VecDeque, sync::Arc};

use super::{
    mounted::{FlatRow, LoadResult, LoadedRow},
    plugin::{ChildPlugin, PluginFuture, PluginLoader},
    row::Row,
    watched_files::WatchedFiles,
};

/// The result of [`load_rows`].
pub struct LoadedRows {
    /// The requested rows in order, followed by their children.
    pub rows: Vec<Arc<LoadedRow>>,
    /// The files that determine which child plugins there are.
    pub child_list_files: WatchedFiles,
}

/// A row that is waiting to be loaded.
struct QueuedRow {
    definition: FlatRow,
    /// A child plugin brings its own way of loading. Other rows use the [`PluginLoader`].
    load_child: Option<PluginFuture<'static>>,
}

/// Loads `definitions`. A row in `previous_rows` is reused if neither its definition nor its files
/// have changed.
pub async fn load_rows(
    definitions: Vec<FlatRow>,
    previous_rows: &[Arc<LoadedRow>],
    loader: &dyn PluginLoader,
) -> LoadedRows {
    let mut queue = VecDeque::new();
    for definition in definitions {
        queue.push_back(QueuedRow {
            definition,
            load_child: None,
        });
    }

    let mut rows = Vec::new();
    let mut child_list_files = WatchedFiles::default();
    while let Some(queued_row) = queue.pop_front() {
        let reusable_row = previous_rows
            .iter()
            .find(|previous_row| is_up_to_date(previous_row, &queued_row.definition));
        let row = match reusable_row {
            Some(row) => row.clone(),
            None => Arc::new(load_row(queued_row, loader).await),
        };

        if let Some(plugin) = row.plugin() {
            for child in plugin.list_children(&mut child_list_files) {
                queue.push_back(create_child_row(&row.definition, child));
            }
        }
        rows.push(row);
    }

    LoadedRows {
        rows,
        child_list_files,
    }
}

fn is_up_to_date(loaded_row: &LoadedRow, definition: &FlatRow) -> bool {
    let previous = &loaded_row.definition;
    previous.preset == definition.preset
        && previous.row.base_directory == definition.row.base_directory
        && previous.row.to_json() == definition.row.to_json()
        && !loaded_row.watched_files.has_changed()
}

async fn load_row(queued_row: QueuedRow, loader: &dyn PluginLoader) -> LoadedRow {
    let definition = queued_row.definition;
    let mut watched_files = WatchedFiles::default();

    let load_result = if definition.row.disabled {
        LoadResult::Disabled
    } else {
        let result = match queued_row.load_child {
            Some(load_child) => load_child.await,
            None => {
                loader
                    .load_plugin(&definition.row, &mut watched_files)
                    .await
            }
        };
        match result {
            Ok(plugin) => LoadResult::Loaded(plugin),
            Err(error) => LoadResult::Failed {
                error: format!("{error:#}"),
            },
        }
    };

    LoadedRow {
        definition,
        load_result,
        watched_files,
    }
}

fn create_child_row(parent: &FlatRow, child: ChildPlugin) -> QueuedRow {
    let row = Row {
        id: child.name.clone(),
        name: child.name,
        // As part of the definition, a new version makes the row load again.
        config: child.version.into(),
        ..parent.row.clone()
    };
    QueuedRow {
        definition: FlatRow {
            preset: parent.preset.clone(),
            row,
            is_child: true,
        },
        load_child: Some(child.load),
    }
}
