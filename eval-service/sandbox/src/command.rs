//! A command to run in a sandbox, and the ways in which it can end.

use std::time::Instant;

use dsh_eval_core::limits::MAX_OUTPUT_BYTES;
pub use dsh_eval_core::model::stream::Stream;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

pub(crate) const MAX_MIRRORED_BYTES: u64 = 1 << 20;

/// Small files of the home area that are synchronized with the outside: before a program starts,
/// while it runs, and after it ends.
pub trait Mirror {
    fn list_files(&self) -> &[String];
    /// Receives a file's content inside the sandbox, and returns the content that should replace
    /// it.
    fn exchange_file(&self, file: &str, inside: Option<&[u8]>) -> Option<Vec<u8>>;
}

pub struct Command<'a> {
    /// The program and its arguments. No shell reads them.
    pub argv: Vec<String>,
    /// The complete environment.
    pub env: Vec<(String, String)>,
    pub cwd: String,
    pub stdin: &'a [u8],
    pub deadline: Instant,
    pub stop: &'a CancellationToken,
    pub mirror: Option<&'a dyn Mirror>,
}

impl Command<'_> {
    /// Why the command must be terminated now, if it must.
    pub(crate) fn find_interruption(&self) -> Option<Exit> {
        if self.stop.is_cancelled() {
            return Some(Exit::Stopped);
        }
        (Instant::now() >= self.deadline).then_some(Exit::TimedOut)
    }
}

pub(crate) fn check_output_limit(output_bytes: u64) -> Option<Exit> {
    (output_bytes > MAX_OUTPUT_BYTES).then(|| {
        Exit::OverCap(format!(
            "it printed more than {} MiB",
            MAX_OUTPUT_BYTES >> 20
        ))
    })
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    /// The program could not be started, and why.
    NotStarted(String),
    TimedOut,
    /// The caller's stop token fired.
    Stopped,
    /// It printed or wrote more than is allowed.
    OverCap(String),
}

impl std::fmt::Display for Exit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Exit::Code(code) => write!(formatter, "exited with code {code}"),
            Exit::Signal(signal) => write!(formatter, "was ended by signal {signal}"),
            Exit::NotStarted(reason) => write!(formatter, "could not be started: {reason}"),
            Exit::TimedOut => write!(formatter, "ran out of time"),
            Exit::Stopped => write!(formatter, "was stopped"),
            Exit::OverCap(cap) => write!(formatter, "broke a cap: {cap}"),
        }
    }
}
