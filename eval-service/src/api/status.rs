//! The one conversion from the service's errors to gRPC statuses.

use dsh_eval_core::{
    error::{Error, ErrorKind},
    reason::Reason,
    text::truncate_text,
};
use dsh_eval_proto::refusal;
use tonic::{Code, Status};

const MAX_MESSAGE_BYTES: usize = 6000;

/// Converts `error`. A fault is logged here, where it is handled.
pub fn to_status(error: Error) -> Status {
    match error {
        Error::Refused {
            kind,
            reason,
            message,
        } => refusal::build_status(
            to_code(kind),
            reason.code(),
            truncate_text(&message, MAX_MESSAGE_BYTES),
        ),
        Error::Fault(fault) => {
            tracing::error!("{fault:#}");
            refusal::build_status(
                Code::Internal,
                Reason::Internal.code(),
                format!("the service failed: {fault:#}"),
            )
        }
    }
}

fn to_code(kind: ErrorKind) -> Code {
    match kind {
        ErrorKind::InvalidArgument => Code::InvalidArgument,
        ErrorKind::NotFound => Code::NotFound,
        ErrorKind::AlreadyExists => Code::AlreadyExists,
        ErrorKind::FailedPrecondition => Code::FailedPrecondition,
        ErrorKind::Aborted => Code::Aborted,
        ErrorKind::Cancelled => Code::Cancelled,
        ErrorKind::ResourceExhausted => Code::ResourceExhausted,
        ErrorKind::Unavailable => Code::Unavailable,
        ErrorKind::DataLoss => Code::DataLoss,
    }
}

#[cfg(test)]
mod tests {
    use dsh_eval_proto::v1::ErrorReason;
    use strum::VariantArray;

    use super::*;

    #[test]
    fn every_reason_has_a_value_in_the_proto_enum() {
        for reason in Reason::VARIANTS {
            let name = format!("ERROR_REASON_{}", reason.code());
            assert!(
                ErrorReason::from_str_name(&name).is_some(),
                "reasons.proto lacks {name}"
            );
        }
    }
}
