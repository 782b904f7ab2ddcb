//! The MCP methods, independent of the transport.

use std::sync::Arc;

use axum::http::request::Parts;
use dsh_eval_transport::observe::{TRACE_HEADER, TraceId};
use parking_lot::Mutex;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        self, CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock,
        DiscoverResult, Implementation, InitializeRequestParams, InitializeResult, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig, SubscriptionFilter,
        ToolAnnotations,
    },
    service::{NotificationContext, RequestContext, SubscriptionContext},
    transport::streamable_http_server::SessionRestoreMarker,
};
use serde_json::{Value, json};
use tokio::{sync::watch, task::JoinSet};

use crate::{
    composition::Composition,
    dispatch::Dispatcher,
    registry::{Caller, Catalog, TOOL_UNKNOWN, Tool, ToolCall},
};

/// The key of a call's `_meta` under which a host may give the id of its conversation.
const SESSION_ID_KEY: &str = "dsh/sessionId";

/// Serves one host's session, or one request of the stateless protocol.
pub struct McpHandler {
    dispatcher: Dispatcher,
    preset: String,
    /// Subscribed at `initialize`, so that no change is missed before the host can be notified.
    catalog_changes: Mutex<Option<watch::Receiver<Arc<Catalog>>>>,
    /// The task that notifies the host of changes. It is aborted when the session ends.
    notifier: Mutex<JoinSet<()>>,
}

impl McpHandler {
    pub fn new(dispatcher: Dispatcher, preset: String) -> Self {
        Self {
            dispatcher,
            preset,
            catalog_changes: Mutex::default(),
            notifier: Mutex::default(),
        }
    }

    fn composition(&self) -> &Composition {
        self.dispatcher.composition()
    }

    /// Joins the catalog's prompt sections and notices.
    fn build_instructions(&self) -> Option<String> {
        let subscription = self.composition().subscribe_to_catalog(&self.preset);
        let catalog = subscription.borrow().clone();

        let sections = catalog.sections.iter().map(|section| section.text.as_str());
        let notices = catalog.notices.iter().map(String::as_str);
        let paragraphs: Vec<&str> = sections.chain(notices).collect();
        if paragraphs.is_empty() {
            return None;
        }
        Some(paragraphs.join("\n\n"))
    }
}

impl ServerHandler for McpHandler {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder()
            .enable_tools()
            .enable_tool_list_changed()
            .build();
        let mut config = ServerConfig::new(capabilities);
        config.server_info = Implementation::new("dsh-eval", env!("CARGO_PKG_VERSION"));
        config.instructions = self.build_instructions();
        config
    }

    async fn initialize(
        &self,
        request: InitializeRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<InitializeResult, ErrorData> {
        let mut catalog_changes = self.composition().watch_catalog(&self.preset).await;
        // The host of a restored session listed its tools from another gateway process.
        if context.extensions.get::<SessionRestoreMarker>().is_some() {
            catalog_changes.mark_changed();
        }
        *self.catalog_changes.lock() = Some(catalog_changes);

        context.peer.set_peer_info(request.clone());
        self.negotiate_initialize(&request)
    }

    async fn discover(&self, _: RequestContext<RoleServer>) -> Result<DiscoverResult, ErrorData> {
        self.composition().wait_for_first_health_report().await;
        let versions = self.supported_protocol_versions().into_owned();
        Ok(DiscoverResult::from_server_info(versions, self.get_info()))
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let Some(mut catalog_changes) = self.catalog_changes.lock().take() else {
            return;
        };
        let mut notifier = JoinSet::new();
        notifier.spawn(async move {
            while catalog_changes.changed().await.is_ok() {
                let _ = context.peer.notify_tool_list_changed().await;
            }
        });
        *self.notifier.lock() = notifier;
    }

    fn accepted_subscription_filter(
        &self,
        requested: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        let mut accepted = SubscriptionFilter::default();
        accepted.tools_list_changed = requested.tools_list_changed;
        Some(accepted)
    }

    /// Notifies a host of the stateless protocol, which has no `initialize`, of changes.
    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        let mut catalog_changes = self.composition().subscribe_to_catalog(&self.preset);
        let send_notifications = async {
            while catalog_changes.changed().await.is_ok() {
                let _ = context.sink().notify_tool_list_changed().await;
            }
        };
        tokio::select! {
            () = send_notifications => {}
            () = context.cancelled() => {}
        }
        Ok(())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let catalog = self.composition().get_catalog(&self.preset).await;
        let tools = catalog.tools.iter().map(|tool| to_mcp_tool(tool));
        Ok(ListToolsResult::with_all_items(tools.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let catalog = self.composition().get_catalog(&self.preset).await;
        let arguments = request.arguments.unwrap_or_default();
        let caller = identify_caller(&context);
        let call = ToolCall::new(catalog, request.name.into_owned(), arguments, caller);
        let wraps_value = call.find_tool().is_some_and(|tool| !returns_object(tool));

        let response = self.dispatcher.call_tool(call);
        let Some(tool_result) = context.ct.run_until_cancelled(response).await else {
            return Err(ErrorData::internal_error("the call was cancelled", None));
        };

        let result = match tool_result {
            Ok(output) => {
                let mut result = CallToolResult::success(vec![ContentBlock::text(output.text)]);
                result.structured_content = Some(if wraps_value {
                    json!({"value": output.value})
                } else {
                    output.value
                });
                result
            }
            Err(refusal) if refusal.reason == TOOL_UNKNOWN => {
                return Err(ErrorData::invalid_params(refusal.message, None));
            }
            // No structured content: clients check it against the output schema even in an error.
            Err(refusal) => CallToolResult::error(vec![ContentBlock::text(refusal.to_string())]),
        };
        Ok(result.into())
    }
}

fn identify_caller(context: &RequestContext<RoleServer>) -> Caller {
    let session_id = context.meta.get(SESSION_ID_KEY).and_then(Value::as_str);
    Caller {
        session_id: session_id.map(str::to_owned),
        trace_id: get_trace_id(context),
    }
}

/// Takes the trace id from the call's `_meta`, else from its HTTP request, else starts a new trace.
fn get_trace_id(context: &RequestContext<RoleServer>) -> TraceId {
    if let Some(traceparent) = context.meta.get(TRACE_HEADER) {
        return TraceId::from_traceparent(traceparent.as_str().unwrap_or_default());
    }
    if let Some(http_request) = context.extensions.get::<Parts>()
        && let Some(trace_id) = http_request.extensions.get::<TraceId>()
    {
        return *trace_id;
    }
    TraceId::new_random()
}

/// MCP's structured content must be an object, so any other value is wrapped as `{value}`.
fn returns_object(tool: &Tool) -> bool {
    tool.output_schema.get("type").and_then(Value::as_str) == Some("object")
}

fn to_mcp_tool(tool: &Tool) -> model::Tool {
    let output_schema = if returns_object(tool) {
        tool.output_schema.clone()
    } else {
        Arc::new(model::object(json!({
            "type": "object",
            "properties": {"value": tool.output_schema},
            "required": ["value"],
        })))
    };
    let annotations = ToolAnnotations::new()
        .read_only(tool.read_only)
        .destructive(false)
        .open_world(false);

    let input_schema = tool.input_schema.clone();
    model::Tool::new(tool.name.clone(), tool.description.clone(), input_schema)
        .with_raw_output_schema(output_schema)
        .with_annotations(annotations)
}
