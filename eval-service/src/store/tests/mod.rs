//! Unit tests of the store, by module. Each opens a store in a temporary directory.

mod blob_references;
mod blobs;
mod cells;
mod counts;
mod format;
mod listing;
mod migrations;
mod writer;
