//! The commands that start and control a run.

mod approval;
mod control;
mod start;
mod watch;

pub use self::{
    approval::format_review,
    control::{
        CloseOptions, RescoreOptions, ResumeOptions, RetryOptions, cancel_run, close_run,
        finalize_run, rescore_run, resume_run, retry_cells,
    },
    start::{StartOptions, start_run},
    watch::{has_results, watch_run},
};
