//! Middleware that adds operators' calls to the audit trail.

use axum::{
    body::{Body, to_bytes},
    extract::{Request, State},
    http::StatusCode,
    middleware::Next,
    response::{IntoResponse, Response},
};
use dsh_eval_core::{clock, model::audit::AuditEntry, reason::Reason, text::truncate_text};
use dsh_eval_proto::{json::decode_to_json, refusal};
use dsh_eval_transport::{
    MAX_REQUEST_BYTES,
    observe::{self, TraceId},
};
use serde_json::Value;
use strum::IntoStaticStr;
use tonic::Code;

use super::{
    authenticator::Permission,
    command,
    handler::Handler,
    methods::{self, Audit, RUN_COMMAND},
    paths,
};

const MAX_FIELD_BYTES: usize = 300;
const GRPC_FRAME_HEADER_BYTES: usize = 5;

/// A response extension that marks a refusal whose status code is a success.
#[derive(Clone)]
pub struct Refused;

#[derive(Clone, Copy, PartialEq, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
enum Interface {
    Grpc,
    /// `/eval` over plain HTTP.
    Host,
    Lab,
}

/// A request that belongs in the audit trail.
struct AuditedCall {
    interface: Interface,
    operation: String,
    /// The fields of the request's body that make up the subject.
    subject_fields: &'static [&'static str],
}

/// Records the start of an audited call before it is handled, and its outcome afterwards.
pub async fn record_call(
    State(handler): State<Handler>,
    mut request: Request,
    next: Next,
) -> Response {
    let Some(audited) = identify_call(&handler, &request) else {
        return next.run(request).await;
    };
    let Ok(subject) = read_subject(&audited, &mut request).await else {
        return reject_oversized_request(audited.interface);
    };
    if audited.operation == RUN_COMMAND && !command::is_mutating(&subject) {
        return next.run(request).await;
    }

    let entry = AuditEntry {
        at: clock::get_current_time(),
        interface: <&str>::from(audited.interface).into(),
        operation: audited.operation,
        target: truncate_text(&subject, MAX_FIELD_BYTES),
        trace_id: request
            .extensions()
            .get::<TraceId>()
            .map_or_default(ToString::to_string),
        outcome: None,
    };
    let call = handler.create_call(request.extensions());
    let entry_key = match call
        .write_audit_trail(move |db| db.begin_audit_entry(&entry))
        .await
    {
        Ok(entry_key) => entry_key,
        // A full disk must not prevent a cancel or a prune.
        Err(status) => {
            tracing::warn!(
                "a call is missing from the audit trail: {}",
                status.message()
            );
            return next.run(request).await;
        }
    };

    let response = next.run(request).await;
    let outcome = match response.extensions().get::<Refused>() {
        Some(Refused) => "Refused".into(),
        None => observe::format_status_code(&response),
    };
    // If this fails, the entry has no outcome, and the response is still valid.
    let _ = call
        .write_audit_trail(move |db| db.end_audit_entry(entry_key, &outcome))
        .await;
    response
}

fn identify_call(handler: &Handler, request: &Request) -> Option<AuditedCall> {
    let path = request.uri().path();
    if let Some(method) = methods::find_method(path) {
        let Audit::Recorded(subject_fields) = method.audit else {
            return None;
        };
        return Some(AuditedCall {
            interface: Interface::Grpc,
            operation: method.name.into(),
            subject_fields,
        });
    }

    if path == paths::COMMAND_PATH {
        return Some(AuditedCall {
            interface: Interface::Host,
            operation: RUN_COMMAND.into(),
            subject_fields: &["line"],
        });
    }

    let is_authorized_form = paths::is_lab_path(path)
        && !request.method().is_safe()
        && handler
            .authenticator
            .is_authorized(request.headers(), Permission::Write);
    if !is_authorized_form {
        return None;
    }
    let last_segment = path.rsplit('/').next().unwrap_or_default();
    Some(AuditedCall {
        interface: Interface::Lab,
        operation: truncate_text(last_segment, MAX_FIELD_BYTES),
        subject_fields: &[],
    })
}

/// Returns the ids that a request names. If they are in its body, the body is buffered.
async fn read_subject(audited: &AuditedCall, request: &mut Request) -> Result<String, axum::Error> {
    if audited.subject_fields.is_empty() {
        let experiment_path = paths::parse_experiment_path(request.uri().path());
        return Ok(experiment_path.map_or_default(|path| path.id.to_owned()));
    }

    let body = std::mem::take(request.body_mut());
    let bytes = to_bytes(body, MAX_REQUEST_BYTES + GRPC_FRAME_HEADER_BYTES).await?;
    let arguments = match audited.interface {
        Interface::Grpc => decode_grpc_request(request.uri().path(), &bytes),
        Interface::Host | Interface::Lab => serde_json::from_slice(&bytes).ok(),
    };
    *request.body_mut() = Body::from(bytes);
    Ok(format_subject(
        &arguments.unwrap_or_default(),
        audited.subject_fields,
    ))
}

fn decode_grpc_request(path: &str, frame: &[u8]) -> Option<Value> {
    let descriptor = observe::find_method(path)?.input();
    decode_to_json(&descriptor, frame.get(GRPC_FRAME_HEADER_BYTES..)?).ok()
}

fn format_subject(arguments: &Value, field_paths: &[&str]) -> String {
    let mut ids = Vec::new();
    for field_path in field_paths {
        let mut values = vec![arguments];
        for name in field_path.split('.') {
            values = values
                .into_iter()
                .flat_map(|value| as_elements(&value[name]))
                .collect();
        }
        ids.extend(values.into_iter().filter_map(Value::as_str));
    }

    // A dataset may be named by a local path, which must not be recorded.
    ids.retain(|id| !id.starts_with('/'));
    ids.join(" ").trim().into()
}

/// The elements of an array, or any other value by itself.
fn as_elements(value: &Value) -> &[Value] {
    match value {
        Value::Array(elements) => elements,
        _ => std::slice::from_ref(value),
    }
}

fn reject_oversized_request(interface: Interface) -> Response {
    let message = format!(
        "the request is larger than the limit of {} MiB",
        MAX_REQUEST_BYTES >> 20
    );
    if interface == Interface::Grpc {
        return refusal::build_status(Code::OutOfRange, Reason::LimitExceeded.code(), message)
            .into_http();
    }
    (StatusCode::PAYLOAD_TOO_LARGE, message).into_response()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::format_subject;

    #[test]
    fn subject_has_only_the_listed_fields_and_no_local_path() {
        let arguments = json!({
            "run": "r",
            "cells": ["c1", "c2"],
            "conditions": [{"name": "a.json", "content": "secret"}, {"name": "b.json"}],
            "dataset": "/home/user/repository",
        });

        assert_eq!(format_subject(&arguments, &["run", "cells"]), "r c1 c2");
        assert_eq!(
            format_subject(&arguments, &["conditions.name"]),
            "a.json b.json"
        );
        assert_eq!(format_subject(&arguments, &["dataset", "missing.id"]), "");
    }
}
