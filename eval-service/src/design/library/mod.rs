//! The library of conditions.

mod read;
mod write;

pub use read::{Library, require_condition, resolve_stored};
pub use write::{add_conditions, create_condition, import_condition, insert_new_condition};
