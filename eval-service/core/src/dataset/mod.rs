//! The documents of a dataset: its descriptor, manifest, rubrics and items.

pub mod descriptor;
mod keys;
mod layers;
mod load;
pub mod manifest;
pub mod pin;
pub mod rubric;
pub mod set;
pub mod tree_file;
pub mod url;
