//! Sandboxes on the service's own machine.
//!
//! Each slot is a directory and a long-lived supervisor process, which is confined once and then
//! starts programs for one sandbox after another. The service itself never forks for a cell.

mod executor;
mod files;
mod mirror;
mod pipes;
mod platform;
mod pool;
mod protocol;
mod secret;
mod slot;
pub mod supervisor;

pub use self::{executor::LocalExecutor, platform::protect_process_memory};
