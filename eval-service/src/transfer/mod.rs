//! Export and import of runs, in the layouts of the TypeScript implementation.
//!
//! `docs/reference/bundle-format.md` describes the layouts. Structured parts of their records use
//! the types of [`crate::store::format`].

mod attempt_record;
pub mod context;
pub mod export;
pub mod import;
mod json;
mod layout;
pub mod repository_plans;
mod rows;
mod run_record;
mod spool;
