//! Restoring MCP sessions that this process did not create.

use std::collections::VecDeque;

use parking_lot::Mutex;
use rmcp::transport::streamable_http_server::session::{
    SessionState, SessionStore, SessionStoreError,
};
use serde_json::json;

const MAX_CLOSED_SESSIONS: usize = 1024;
/// A session id is a hyphenated UUID.
const SESSION_ID_LENGTH: usize = 36;

/// A session store that restores any well-formed id, unless its host has closed it here.
///
/// Some hosts never reinitialize when their session is lost. A session holds no state and grants
/// nothing, so one from before a restart, or from another gateway, can safely be accepted.
#[derive(Default)]
pub struct RestoringSessionStore {
    /// Newest first.
    closed_session_ids: Mutex<VecDeque<String>>,
}

impl RestoringSessionStore {
    /// Prevents `session_id` from being restored.
    pub fn mark_closed(&self, session_id: &str) {
        let mut closed_session_ids = self.closed_session_ids.lock();
        closed_session_ids.push_front(session_id.chars().take(SESSION_ID_LENGTH).collect());
        closed_session_ids.truncate(MAX_CLOSED_SESSIONS);
    }

    fn is_closed(&self, session_id: &str) -> bool {
        let closed_session_ids = self.closed_session_ids.lock();
        closed_session_ids.iter().any(|id| id == session_id)
    }
}

#[tonic::async_trait]
impl SessionStore for RestoringSessionStore {
    async fn load(&self, session_id: &str) -> Result<Option<SessionState>, SessionStoreError> {
        if !is_well_formed(session_id) || self.is_closed(session_id) {
            return Ok(None);
        }
        let initialize_params = serde_json::from_value(json!({
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": {"name": "", "version": ""},
        }))?;
        Ok(Some(SessionState::new(initialize_params)))
    }

    async fn store(&self, _: &str, _: &SessionState) -> Result<(), SessionStoreError> {
        Ok(())
    }

    /// This is also called for an idle session, which must stay restorable.
    async fn delete(&self, _: &str) -> Result<(), SessionStoreError> {
        Ok(())
    }
}

fn is_well_formed(session_id: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_hexdigit() || byte == b'-';
    session_id.len() == SESSION_ID_LENGTH && session_id.bytes().all(is_allowed)
}
