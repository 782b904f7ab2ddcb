//! The gateway's policy for network requests: their roles, their classes, and the preset that a
//! token grants.

use std::{sync::Arc, time::Duration};

use axum::http::{HeaderMap, header::AUTHORIZATION};
use dsh_eval_transport::{
    guard::{self, RequestClass, RequestPolicy},
    token::Role,
};

use crate::composition::Composition;

/// The reason code for a valid token that does not grant the requested preset.
pub const PRESET_NOT_GRANTED: &str = "PRESET_NOT_GRANTED";
/// The message for [`PRESET_NOT_GRANTED`].
pub const PRESET_NOT_GRANTED_MESSAGE: &str =
    "this token does not open that preset: any but the default one names a token of its own";

/// Listings, status, metrics and reflection. The timeout ends when a watch stream has opened.
const READ_CLASS: RequestClass = RequestClass {
    name: "read",
    max_concurrency: 1024,
    timeout: Some(Duration::from_secs(30)),
};

/// Hosts' reports of their own tool calls. Each occupies a blocking thread while it is recorded.
const OUTCOME_CLASS: RequestClass = RequestClass {
    name: "outcome",
    max_concurrency: 256,
    timeout: Some(Duration::from_secs(30)),
};

/// Accepts the agent token and the presets' own tokens.
pub struct GatewayPolicy {
    pub composition: Arc<Composition>,
}

impl RequestPolicy for GatewayPolicy {
    const SERVER_NAME: &'static str = "gateway";

    fn get_required_role(&self, path: &str) -> Option<Role> {
        if is_probe_path(path) {
            return None;
        }
        Some(Role::Agent)
    }

    fn authenticate_token(&self, token: &str) -> Option<Role> {
        if self.composition.list_granted_presets(token).is_empty() {
            return None;
        }
        Some(Role::Agent)
    }

    fn classify_path(&self, path: &str) -> RequestClass {
        match path {
            // Dispatch limits tool calls, on stdio too, and refuses in a form that a model reads.
            "/tools/call" | "/toolgateway.v1.ToolGateway/CallTool" => RequestClass::UNLIMITED,
            "/tools/outcome" | "/toolgateway.v1.ToolGateway/ReportOutcome" => OUTCOME_CLASS,
            // MCP sends tool calls and their cancellations to one path.
            _ if is_mcp_path(path) || is_probe_path(path) => RequestClass::UNLIMITED,
            _ => READ_CLASS,
        }
    }
}

/// Returns `requested_preset` if the request's token grants it. Without a requested preset, returns
/// the first that the token grants.
pub fn find_granted_preset(
    composition: &Composition,
    headers: &HeaderMap,
    requested_preset: Option<&str>,
) -> Option<String> {
    let authorization = headers.get(AUTHORIZATION)?.to_str().ok()?;
    let token = guard::parse_bearer_token(authorization)?;
    composition
        .list_granted_presets(token)
        .into_iter()
        .find(|preset| requested_preset.is_none_or(|requested| requested == preset))
}

fn is_probe_path(path: &str) -> bool {
    guard::is_health_path(path) || path == "/healthz" || path == "/readyz"
}

fn is_mcp_path(path: &str) -> bool {
    path == "/mcp" || path.starts_with("/mcp/")
}
