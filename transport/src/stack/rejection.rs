//! The errors with which the middleware rejects a request.

use std::{fmt, time::Duration};

use axum::http::StatusCode;
use tonic::Code;

/// Why a request did not reach its handler, or did not get the handler's response.
#[derive(Clone, Copy, Debug)]
pub enum Rejection {
    HostNotAllowed,
    OriginNotAllowed,
    TokenRequired,
    TokenRefused,
    OperatorOnly,
    Overloaded { server_name: &'static str },
    DeadlineExceeded(Duration),
}

impl Rejection {
    /// The stable reason code.
    pub fn reason(self) -> &'static str {
        match self {
            Self::HostNotAllowed => "HOST_NOT_ALLOWED",
            Self::OriginNotAllowed => "ORIGIN_NOT_ALLOWED",
            Self::TokenRequired => "TOKEN_REQUIRED",
            Self::TokenRefused => "TOKEN_REFUSED",
            Self::OperatorOnly => "OPERATOR_ONLY",
            Self::Overloaded { .. } => "OVERLOADED",
            Self::DeadlineExceeded(_) => "DEADLINE_EXCEEDED",
        }
    }

    /// The status code for a gRPC client.
    pub fn grpc_code(self) -> Code {
        match self {
            Self::HostNotAllowed | Self::OriginNotAllowed | Self::OperatorOnly => {
                Code::PermissionDenied
            }
            Self::TokenRequired | Self::TokenRefused => Code::Unauthenticated,
            Self::Overloaded { .. } => Code::ResourceExhausted,
            Self::DeadlineExceeded(_) => Code::DeadlineExceeded,
        }
    }

    /// The status code for any other client.
    pub fn http_status(self) -> StatusCode {
        match self {
            Self::HostNotAllowed | Self::OriginNotAllowed | Self::OperatorOnly => {
                StatusCode::FORBIDDEN
            }
            Self::TokenRequired | Self::TokenRefused => StatusCode::UNAUTHORIZED,
            Self::Overloaded { .. } => StatusCode::SERVICE_UNAVAILABLE,
            Self::DeadlineExceeded(_) => StatusCode::GATEWAY_TIMEOUT,
        }
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::HostNotAllowed => formatter.write_str(
                "this server does not answer to that host name: start it with --allow-host NAME",
            ),
            Self::OriginNotAllowed => {
                formatter.write_str("requests from other web origins are refused")
            }
            Self::TokenRequired => {
                formatter.write_str("send the header \"authorization: Bearer <token>\"")
            }
            Self::TokenRefused => formatter.write_str("the token is not one of this server's"),
            Self::OperatorOnly => {
                formatter.write_str("only a person may do this, with the operator token")
            }
            Self::Overloaded { server_name } => write!(
                formatter,
                "the {server_name} has too many calls at once: try again shortly"
            ),
            Self::DeadlineExceeded(timeout) => write!(
                formatter,
                "the request timed out after {timeout:?}, so a write may or may not have happened"
            ),
        }
    }
}

impl std::error::Error for Rejection {}
