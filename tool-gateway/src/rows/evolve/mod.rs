//! The `plugin-evolve` row: the ten evolve tools, an observer of its preset's calls, and the
//! plugins that have evolved.

mod observer;
mod plugin;
mod tools;

pub use self::{
    plugin::{EvolveConfig, EvolvePlugin},
    tools::PLUGIN_NAME,
};
