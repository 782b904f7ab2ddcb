//! Checking a plan against its dataset and its conditions.

pub mod blockers;
mod conditions;
pub mod local;
pub mod plan;
