//! The four `dataseek.*` documents: their shapes, hashes and diagnostics.

pub mod condition;
pub mod diagnostic;
pub mod diff;
pub mod hash;
pub mod ids;
pub mod json;
pub mod lock;
pub mod plan;
pub mod readiness;
pub mod resolved;
pub mod schema;
pub mod secrets;
pub mod valid_plan;
pub mod verdict;
