//! Middleware that gives each request a trace id, a log line and a latency sample.

use std::{
    sync::LazyLock,
    task::{Context, Poll},
    time::Instant,
};

use axum::{
    extract::{MatchedPath, Request},
    response::Response,
};
use tonic::codegen::BoxFuture;
use tower::{Layer, Service};
use tracing::Instrument;

use crate::{
    guard,
    observe::{self, CALL_LOG_TARGET, LatencyHistogram, TraceId},
};

static REQUEST_SECONDS: LazyLock<LatencyHistogram<2>> = LazyLock::new(|| {
    observe::register_latency_histogram("request_seconds", "Time until a request's answer begins")
});

/// Creates [`Telemetry`] services.
#[derive(Clone)]
pub struct TelemetryLayer;

/// Puts a [`TraceId`] into the request's extensions, and records the response's status and latency.
#[derive(Clone)]
pub struct Telemetry<S> {
    inner: S,
}

impl<S> Layer<S> for TelemetryLayer {
    type Service = Telemetry<S>;

    fn layer(&self, inner: S) -> Self::Service {
        Telemetry { inner }
    }
}

impl<S> Service<Request> for Telemetry<S>
where
    S: Service<Request, Response = Response, Future: Send + 'static>,
{
    type Response = Response;
    type Error = S::Error;
    type Future = BoxFuture<Response, S::Error>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        let start_time = Instant::now();
        let route = get_route_label(&request).to_owned();
        let trace_id = TraceId::from_headers(request.headers());
        request.extensions_mut().insert(trace_id);

        let span = tracing::info_span!("request", %trace_id);
        let response = self.inner.call(request).instrument(span);
        Box::pin(async move {
            let response = response.await?;
            let code = observe::format_status_code(&response);
            let seconds = start_time.elapsed().as_secs_f64();

            if !guard::is_health_path(&route) {
                tracing::info!(target: CALL_LOG_TARGET, %trace_id, route, code, seconds, "request");
            }
            REQUEST_SECONDS
                .get_or_create(&[("route", route), ("code", code)])
                .observe(seconds);
            Ok(response)
        })
    }
}

/// Returns a known gRPC method or a route pattern. Client-supplied text would make the label's
/// cardinality unbounded.
fn get_route_label(request: &Request) -> &str {
    let path = request.uri().path();
    if observe::find_method(path).is_some() {
        return path;
    }
    match request.extensions().get::<MatchedPath>() {
        Some(pattern) => pattern.as_str(),
        None => "other",
    }
}
