//! Reading the gRPC method and status from HTTP messages.

use axum::{
    http::{HeaderMap, header},
    response::Response,
};
use dsh_eval_proto::DESCRIPTOR_POOL;
use prost_reflect::MethodDescriptor;

/// Returns the method that `path` names, if this project's protos define it.
pub fn find_method(path: &str) -> Option<MethodDescriptor> {
    let (service_name, method_name) = path.strip_prefix('/')?.split_once('/')?;
    DESCRIPTOR_POOL
        .get_service_by_name(service_name)?
        .methods()
        .find(|method| method.name() == method_name)
}

/// Returns the name of the response's gRPC code, or its HTTP status if it is not gRPC.
pub fn format_status_code(response: &Response) -> String {
    match response.headers().get("grpc-status") {
        Some(code) => format!("{:?}", tonic::Code::from_bytes(code.as_bytes())),
        // A successful call sends its status in the trailers.
        None if is_grpc(response.headers()) => "Ok".into(),
        None => response.status().as_str().into(),
    }
}

/// Whether `headers` belong to a gRPC request or response.
pub fn is_grpc(headers: &HeaderMap) -> bool {
    headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|content_type| content_type.as_bytes().starts_with(b"application/grpc"))
}
