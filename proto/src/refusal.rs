//! The gRPC form of a refusal: a status whose `ErrorInfo` carries a stable reason code.
//!
//! [`ErrorReason`](crate::v1::ErrorReason) lists the codes.

use std::collections::HashMap;

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

const ERROR_DOMAIN: &str = "dsh-eval";

/// Builds the status that refuses a call.
pub fn build_status(code: Code, reason: &str, message: impl Into<String>) -> Status {
    let details = ErrorDetails::with_error_info(reason, ERROR_DOMAIN, HashMap::new());
    Status::with_error_details(code, message, details)
}

/// Returns the reason code of a refusal, or `None` for a transport error.
pub fn get_reason(status: &Status) -> Option<String> {
    status.get_details_error_info().map(|info| info.reason)
}
