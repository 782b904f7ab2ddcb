//! A person's approval, which is bound to what they were shown, and the start that follows it.

mod create;
mod proposal;
mod startup;

pub use self::{
    proposal::{DEFAULT_CONCURRENCY, Proposal, RunOptions},
    startup::start_run,
};
