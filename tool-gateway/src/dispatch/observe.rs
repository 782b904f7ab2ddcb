//! Middleware that reports each call's outcome to the observer in its catalog. The evolve row
//! registers such an observer.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use dsh_eval_transport::stack::Permit;
use tokio_util::either::Either;
use tonic::codegen::BoxFuture;
use tower::{Layer, Service};

use crate::registry::{
    CallObserver, CallOutcome, Refusal, SERVICE_PENDING, TOOL_UNKNOWN, ToolCall, ToolOutput,
};

/// Creates [`Observe`] services.
pub struct ObserveLayer;

/// Reports the outcome of each call to an active tool, unless the tool manages plugins.
#[derive(Clone)]
pub struct Observe<S> {
    inner: S,
}

impl<S> Layer<S> for ObserveLayer {
    type Service = Observe<S>;

    fn layer(&self, inner: S) -> Self::Service {
        Observe { inner }
    }
}

impl<S> Service<ToolCall> for Observe<S>
where
    S: Service<ToolCall, Response = ToolOutput, Error = Refusal, Future: Send + 'static>,
{
    type Response = ToolOutput;
    type Error = Refusal;
    type Future = Either<S::Future, BoxFuture<ToolOutput, Refusal>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Refusal>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, call: ToolCall) -> Self::Future {
        let Some(observer) = call.catalog.observer.clone() else {
            return Either::Left(self.inner.call(call));
        };
        let tool = match call.find_tool() {
            Some(tool) if !tool.manages_plugins => tool.clone(),
            _ => return Either::Left(self.inner.call(call)),
        };
        let session_id = call.caller.session_id.clone();
        let nested_calls = call.nested_calls.clone();
        let permit = call.permit.clone();

        let response = self.inner.call(call);
        Either::Right(Box::pin(async move {
            let result = response.await;
            if result.as_ref().is_err_and(is_tool_unavailable) {
                return result;
            }

            let outcome = CallOutcome {
                tool_name: tool.name.clone(),
                owner: Some(tool.owner.clone()),
                succeeded: result.is_ok(),
                error_text: result.as_ref().err().map(Refusal::to_string),
                session_id,
                nested_calls: nested_calls.lock().iter().cloned().collect(),
            };
            notify_observer(observer, outcome, permit).await;
            result
        }))
    }
}

/// Runs `observer` on a blocking thread, which holds `permit`. A failure is logged, and does not
/// fail the call.
pub async fn notify_observer(
    observer: Arc<dyn CallObserver>,
    outcome: CallOutcome,
    permit: Option<Permit>,
) {
    let task = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        observer.record_outcome(outcome)
    });
    if let Ok(Err(error)) = task.await {
        tracing::warn!("a call was not recorded: {error:#}");
    }
}

/// Such a refusal says nothing about how well the tool works.
fn is_tool_unavailable(refusal: &Refusal) -> bool {
    refusal.reason == TOOL_UNKNOWN || refusal.reason == SERVICE_PENDING
}
