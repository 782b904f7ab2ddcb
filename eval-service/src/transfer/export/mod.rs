//! Writing a run as a bundle. It needs only the store, so it outlives the dataset's repository.

mod bundle;
mod cells;
mod dataset;
mod output;
mod source;

pub use self::bundle::export_bundle;
