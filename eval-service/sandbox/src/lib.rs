//! Where subjects and probes run. The service knows only the [`Sandbox`] interface.

mod command;
pub mod container;
mod interface;
mod labels;
pub mod local;
pub mod programs;
mod provider;

pub use self::{
    command::{Command, Exit, Mirror, Stream},
    interface::{Area, Sandbox, SandboxSpec, View},
    labels::{Labels, Role},
    provider::Sandboxes,
};
