//! The order of the dispatch layers, and their limits.

use std::time::Duration;

use dsh_eval_transport::stack::ConcurrencyLimitLayer;
use tower::{
    BoxError, Layer, Service, ServiceBuilder, load_shed::error::Overloaded,
    timeout::error::Elapsed, util::BoxCloneSyncService,
};

use super::{observe::ObserveLayer, telemetry::TelemetryLayer};
use crate::registry::{Refusal, ToolCall, ToolOutput};

/// A service that runs tool calls.
pub type ToolService = BoxCloneSyncService<ToolCall, ToolOutput, Refusal>;

/// The limits on top-level tool calls.
///
/// A nested call bypasses the stack. It runs under its top-level call's permit and deadline, so it
/// is never shed halfway through a plugin's work.
#[derive(Clone, Copy)]
pub struct CallLimits {
    max_concurrency: usize,
    timeout: Duration,
}

impl CallLimits {
    /// The timeout is far above a script plugin's own (10 seconds to load and 60 for a call, nested
    /// calls included), so that a plugin fails with its more specific refusal.
    pub const DEFAULT: Self = Self {
        max_concurrency: 1024,
        timeout: Duration::from_mins(5),
    };
}

/// Stacks the layers around [`ToolCall::invoke_tool`].
pub fn build_service<L>(limits: CallLimits, reload_layer: L) -> ToolService
where
    L: Layer<ToolService>,
    L::Service: Service<ToolCall, Response = ToolOutput, Error = Refusal, Future: Send + 'static>,
    L::Service: Clone + Send + Sync + 'static,
{
    let to_refusal = move |error| convert_error(error, limits.timeout);

    // A call passes through the layers from top to bottom.
    let service = ServiceBuilder::new()
        // Outermost, so that shed calls are logged and counted too.
        .layer(TelemetryLayer)
        .map_err(to_refusal)
        // Directly above the limit, so that overload is refused instead of queued.
        .load_shed()
        .layer(ConcurrencyLimitLayer::new(limits.max_concurrency))
        // Between the limit and the deadline: a timeout is the tool's failure, and overload is not.
        .layer(ObserveLayer)
        // Above the deadline, so that a timeout does not interrupt a reload.
        .layer(reload_layer)
        .layer_fn(ToolService::new)
        .map_err(to_refusal)
        .timeout(limits.timeout)
        .service_fn(ToolCall::invoke_tool);
    ToolService::new(service)
}

/// Converts the boxed error of one of tower's layers.
fn convert_error(error: BoxError, timeout: Duration) -> Refusal {
    if error.is::<Overloaded>() {
        let message = "the gateway has too many calls at once: try again shortly";
        return Refusal::new("OVERLOADED", message);
    }
    if error.is::<Elapsed>() {
        let message = format!(
            "the tool call timed out after {timeout:?}, so a write may or may not have happened"
        );
        return Refusal::new("DEADLINE_EXCEEDED", message);
    }
    match error.downcast::<Refusal>() {
        Ok(refusal) => *refusal,
        Err(error) => Refusal::new("INTERNAL", error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use std::{future, sync::Arc};

    use dsh_eval_transport::observe::TraceId;
    use parking_lot::Mutex;
    use serde_json::Value;
    use tower::{ServiceExt, layer::util::Identity};

    use super::*;
    use crate::registry::{
        CallObserver, CallOutcome, Caller, Catalog, JsonObject, Tool, ToolResult,
    };

    const LIMITS: CallLimits = CallLimits {
        max_concurrency: 1,
        timeout: Duration::from_millis(200),
    };

    #[derive(Default)]
    struct MockObserver {
        outcomes: Mutex<Vec<CallOutcome>>,
    }

    impl CallObserver for MockObserver {
        fn record_outcome(&self, outcome: CallOutcome) -> anyhow::Result<()> {
            self.outcomes.lock().push(outcome);
            Ok(())
        }
    }

    struct TestStack {
        service: ToolService,
        catalog: Arc<Catalog>,
        observer: Arc<MockObserver>,
    }

    impl TestStack {
        fn new() -> Self {
            let observer = Arc::new(MockObserver::default());
            let tool_names = ["succeed", "hang", "manage", "call_succeed", "call_manage"];
            let catalog = Catalog {
                tools: tool_names.map(create_tool).into(),
                observer: Some(observer.clone()),
                ..Catalog::default()
            };
            Self {
                service: build_service(LIMITS, Identity::new()),
                catalog: Arc::new(catalog),
                observer,
            }
        }

        /// Returns the refusal's reason code, or "OK".
        async fn call_tool(&self, name: &str) -> String {
            let caller = Caller {
                session_id: None,
                trace_id: TraceId::new_random(),
            };
            let call = ToolCall::new(self.catalog.clone(), name.into(), JsonObject::new(), caller);
            match self.service.clone().oneshot(call).await {
                Ok(_) => "OK".into(),
                Err(refusal) => refusal.reason,
            }
        }
    }

    fn create_tool(name: &str) -> Arc<Tool> {
        Arc::new(Tool {
            name: name.into(),
            description: String::new(),
            input_schema: Arc::default(),
            output_schema: Arc::default(),
            read_only: true,
            manages_plugins: name == "manage",
            owner: "test".into(),
            handler: Box::new(|call| Box::pin(run_mock_tool(call))),
        })
    }

    /// `hang` never returns, `call_NAME` calls `NAME`, and any other tool succeeds.
    async fn run_mock_tool(call: ToolCall) -> ToolResult {
        if call.tool_name == "hang" {
            return future::pending().await;
        }
        if let Some(target) = call.tool_name.strip_prefix("call_") {
            let nested_call = call.create_nested_call(target.into(), JsonObject::new());
            return nested_call.invoke_tool().await;
        }
        Ok(ToolOutput {
            text: String::new(),
            value: Value::Null,
        })
    }

    #[tokio::test]
    async fn hung_call_sheds_others_until_its_deadline() {
        let stack = TestStack::new();

        let (first_reason, second_reason) =
            tokio::join!(biased; stack.call_tool("hang"), stack.call_tool("succeed"));
        assert_eq!(first_reason, "DEADLINE_EXCEEDED");
        assert_eq!(second_reason, "OVERLOADED");
        assert_eq!(stack.call_tool("succeed").await, "OK");

        let outcomes = stack.observer.outcomes.lock();
        let observed: Vec<_> = outcomes
            .iter()
            .map(|outcome| (outcome.tool_name.as_str(), outcome.succeeded))
            .collect();
        assert_eq!(observed, [("hang", false), ("succeed", true)]);
    }

    #[tokio::test]
    async fn nested_call_shares_the_permit_and_outcome_of_its_parent() {
        let stack = TestStack::new();
        assert_eq!(stack.call_tool("call_succeed").await, "OK");

        let outcomes = stack.observer.outcomes.lock();
        assert_eq!(outcomes.len(), 1);
        assert_eq!(outcomes[0].nested_calls, ["succeed"]);
    }

    #[tokio::test]
    async fn unknown_and_plugin_management_tools_are_not_observed() {
        let stack = TestStack::new();
        assert_eq!(stack.call_tool("absent").await, "TOOL_UNKNOWN");
        assert_eq!(stack.call_tool("manage").await, "OK");
        assert!(stack.observer.outcomes.lock().is_empty());
    }

    #[tokio::test]
    async fn plugin_management_tool_refuses_nested_calls() {
        let stack = TestStack::new();
        assert_eq!(stack.call_tool("call_manage").await, "PLUGIN_LIMIT");
    }
}
