//! The plugins that a row can name.

mod eval;
mod evolve;
mod loader;
mod provider;
mod script;

pub use self::loader::RowLoader;
