//! A condition with its harness, frozen at approval.

use serde_json::Value;

use super::harness::HarnessDefinition;
use crate::contract::condition::Condition;

/// A condition with its harness, as a run freezes them.
#[derive(Clone, Debug)]
pub struct Subject {
    pub id: String,
    pub sha: String,
    /// The declaration as it was hashed.
    pub document: Value,
    pub condition: Condition,
    pub harness: HarnessDefinition,
    /// The hash of the files that the harness's command names, at approval.
    pub program_hash: String,
}
