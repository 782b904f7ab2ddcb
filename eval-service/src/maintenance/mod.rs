//! Operations on an entire home: backup and prune.

pub mod backup;
pub mod prune;
