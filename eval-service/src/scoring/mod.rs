//! Produces verdicts on an answer, from probes, a test command or a judge.

pub mod anonymizer;
pub mod judge;
pub mod material;
pub mod probes;
