//! Runs a dataset's probes and its test command on a stored answer.

mod job;
mod results;
mod runner;
mod test_command;

pub use job::{ProbeContext, ProbeJob};
pub use results::ProbeResults;
pub use runner::ProbeRunner;
