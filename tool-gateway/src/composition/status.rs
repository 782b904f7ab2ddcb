//! A snapshot of the composition's rows and presets, for operators.

use std::sync::Arc;

use super::{
    activation::breaks_preset,
    mounted::{MountedRow, RowState},
};
use crate::registry::Catalog;

/// The state of every row and preset.
pub struct CompositionStatus {
    pub rows: Vec<RowStatus>,
    /// The default preset comes first.
    pub presets: Vec<PresetStatus>,
    /// Why the last edit of the files was rejected.
    pub reload_error: Option<String>,
}

/// The state of one plugin row.
pub struct RowStatus {
    pub id: String,
    pub plugin_name: String,
    /// The id of the enclosing preset, or `None` at the root.
    pub preset: Option<String>,
    pub state: RowState,
    /// The tools that the row has registered.
    pub tool_names: Vec<String>,
}

/// The state of one preset.
pub struct PresetStatus {
    pub id: String,
    pub state: PresetState,
    /// Whether a token grants the preset over the network.
    pub is_reachable: bool,
    pub catalog: Arc<Catalog>,
}

/// Whether a preset has all its tools, and if not, why.
#[derive(PartialEq)]
pub enum PresetState {
    Ready,
    Pending { detail: String },
    Broken { detail: String },
}

impl CompositionStatus {
    /// Whether the default preset is ready.
    pub fn is_ready(&self) -> bool {
        self.presets
            .first()
            .is_some_and(|preset| preset.state == PresetState::Ready)
    }
}

impl From<&MountedRow> for RowStatus {
    fn from(row: &MountedRow) -> Self {
        let definition = &row.loaded.definition;
        let tools = row.effect.iter().flat_map(|effect| &effect.tools);
        Self {
            id: definition.row.id.clone(),
            plugin_name: definition.row.name.clone(),
            preset: definition.preset.clone(),
            state: row.state.clone(),
            tool_names: tools.map(|tool| tool.name.clone()).collect(),
        }
    }
}

/// Derives the state of `preset` from the states of its rows.
pub fn compute_preset_state(rows: &[MountedRow], preset: &str) -> PresetState {
    for row in rows {
        if breaks_preset(&row.loaded, preset) {
            let error = row.state.detail().unwrap_or_default();
            let detail = format!("row {}: {error}", row.loaded.id());
            return PresetState::Broken { detail };
        }
    }

    for row in rows {
        if row.loaded.is_visible_in(preset)
            && let RowState::Pending { detail, .. } = &row.state
        {
            let detail = detail.clone();
            return PresetState::Pending { detail };
        }
    }
    PresetState::Ready
}
