//! The implementation of the `ToolGateway` service.

use dsh_eval_proto::{
    gateway::{self as proto, tool_gateway_server::ToolGateway},
    json::{from_proto_value, to_proto_value},
    refusal,
};
use dsh_eval_transport::observe::TraceId;
use tokio_stream::{StreamExt, wrappers::WatchStream};
use tonic::{Code, Request, Response, Status, codegen::BoxStream};

use crate::{
    access::{self, PRESET_NOT_GRANTED, PRESET_NOT_GRANTED_MESSAGE},
    dispatch::{Dispatcher, HostOutcome},
    registry::{Caller, JsonObject, TOOL_UNKNOWN, ToolCall},
};

type RpcResult<T> = Result<Response<T>, Status>;

/// Serves the preset that each request's token grants.
pub struct GrpcHandler {
    pub dispatcher: Dispatcher,
}

impl GrpcHandler {
    fn require_preset<T>(&self, request: &Request<T>) -> Result<String, Status> {
        let headers = request.metadata().as_ref();
        access::find_granted_preset(self.dispatcher.composition(), headers, None).ok_or_else(|| {
            refusal::build_status(
                Code::PermissionDenied,
                PRESET_NOT_GRANTED,
                PRESET_NOT_GRANTED_MESSAGE,
            )
        })
    }
}

#[tonic::async_trait]
impl ToolGateway for GrpcHandler {
    type WatchToolsStream = BoxStream<proto::WatchToolsResponse>;

    async fn list_tools(
        &self,
        request: Request<proto::ListToolsRequest>,
    ) -> RpcResult<proto::ListToolsResponse> {
        let preset = self.require_preset(&request)?;
        let catalog = self.dispatcher.composition().get_catalog(&preset).await;
        Ok(Response::new(proto::ListToolsResponse {
            catalog: Some(catalog.as_ref().into()),
        }))
    }

    async fn watch_tools(
        &self,
        request: Request<proto::WatchToolsRequest>,
    ) -> RpcResult<Self::WatchToolsStream> {
        let preset = self.require_preset(&request)?;
        let catalogs = self.dispatcher.composition().watch_catalog(&preset).await;
        let responses = WatchStream::new(catalogs).map(|catalog| {
            Ok(proto::WatchToolsResponse {
                catalog: Some(catalog.as_ref().into()),
            })
        });
        Ok(Response::new(Box::pin(responses)))
    }

    async fn call_tool(
        &self,
        request: Request<proto::CallToolRequest>,
    ) -> RpcResult<proto::CallToolResponse> {
        let preset = self.require_preset(&request)?;
        let trace_id = request.extensions().get::<TraceId>().copied();
        let request = request.into_inner();

        let caller = Caller {
            session_id: parse_session_id(request.session_id),
            trace_id: trace_id.unwrap_or_else(TraceId::new_random),
        };
        let mut arguments = JsonObject::new();
        for (key, value) in request.arguments.unwrap_or_default().fields {
            arguments.insert(key, from_proto_value(value));
        }
        let catalog = self.dispatcher.composition().get_catalog(&preset).await;
        let call = ToolCall::new(catalog, request.name, arguments, caller);

        let response = match self.dispatcher.call_tool(call).await {
            Ok(output) => proto::CallToolResponse {
                text: output.text,
                value: Some(to_proto_value(output.value)),
                ..Default::default()
            },
            Err(error) if error.reason == TOOL_UNKNOWN => {
                return Err(refusal::build_status(
                    Code::NotFound,
                    TOOL_UNKNOWN,
                    error.message,
                ));
            }
            Err(error) => proto::CallToolResponse {
                text: error.to_string(),
                value: None,
                is_error: true,
                reason: error.reason,
            },
        };
        Ok(Response::new(response))
    }

    async fn report_outcome(
        &self,
        request: Request<proto::ReportOutcomeRequest>,
    ) -> RpcResult<proto::ReportOutcomeResponse> {
        let preset = self.require_preset(&request)?;
        let permit = request.extensions().get().cloned();
        let request = request.into_inner();

        let outcome = HostOutcome {
            tool_name: request.name,
            is_error: request.is_error,
            session_id: parse_session_id(request.session_id),
        };
        self.dispatcher
            .report_host_outcome(&preset, outcome, permit)
            .await;
        Ok(Response::new(proto::ReportOutcomeResponse {}))
    }

    async fn get_status(
        &self,
        _: Request<proto::GetStatusRequest>,
    ) -> RpcResult<proto::GetStatusResponse> {
        let status = self.dispatcher.composition().get_status();
        Ok(Response::new(status.into()))
    }
}

/// In proto3, an unset string is empty.
fn parse_session_id(session_id: String) -> Option<String> {
    if session_id.is_empty() {
        return None;
    }
    Some(session_id)
}
