//! Recording the calls that dispatch observes.

use anyhow::Result;

use crate::{
    evolve::{self, CallRecord, Controller},
    registry::{CallObserver, CallOutcome},
};

const MAX_SESSION_ID_CHARS: usize = 200;

/// Stores each outcome in the evolve loop's call log.
pub struct CallRecorder {
    pub controller: Controller,
}

impl CallObserver for CallRecorder {
    fn record_outcome(&self, outcome: CallOutcome) -> Result<()> {
        // A host can report any name, but only an identifier can become part of a point.
        let is_host_tool = outcome.owner.is_none();
        if is_host_tool && evolve::validate_identifier("the tool", &outcome.tool_name).is_err() {
            return Ok(());
        }

        let session_id = outcome.session_id;
        let record = CallRecord {
            timestamp: evolve::now_millis(),
            tool: outcome.tool_name,
            owner: outcome.owner,
            ok: outcome.succeeded,
            session: session_id.map(|id| format!("{id:.MAX_SESSION_ID_CHARS$}")),
            nested_calls: outcome.nested_calls,
        };
        self.controller
            .record_call(&record, outcome.error_text.as_deref())
    }
}
