//! Tests of the whole stack, in front of mock handlers.

use std::{future, time::Duration};

use axum::{
    Extension, Router,
    body::{Body, to_bytes},
    http::{Request, StatusCode, header},
    response::Response,
    routing::any,
};
use dsh_eval_proto::refusal;
use tokio::{sync::mpsc, task::JoinSet};
use tonic::{Code, Status};
use tower::ServiceExt;

use crate::{
    guard::{RequestClass, RequestPolicy},
    observe::TraceId,
    stack::{concurrency::Permit, layers::apply_middleware},
    token::Role,
};

const SHORT_TIMEOUT: Duration = Duration::from_millis(20);
const AGENT: Header = ("authorization", "Bearer agent");
const GRPC: Header = ("content-type", "application/grpc");

type Header = (&'static str, &'static str);

/// The first segment of a path selects its role and class.
struct TestPolicy;

impl RequestPolicy for TestPolicy {
    fn get_required_role(&self, path: &str) -> Option<Role> {
        match path.split('/').nth(1) {
            Some("open") => None,
            Some("operator") => Some(Role::Operator),
            _ => Some(Role::Agent),
        }
    }

    fn authenticate_token(&self, token: &str) -> Option<Role> {
        match token {
            "agent" => Some(Role::Agent),
            "operator" => Some(Role::Operator),
            _ => None,
        }
    }

    fn classify_path(&self, path: &str) -> RequestClass {
        let (name, timeout) = match path.split('/').nth(1) {
            Some("read") => ("read", None),
            Some("cancel") => ("cancel", None),
            Some("timed") => ("timed", Some(SHORT_TIMEOUT)),
            _ => return RequestClass::UNLIMITED,
        };
        RequestClass {
            name,
            max_concurrency: 1,
            timeout,
        }
    }
}

/// `/CLASS/ok` responds at once. `/CLASS/hang` sends its permit to the test, as a handler would to
/// a blocking thread, and never responds.
struct TestServer {
    router: Router,
    permits: mpsc::UnboundedReceiver<Permit>,
    pending_requests: JoinSet<Response>,
}

impl TestServer {
    fn new() -> Self {
        let (permit_sender, permits) = mpsc::unbounded_channel();
        let hang = async move |Extension(permit): Extension<Permit>| {
            permit_sender.send(permit).expect("the receiver is open");
            future::pending::<()>().await;
        };
        let echo_trace_id = async |Extension(trace_id): Extension<TraceId>| trace_id.to_string();
        let routes = Router::new()
            .route("/{class}/ok", any(echo_trace_id))
            .route("/{class}/hang", any(hang));
        Self {
            router: apply_middleware(routes, TestPolicy, vec!["eval.test".into()]),
            permits,
            pending_requests: JoinSet::new(),
        }
    }

    fn send_request(
        &self,
        path: &str,
        headers: &[Header],
    ) -> impl Future<Output = Response> + use<> {
        let mut request = Request::post(path)
            .header(header::HOST, "localhost")
            .body(Body::empty())
            .expect("the path is valid");
        for (name, value) in headers {
            let value = value.parse().expect("the header is valid");
            request.headers_mut().insert(*name, value);
        }

        let response = self.router.clone().oneshot(request);
        async {
            let Ok(response) = response.await;
            response
        }
    }

    async fn get_status(&self, path: &str) -> StatusCode {
        self.send_request(path, &[AGENT]).await.status()
    }

    /// Starts a request that never completes, and returns the handler's permit.
    async fn start_pending_request(&mut self, path: &str) -> Permit {
        let response = self.send_request(path, &[AGENT]);
        self.pending_requests.spawn(response);
        self.permits.recv().await.expect("the sender is open")
    }
}

async fn read_body(response: Response) -> String {
    let bytes = to_bytes(response.into_body(), usize::MAX).await;
    String::from_utf8_lossy_owned(bytes.expect("the body is in memory").into())
}

fn assert_grpc_refusal(response: &Response, expected_code: Code, expected_reason: &str) {
    let status = Status::from_header_map(response.headers()).expect("grpc-status is set");
    assert_eq!(status.code(), expected_code);
    assert_eq!(
        refusal::get_reason(&status).as_deref(),
        Some(expected_reason)
    );
}

