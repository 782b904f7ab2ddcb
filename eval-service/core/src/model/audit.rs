//! The audit trail's entries.

use crate::clock::Millis;

#[derive(Clone, Debug)]
pub struct AuditEntry {
    pub at: Millis,
    /// The interface through which the operation came: `grpc`, `host` or `lab`.
    pub interface: String,
    pub operation: String,
    /// What the operation acted on, such as an experiment id.
    pub target: String,
    pub trace_id: String,
    /// `None` if the service stopped before the operation ended.
    pub outcome: Option<String>,
}
