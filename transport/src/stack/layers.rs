//! The order of the layers.

use std::sync::Arc;

use axum::Router;
use tower::ServiceBuilder;

use super::{
    admission::AdmissionLayer, authenticate::AuthenticateLayer, origin::OriginCheckLayer,
    respond::RespondLayer, telemetry::TelemetryLayer,
};
use crate::guard::RequestPolicy;

/// Wraps every route of `router`, and its fallback, in the middleware stack.
///
/// `allowed_hosts` are the host names, beyond `localhost` and IP addresses, by which clients may
/// call the server.
pub fn apply_middleware<P: RequestPolicy>(
    router: Router,
    policy: P,
    allowed_hosts: Vec<String>,
) -> Router {
    let policy = Arc::new(policy);

    // A request passes through the layers from top to bottom.
    let layers = ServiceBuilder::new()
        // Outermost, so that rejected requests are logged and counted too.
        .layer(TelemetryLayer)
        // The layers below fail with typed errors, which only this one converts to responses.
        .layer(RespondLayer::new(P::SERVER_NAME))
        // Before authentication, so that a web page learns nothing, even from an open path.
        .layer(OriginCheckLayer::new(allowed_hosts))
        // Before admission, so that a request with a bad token never holds a permit.
        .layer(AuthenticateLayer::new(policy.clone()))
        // Load shedding, the concurrency limit and the deadline of the request's class.
        .layer(AdmissionLayer::new(policy));

    router.layer(layers)
}
