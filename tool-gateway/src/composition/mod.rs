//! The composition: rows that come from YAML patches, grouped into presets. A row is active exactly
//! while every service that it injects is provided.

mod activation;
mod live;
mod loading;
mod mounted;
mod patch;
mod plugin;
mod profile;
mod row;
mod state;
mod status;
mod watched_files;
mod yaml;

pub use self::{
    live::{Composition, PresetScope},
    mounted::RowState,
    plugin::{ChildPlugin, Plugin, PluginFuture, PluginLoader, Services},
    profile::ProfileOptions,
    row::Row,
    status::{CompositionStatus, PresetState, PresetStatus, RowStatus},
    watched_files::WatchedFiles,
};
