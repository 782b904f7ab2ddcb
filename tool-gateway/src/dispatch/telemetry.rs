//! Middleware that gives each tool call a log line and a latency sample.

use std::{
    sync::LazyLock,
    task::{Context, Poll},
    time::Instant,
};

use dsh_eval_transport::observe::{self, CALL_LOG_TARGET, LatencyHistogram};
use tonic::codegen::BoxFuture;
use tower::{Layer, Service};

use crate::registry::{Refusal, ToolCall, ToolOutput};

static TOOL_CALL_SECONDS: LazyLock<LatencyHistogram<2>> = LazyLock::new(|| {
    observe::register_latency_histogram("tool_call_seconds", "Time that a tool call takes")
});

/// Creates [`Telemetry`] services.
pub struct TelemetryLayer;

/// Records each call's tool, outcome and duration.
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

impl<S> Service<ToolCall> for Telemetry<S>
where
    S: Service<ToolCall, Response = ToolOutput, Error = Refusal, Future: Send + 'static>,
{
    type Response = ToolOutput;
    type Error = Refusal;
    type Future = BoxFuture<ToolOutput, Refusal>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, call: ToolCall) -> Self::Future {
        let start_time = Instant::now();
        let trace_id = call.caller.trace_id;
        let preset = call.catalog.preset.clone();
        // A caller-supplied name would make the label's cardinality unbounded.
        let tool = match call.find_tool() {
            Some(tool) => tool.name.clone(),
            None => "other".to_owned(),
        };

        let response = self.inner.call(call);
        Box::pin(async move {
            let result = response.await;
            let seconds = start_time.elapsed().as_secs_f64();
            let outcome = match &result {
                Ok(_) => "OK",
                Err(refusal) => &refusal.reason,
            };

            tracing::info!(
                target: CALL_LOG_TARGET,
                %trace_id, preset, tool, outcome, seconds,
                "tool call"
            );
            TOOL_CALL_SECONDS
                .get_or_create(&[("tool", tool), ("outcome", outcome.into())])
                .observe(seconds);
            result
        })
    }
}
