//! The gRPC API of dsh-eval, and the JSON mapping that is derived from its descriptor.

mod descriptor;
pub mod json;
pub mod refusal;

pub use self::descriptor::{DESCRIPTOR_POOL, FILE_DESCRIPTOR_SET};

/// Package `dsheval.v1`: the `DshEval` and `Lab` services of eval-service.
#[expect(
    clippy::large_enum_variant,
    reason = "generated, and each is built once per call"
)]
pub mod v1 {
    tonic::include_proto!("dsheval.v1");
}

/// Package `toolgateway.v1`: the `ToolGateway` service of tool-gateway.
pub mod gateway {
    tonic::include_proto!("toolgateway.v1");
}

/// The name under which eval-service reports its health, and under which rows inject it.
pub const SERVICE_NAME: &str = "dshEval";

/// The request header that carries the host's session id.
pub const SESSION_HEADER: &str = "dsh-session-bin";
