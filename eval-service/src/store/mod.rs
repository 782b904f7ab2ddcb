//! The store: one SQLite database with one writer and pooled readers, and the blob files beside
//! it. All SQL lives here.
//!
//! [`Store`] opens transactions. [`Db`] is the connection inside one, and each query module adds
//! its methods to it. To store something new, extend [`mod@format`] and append a step to
//! `migrations`.

mod annotations;
mod attempts;
pub mod audit;
mod blob_references;
mod blob_storage;
pub mod blobs;
pub mod cells;
mod columns;
pub mod counts;
mod db;
pub mod experiments;
pub mod files;
pub mod format;
mod handle;
pub mod home;
pub mod library;
pub mod listing;
mod lookup;
mod migrations;
mod run_inputs;
mod runs;

#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
pub mod workspace;
mod writer;

pub use self::{db::Db, handle::Store, writer::PendingWrite};
