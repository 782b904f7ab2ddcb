//! The service that owns experiments, runs them and projects their state.
//!
//! `ARCHITECTURE.md` gives the order of these layers. Each imports only from those below it.

mod api;
mod dataset;
mod design;
pub mod harness;
mod ledger;
mod maintenance;
mod metrics;
mod projection;
mod runner;
mod scoring;
mod server;
pub mod store;
mod transfer;

pub use self::server::{Options, serve};
