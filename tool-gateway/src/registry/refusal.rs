//! The error of a tool call.

use std::fmt;

/// The reason code for a call to a tool whose row is pending.
pub const SERVICE_PENDING: &str = "SERVICE_PENDING";
/// The reason code for a call to a tool that is not in the caller's catalog.
pub const TOOL_UNKNOWN: &str = "TOOL_UNKNOWN";
/// The reason code for a plugin that exceeds one of its limits.
pub const PLUGIN_LIMIT: &str = "PLUGIN_LIMIT";

/// A failed tool call. Its `Display` form is the text that a model reads.
#[derive(Debug)]
pub struct Refusal {
    /// A stable code, such as `ARGUMENT_INVALID`.
    pub reason: String,
    pub message: String,
}

impl Refusal {
    pub fn new(reason: &str, message: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            message: message.into(),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} [{}]", self.message, self.reason)
    }
}

impl std::error::Error for Refusal {}
