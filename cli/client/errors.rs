//! Formats errors for the terminal.

use dsh_eval_proto::{refusal, v1::ErrorReason};
use tonic::Status;

/// The message of a status that tonic created for a broken connection. No code identifies it.
const TRANSPORT_ERROR_MESSAGE: &str = "transport error";

/// Formats `error` as one message. A refusal ends with its reason code in brackets.
pub fn format_error(error: &anyhow::Error) -> String {
    let Some(status) = error.downcast_ref::<Status>() else {
        return format!("{error:#}");
    };
    let message = status.message();

    let Some(reason_code) = refusal::get_reason(status) else {
        if message == TRANSPORT_ERROR_MESSAGE {
            return "the connection to the service broke; \
                    if it serves TLS, its URL must begin with https://"
                .into();
        }
        return format!("the call did not reach its end: {message}");
    };

    match ErrorReason::from_str_name(&format!("ERROR_REASON_{reason_code}")) {
        Some(ErrorReason::TokenRefused) => format!(
            "{message}: check that DSH_EVAL_HOME is the home of the service that you are calling \
             [{reason_code}]"
        ),
        _ => format!("{message} [{reason_code}]"),
    }
}
