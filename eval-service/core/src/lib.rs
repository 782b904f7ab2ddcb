//! The model, documents, scores, statistics and file trees of dsh-eval.
//!
//! It depends on no RPC framework, async runtime, database or git library.

pub mod builtin;
pub mod clock;
pub mod contract;
pub mod dataset;
pub mod error;
pub mod files;
pub mod limits;
pub mod model;
pub mod reason;
pub mod report;
pub mod score;
pub mod text;
pub mod validation;
