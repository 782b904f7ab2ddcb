//! From scores to a verdict. Plain functions; `docs/concepts/statistics.md` gives the methods.

pub mod agreement;
pub mod compare;
pub mod criteria;
pub mod forecast;
pub mod gate;
pub mod interval;
pub mod sample;
pub mod scan;
pub mod scored_cell;
pub mod significance;
#[cfg(test)]
mod simulation;
pub mod spend;
pub mod summary;
pub mod validity;
