//! The plain HTTP routes: probes, status, metrics, and the registry as JSON for a host's row that
//! has no gRPC library.

use std::{convert::Infallible, sync::LazyLock, time::Duration};

use axum::{
    Extension, Json, Router,
    body::Body,
    extract::{DefaultBodyLimit, FromRequestParts, State},
    http::{StatusCode, request::Parts},
    response::Response,
    routing::{get, post},
};
use dsh_eval_proto::{gateway as proto, json::to_json};
use dsh_eval_transport::{
    MAX_REQUEST_BYTES,
    observe::{self, TraceId},
    stack::Permit,
};
use prometheus_client::metrics::gauge::Gauge;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_stream::{
    StreamExt,
    wrappers::{IntervalStream, WatchStream},
};

use crate::{
    access::{self, PRESET_NOT_GRANTED_MESSAGE},
    composition::PresetState,
    dispatch::{Dispatcher, HostOutcome},
    registry::{Caller, JsonObject, ToolCall},
};

/// `/tools` sends an empty line this often, so that a row can detect an unresponsive gateway.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(2);

static READY_GAUGE: LazyLock<Gauge> = LazyLock::new(|| {
    observe::register_metric(
        "ready",
        "Whether the default preset is ready",
        Gauge::default(),
    )
});

/// Creates the routes other than gRPC and MCP.
pub fn create_router(dispatcher: Dispatcher) -> Router {
    Router::new()
        .route("/metrics", get(get_metrics))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(get_readiness))
        .route("/status", get(get_status))
        .route("/tools", get(watch_catalog))
        .route("/tools/call", post(call_tool))
        .route("/tools/outcome", post(report_outcome))
        .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
        .with_state(dispatcher)
}

/// Extracts the id of the preset that the request's token grants.
struct GrantedPreset(String);

impl FromRequestParts<Dispatcher> for GrantedPreset {
    type Rejection = (StatusCode, &'static str);

    async fn from_request_parts(
        parts: &mut Parts,
        dispatcher: &Dispatcher,
    ) -> Result<Self, Self::Rejection> {
        match access::find_granted_preset(dispatcher.composition(), &parts.headers, None) {
            Some(preset) => Ok(Self(preset)),
            None => Err((StatusCode::FORBIDDEN, PRESET_NOT_GRANTED_MESSAGE)),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CallRequest {
    name: String,
    #[serde(default)]
    arguments: JsonObject,
    session_id: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct OutcomeRequest {
    name: String,
    is_error: bool,
    session_id: Option<String>,
}

async fn get_metrics(State(dispatcher): State<Dispatcher>) -> Response {
    let is_ready = dispatcher.composition().get_status().is_ready();
    READY_GAUGE.set(is_ready.into());
    observe::render_metrics()
}

async fn get_readiness(State(dispatcher): State<Dispatcher>) -> (StatusCode, String) {
    let status = dispatcher.composition().get_status();
    let Some(default_preset) = status.presets.first() else {
        return (StatusCode::OK, "ready\n".into());
    };
    match &default_preset.state {
        PresetState::Ready => (StatusCode::OK, "ready\n".into()),
        PresetState::Pending { detail } => (StatusCode::SERVICE_UNAVAILABLE, format!("{detail}\n")),
        // This route needs no token, so it omits the error.
        PresetState::Broken { .. } => {
            let body = format!("the preset {} is broken\n", default_preset.id);
            (StatusCode::SERVICE_UNAVAILABLE, body)
        }
    }
}

async fn get_status(State(dispatcher): State<Dispatcher>) -> Json<Value> {
    let status = proto::GetStatusResponse::from(dispatcher.composition().get_status());
    Json(to_json(&status))
}

/// Streams one line with the current catalog, and another each time it changes.
async fn watch_catalog(
    State(dispatcher): State<Dispatcher>,
    GrantedPreset(preset): GrantedPreset,
) -> Body {
    let catalogs = dispatcher.composition().watch_catalog(&preset).await;
    let catalog_lines = WatchStream::new(catalogs).map(|catalog| {
        let message = proto::Catalog::from(catalog.as_ref());
        format!("{}\n", to_json(&message))
    });
    let heartbeats = IntervalStream::new(tokio::time::interval(HEARTBEAT_INTERVAL));
    let heartbeat_lines = heartbeats.map(|_| "\n".to_owned());

    let lines = catalog_lines.merge(heartbeat_lines);
    Body::from_stream(lines.map(Ok::<_, Infallible>))
}

/// A client that disconnects cancels its call.
async fn call_tool(
    State(dispatcher): State<Dispatcher>,
    GrantedPreset(preset): GrantedPreset,
    Extension(trace_id): Extension<TraceId>,
    Json(request): Json<CallRequest>,
) -> Json<Value> {
    let caller = Caller {
        session_id: request.session_id,
        trace_id,
    };
    let catalog = dispatcher.composition().get_catalog(&preset).await;
    let call = ToolCall::new(catalog, request.name, request.arguments, caller);

    Json(match dispatcher.call_tool(call).await {
        Ok(output) => json!({"text": output.text, "value": output.value, "isError": false}),
        Err(refusal) => {
            json!({"text": refusal.to_string(), "isError": true, "reason": refusal.reason})
        }
    })
}

async fn report_outcome(
    State(dispatcher): State<Dispatcher>,
    GrantedPreset(preset): GrantedPreset,
    Extension(permit): Extension<Permit>,
    Json(request): Json<OutcomeRequest>,
) -> Json<Value> {
    let outcome = HostOutcome {
        tool_name: request.name,
        is_error: request.is_error,
        session_id: request.session_id,
    };
    dispatcher
        .report_host_outcome(&preset, outcome, Some(permit))
        .await;
    Json(json!({}))
}
