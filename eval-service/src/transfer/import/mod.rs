//! Importing a bundle, or a state directory of the TypeScript implementation.
//!
//! An invalid file skips only the condition, experiment or run that it describes.

mod archive;
mod cell_writer;
mod experiment;
mod importer;
mod run;
mod snapshots;
mod source_cells;

pub use self::archive::import_archive;
