//! MCP over streamable HTTP, at `/mcp` and `/mcp/<preset>`.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Path, Request, State},
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
    routing::any,
};
use dsh_eval_transport::MAX_REQUEST_BYTES;
use parking_lot::Mutex;
use rmcp::transport::{
    StreamableHttpServerConfig, StreamableHttpService,
    streamable_http_server::session::local::LocalSessionManager,
};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::{handler::McpHandler, sessions::RestoringSessionStore};
use crate::{
    access::{self, PRESET_NOT_GRANTED, PRESET_NOT_GRANTED_MESSAGE},
    dispatch::Dispatcher,
};

type McpService = StreamableHttpService<McpHandler, LocalSessionManager>;

/// Creates the MCP routes. Cancelling `shutdown` ends their sessions.
pub fn create_router(dispatcher: Dispatcher, shutdown: CancellationToken) -> Router {
    let endpoint = McpEndpoint {
        dispatcher,
        shutdown,
        services_by_preset: Mutex::default(),
        session_store: Arc::default(),
    };
    Router::new()
        .route("/mcp", any(handle_request))
        .route("/mcp/{preset}", any(handle_request))
        .with_state(Arc::new(endpoint))
}

struct McpEndpoint {
    dispatcher: Dispatcher,
    shutdown: CancellationToken,
    /// Each preset has its own service, and therefore its own sessions.
    services_by_preset: Mutex<HashMap<String, McpService>>,
    session_store: Arc<RestoringSessionStore>,
}

impl McpEndpoint {
    fn get_service(&self, preset: String) -> McpService {
        self.services_by_preset
            .lock()
            .entry(preset)
            .or_insert_with_key(|preset| self.create_service(preset.clone()))
            .clone()
    }

    fn create_service(&self, preset: String) -> McpService {
        // The middleware stack has already checked Host and Origin.
        let mut config = StreamableHttpServerConfig::default()
            .disable_allowed_hosts()
            .with_max_request_body_bytes(MAX_REQUEST_BYTES)
            .with_cancellation_token(self.shutdown.clone())
            .with_sse_retry(None);
        config.session_store = Some(self.session_store.clone());

        // Responses are never resumed, so streams need no priming event and no cache.
        let mut session_manager = LocalSessionManager::default();
        session_manager.session_config.sse_retry = None;
        session_manager.session_config.completed_cache_ttl = Duration::ZERO;

        let dispatcher = self.dispatcher.clone();
        let create_handler = move || Ok(McpHandler::new(dispatcher.clone(), preset.clone()));
        StreamableHttpService::new(create_handler, session_manager.into(), config)
    }
}

async fn handle_request(
    State(endpoint): State<Arc<McpEndpoint>>,
    preset_segment: Option<Path<String>>,
    request: Request,
) -> Response {
    let composition = endpoint.dispatcher.composition();
    let requested_preset = preset_segment.as_ref().map(|segment| segment.as_str());
    let granted_preset =
        access::find_granted_preset(composition, request.headers(), requested_preset);
    let Some(preset) = granted_preset else {
        let body = format!("{PRESET_NOT_GRANTED}: {PRESET_NOT_GRANTED_MESSAGE}\n");
        return (StatusCode::FORBIDDEN, body).into_response();
    };

    if request.method() == Method::DELETE
        && let Some(session_id) = request.headers().get("mcp-session-id")
    {
        let session_id = session_id.to_str().unwrap_or_default();
        endpoint.session_store.mark_closed(session_id);
    }

    let service = endpoint.get_service(preset);
    service.oneshot(request).await.into_response()
}
