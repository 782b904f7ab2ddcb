//! The inputs of one round.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

/// One invocation of a harness, with one prompt.
pub struct Round<'a> {
    /// A stage id, `readiness` or `judge`.
    pub stage: &'a str,
    /// The id of the task.
    pub item: &'a str,
    /// The number of the repetition, or of a judge's sample.
    pub rep: u32,
    pub prompt: &'a [u8],
    pub timeout: Duration,
    /// The limit on the number of the model's replies.
    pub max_turns: u32,
    pub stop: &'a CancellationToken,
}
