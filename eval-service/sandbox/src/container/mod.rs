//! Sandboxes that are containers. An engine only creates and removes them and runs commands, and
//! `shell` builds the rest on that.

mod lease;
mod manager;
mod options;
mod session;
mod shell;

pub use dsh_eval_engines::engine::ContainerInfo;

pub use self::{
    manager::Containers,
    options::{EngineKind, Options},
};
