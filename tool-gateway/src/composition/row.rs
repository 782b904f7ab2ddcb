//! The tree of rows.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The plugin name that makes a row a group.
pub const GROUP_PLUGIN: &str = "cordis:group";
/// The plugin name that makes a row a preset.
pub const PRESET_PLUGIN: &str = "@deepseek-ai/dsh-agent-preset";

/// One node of the composition: a plugin, a group or a preset.
#[derive(Clone, Debug, Default)]
pub struct Row {
    pub id: String,
    /// The plugin's name, or the path of its script.
    pub name: String,
    pub kind: RowKind,
    /// The configuration, without the rows of a group or preset, which are in `children`.
    pub config: Value,
    pub children: Vec<Row>,
    /// Services to wait for, in addition to the plugin's own.
    pub inject: Vec<String>,
    pub disabled: bool,
    /// The token that grants a preset over the network.
    pub token: Option<TokenLocation>,
    /// The directory against which relative paths in the row are resolved.
    pub base_directory: PathBuf,
}

/// What a row's `config` holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum RowKind {
    #[default]
    Plugin,
    Group,
    Preset,
}

/// Where a preset's token is read from.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TokenLocation {
    Env(String),
    File(PathBuf),
}

impl Row {
    /// The preset's id, if the row is a preset.
    pub fn preset_id(&self) -> Option<&str> {
        if self.kind != RowKind::Preset {
            return None;
        }
        self.config["id"].as_str()
    }

    /// Returns the row as a patch would insert it.
    pub fn to_json(&self) -> Value {
        let mut entry = json!({"id": self.id, "name": self.name});
        if self.kind == RowKind::Group {
            entry["group"] = true.into();
        }
        if self.disabled {
            entry["disabled"] = true.into();
        }
        if !self.inject.is_empty() {
            entry["inject"] = json!(self.inject);
        }
        if let Some(token) = &self.token {
            entry["token"] = json!(token);
        }

        let children: Vec<Value> = self.children.iter().map(Self::to_json).collect();
        let config = match self.kind {
            RowKind::Plugin => self.config.clone(),
            RowKind::Group => children.into(),
            RowKind::Preset => json!({"id": self.preset_id(), "plugins": children}),
        };
        if !config.is_null() {
            entry["config"] = config;
        }
        entry
    }
}

impl TokenLocation {
    /// Reads the token. Returns `None` if it is unreadable or blank.
    pub fn read_token(&self) -> Option<String> {
        let content = match self {
            Self::Env(name) => std::env::var(name).ok()?,
            Self::File(path) => std::fs::read_to_string(path).ok()?,
        };
        let token = content.trim();
        if token.is_empty() {
            return None;
        }
        Some(token.to_owned())
    }
}