#[tokio::test]
async fn host_origin_and_token_are_checked_in_that_order() {
    let server = TestServer::new();
    let other_host = ("host", "other.test");
    let other_origin = ("origin", "http://other.test");
    let unknown_token = ("authorization", "Bearer unknown");
    let cases: [(&str, &[Header], u16, &str); 6] = [
        ("/open/ok", &[other_host], 403, "HOST_NOT_ALLOWED"),
        ("/read/ok", &[other_host, other_origin], 403, "HOST_NOT"),
        ("/read/ok", &[other_origin], 403, "ORIGIN_NOT_ALLOWED"),
        ("/read/ok", &[], 401, "TOKEN_REQUIRED"),
        ("/read/ok", &[unknown_token], 401, "TOKEN_REFUSED"),
        ("/operator/ok", &[AGENT], 403, "OPERATOR_ONLY"),
    ];

    for (path, headers, expected_status, expected_reason) in cases {
        let response = server.send_request(path, headers).await;
        assert_eq!(response.status(), expected_status, "{expected_reason}");
        assert!(read_body(response).await.starts_with(expected_reason));
    }
}

#[tokio::test]
async fn allowed_hosts_and_sufficient_roles_reach_the_handler() {
    let server = TestServer::new();
    let operator = ("authorization", "bearer operator");
    let cases: [(&str, &[Header]); 5] = [
        ("/open/ok", &[("host", "[::1]:3180")]),
        ("/open/ok", &[("host", "EVAL.test")]),
        ("/open/ok", &[("origin", "http://localhost")]),
        ("/read/ok", &[operator]),
        ("/operator/ok", &[operator]),
    ];

    for (path, headers) in cases {
        let response = server.send_request(path, headers).await;
        assert_eq!(response.status(), StatusCode::OK, "{headers:?}");
    }
}

#[tokio::test]
async fn handler_receives_the_client_trace_id() {
    let trace_id = "0af7651916cd43dd8448eb211c80319c";
    let traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let response = TestServer::new().send_request("/open/ok", &[("traceparent", traceparent)]);
    assert_eq!(read_body(response.await).await, trace_id);
}

#[tokio::test]
async fn saturated_class_sheds_only_its_own_requests() {
    let mut server = TestServer::new();
    drop(server.start_pending_request("/read/hang").await);

    let grpc_response = server.send_request("/read/ok", &[AGENT, GRPC]).await;
    assert_grpc_refusal(&grpc_response, Code::ResourceExhausted, "OVERLOADED");

    let http_response = server.send_request("/read/ok", &[AGENT]).await;
    assert_eq!(http_response.status(), StatusCode::SERVICE_UNAVAILABLE);
    assert!(http_response.headers().contains_key(header::RETRY_AFTER));

    assert_eq!(server.get_status("/cancel/ok").await, StatusCode::OK);
    assert_eq!(server.get_status("/open/ok").await, StatusCode::OK);
}

#[tokio::test]
async fn authentication_precedes_load_shedding() {
    let mut server = TestServer::new();
    let _permit = server.start_pending_request("/read/hang").await;

    let response = server.send_request("/read/ok", &[GRPC]).await;
    assert_grpc_refusal(&response, Code::Unauthenticated, "TOKEN_REQUIRED");
}

#[tokio::test]
async fn handler_permit_outlives_client_disconnect() {
    let mut server = TestServer::new();
    let permit = server.start_pending_request("/read/hang").await;

    server.pending_requests.shutdown().await;
    let status = server.get_status("/read/ok").await;
    assert_eq!(status, StatusCode::SERVICE_UNAVAILABLE);

    drop(permit);
    assert_eq!(server.get_status("/read/ok").await, StatusCode::OK);
    assert_eq!(server.get_status("/read/ok").await, StatusCode::OK);
}

#[tokio::test]
async fn class_timeout_overrides_a_longer_client_timeout() {
    let headers = [AGENT, ("grpc-timeout", "1H")];
    let server = TestServer::new();

    let response = server.send_request("/timed/hang", &headers).await;
    assert_eq!(response.status(), StatusCode::GATEWAY_TIMEOUT);
    assert!(read_body(response).await.contains("after 20ms"));
}

#[tokio::test]
async fn client_timeout_applies_with_or_without_a_class_timeout() {
    let headers = [AGENT, GRPC, ("grpc-timeout", "5m")];
    let server = TestServer::new();

    for path in ["/timed/hang", "/read/hang"] {
        let response = server.send_request(path, &headers).await;
        assert_grpc_refusal(&response, Code::DeadlineExceeded, "DEADLINE_EXCEEDED");

        let status = Status::from_header_map(response.headers()).expect("grpc-status is set");
        assert!(status.message().contains("after 5ms"), "{status}");
    }
}

#[tokio::test]
async fn class_without_timeout_stays_pending() {
    let server = TestServer::new();
    let response = server.send_request("/read/hang", &[AGENT]);
    let result = tokio::time::timeout(SHORT_TIMEOUT * 3, response).await;
    assert!(result.is_err());
}
