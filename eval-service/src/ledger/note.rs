//! The notes that this service writes into the orchestrator's annotation namespace.

use dsh_eval_core::model::observed::{NoteKind, Observation};
use serde_json::Value;

/// A note's JSON payload, with its typed content so that the payload is never parsed back.
pub struct OrchestratorNote {
    pub(super) kind: NoteKind,
    pub(super) payload: Value,
    pub(super) observation: Option<Observation>,
}

impl OrchestratorNote {
    /// `fields` is a JSON object. The payload is that object with `kind` as its first member.
    pub fn new(kind: NoteKind, mut fields: Value) -> Self {
        if let Some(members) = fields.as_object_mut() {
            members.shift_insert(0, "kind".into(), <&str>::from(kind).into());
        }
        Self {
            kind,
            payload: fields,
            observation: None,
        }
    }

    /// Sets what the note adds to its attempt's totals.
    pub fn with_observation(mut self, observation: Observation) -> Self {
        self.observation = Some(observation);
        self
    }
}
