//! All routes of the service.

use std::sync::Arc;

use axum::{
    Extension, Json, Router,
    extract::{Request, State},
    middleware,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use dsh_eval_proto::{json::to_json, v1::RunCommandResponse};
use serde_json::Value;
use tonic_health::pb::health_server::{Health, HealthServer};

use super::{
    audit, call::Call, command, grpc, handler::Handler, lab, paths, policy, service::Service,
};
use crate::metrics;

/// Returns the routes, which must be served behind the middleware stack with a
/// [`Policy`](policy::Policy).
pub fn create_router(
    service: Arc<Service>,
    operator_token: String,
    health_server: HealthServer<impl Health>,
) -> Router {
    let handler = Handler::new(service, operator_token);
    Router::new()
        .route(paths::COMMAND_PATH, post(post_command))
        .route(paths::METRICS_PATH, get(get_metrics))
        .with_state(handler.clone())
        .merge(lab::create_router(handler.clone()))
        .merge(grpc::create_router(handler.clone(), health_server))
        .layer(middleware::from_fn_with_state(handler, audit::record_call))
        .layer(middleware::map_request(attach_call_class))
}

/// A gRPC handler cannot see the request's path, so the class is passed as an extension.
async fn attach_call_class(mut request: Request) -> Request {
    let class = policy::get_call_class(request.uri().path());
    request.extensions_mut().insert(class);
    request
}

/// `Lab.RunCommand` as JSON over plain HTTP.
async fn post_command(
    State(handler): State<Handler>,
    call: Call,
    Json(request): Json<Value>,
) -> Response {
    let line = request["line"].as_str().unwrap_or_default();
    let response = match command::run_command(&handler, call, line).await {
        Ok(response) => response,
        Err(status) => RunCommandResponse {
            text: status.message().into(),
            is_error: true,
        },
    };

    let refused_marker = response.is_error.then_some(Extension(audit::Refused));
    (refused_marker, Json(to_json(&response))).into_response()
}

async fn get_metrics(State(handler): State<Handler>) -> Response {
    let service = &handler.service;
    let free_bytes = service.home.get_free_bytes().ok().flatten().unwrap_or(0);
    metrics::render_metrics(service.runner.jobs.count_claims(), free_bytes)
}
