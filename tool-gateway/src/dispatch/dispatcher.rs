//! The entry point of the protocol adapters.

use std::sync::Arc;

use dsh_eval_transport::stack::Permit;
use tower::ServiceExt;

use super::{
    observe::notify_observer,
    reload::ReloadLayer,
    stack::{self, CallLimits, ToolService},
};
use crate::{
    composition::Composition,
    registry::{CallOutcome, ToolCall, ToolResult},
};

/// Runs tool calls against a composition. Its clones share one concurrency limit.
#[derive(Clone)]
pub struct Dispatcher {
    composition: Arc<Composition>,
    service: ToolService,
}

/// A host's report of a call to one of its own tools.
pub struct HostOutcome {
    pub tool_name: String,
    pub is_error: bool,
    pub session_id: Option<String>,
}

impl Dispatcher {
    pub fn new(composition: Arc<Composition>) -> Self {
        let reload_layer = ReloadLayer::new(composition.clone());
        Self {
            composition,
            service: stack::build_service(CallLimits::DEFAULT, reload_layer),
        }
    }

    /// The composition whose catalogs hold the tools.
    pub fn composition(&self) -> &Arc<Composition> {
        &self.composition
    }

    /// Sends `call` through the stack. Dropping the future cancels the call.
    pub async fn call_tool(&self, call: ToolCall) -> ToolResult {
        self.service.clone().oneshot(call).await
    }

    /// Passes `outcome` to the observer of `preset`, if it has one. `permit` is held until the
    /// observer returns.
    pub async fn report_host_outcome(
        &self,
        preset: &str,
        outcome: HostOutcome,
        permit: Option<Permit>,
    ) {
        let catalog = self.composition.get_catalog(preset).await;
        let Some(observer) = catalog.observer.clone() else {
            return;
        };
        // The stack has already observed the calls to the gateway's own tools.
        if catalog.find_tool(&outcome.tool_name).is_some() {
            return;
        }

        let outcome = CallOutcome {
            tool_name: outcome.tool_name,
            owner: None,
            succeeded: !outcome.is_error,
            error_text: None,
            session_id: outcome.session_id,
            nested_calls: Vec::new(),
        };
        notify_observer(observer, outcome, permit).await;
    }
}
