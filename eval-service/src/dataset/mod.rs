//! Datasets: git repositories that are read at a commit, and never written.

pub mod catalog;
mod listing;
pub mod registration;
pub mod repository;
pub mod snapshot_builder;
pub mod starting_files;
