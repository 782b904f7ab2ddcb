//! The runner, with real programs as subjects.

mod environment;
mod outcomes;
mod scheduling;
