//! Tests of the routes behind the middleware stack, without a socket.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::Request,
    http::StatusCode,
    response::Response,
    routing::get,
};
use dsh_eval_core::model::confinement::Confinement;
use dsh_eval_proto::v1::{CancelRunRequest, ListAuditRequest};
use dsh_eval_sandbox::{Sandboxes, local::LocalExecutor};
use dsh_eval_transport::{observe, stack};
use prost::Message;
use tempfile::TempDir;
use tokio::{runtime::Handle, task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::{
    call::Call, call_class::CallClass, handler::Handler, policy::Policy, router::create_router,
    service::Service,
};
use crate::{
    projection::audit,
    store::{Store, home::Home},
};

const OPERATOR_TOKEN: &str = "operator";
/// A path of the read class whose handler blocks its thread.
const BLOCKING_READ_PATH: &str = "/lab/experiments/blocking/results";
const TIMEOUT: Duration = Duration::from_secs(60);

struct TestServer {
    router: Router,
    service: Arc<Service>,
    admitted_read_count: Arc<AtomicUsize>,
    /// Dropping it unblocks the reads.
    _unblock_on_drop: tokio_util::sync::DropGuard,
    _directory: TempDir,
}

impl TestServer {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let home = Home::open(&directory.path().join("home")).unwrap();
        let store = Store::open(&home).unwrap();
        let executor = LocalExecutor::new(home.sandbox_directory(), Some(Confinement::None));
        let sandboxes = Sandboxes::new(executor, None);
        let service = Arc::new(Service::new(
            home,
            store,
            sandboxes,
            Vec::new(),
            String::new(),
        ));

        let unblock = CancellationToken::new();
        let unblock_on_drop = unblock.clone().drop_guard();
        let admitted_read_count = Arc::new(AtomicUsize::new(0));
        let counter = admitted_read_count.clone();
        let block_thread = async move |call: Call| {
            counter.fetch_add(1, Ordering::SeqCst);
            let wait = move |_: &Service| {
                Handle::current().block_on(unblock.cancelled());
                Ok(())
            };
            call.with_class(CallClass::Read)
                .run_blocking(wait)
                .await
                .unwrap();
        };
        let blocking_route = Router::new()
            .route(BLOCKING_READ_PATH, get(block_thread))
            .with_state(Handler::new(service.clone(), OPERATOR_TOKEN.into()));

        let (_, health_server) = tonic_health::server::health_reporter();
        let routes = create_router(service.clone(), OPERATOR_TOKEN.into(), health_server);
        let policy = Policy {
            agent_token: "agent".into(),
            operator_token: OPERATOR_TOKEN.into(),
        };
        Self {
            router: stack::apply_middleware(routes.merge(blocking_route), policy, Vec::new()),
            service,
            admitted_read_count,
            _unblock_on_drop: unblock_on_drop,
            _directory: directory,
        }
    }

    /// Takes every permit of the read class with a blocked call.
    async fn saturate_reads(&self) -> JoinSet<Response> {
        let read_count = CallClass::Read.to_request_class().max_concurrency;
        let mut reads = JoinSet::new();
        for _ in 0..read_count {
            let request = create_request("GET", BLOCKING_READ_PATH, "text/html", Vec::new());
            let response = self.router.clone().oneshot(request);
            reads.spawn(async { response.await.unwrap() });
        }

        let all_admitted = async {
            while self.admitted_read_count.load(Ordering::SeqCst) < read_count {
                tokio::task::yield_now().await;
            }
        };
        timeout(TIMEOUT, all_admitted).await.unwrap();
        reads
    }

    async fn send_request(&self, request: Request) -> Response {
        let response = self.router.clone().oneshot(request);
        timeout(TIMEOUT, response).await.unwrap().unwrap()
    }

    async fn post_body(&self, path: &str, content_type: &str, body: Vec<u8>) -> Response {
        self.send_request(create_request("POST", path, content_type, body))
            .await
    }
}

fn create_request(method: &str, path: &str, content_type: &str, body: Vec<u8>) -> Request {
    Request::builder()
        .method(method)
        .uri(format!("http://localhost{path}"))
        .header("authorization", format!("Bearer {OPERATOR_TOKEN}"))
        .header("content-type", content_type)
        .body(Body::from(body))
        .unwrap()
}

fn encode_grpc_frame(message: &impl Message) -> Vec<u8> {
    let mut frame = vec![0];
    frame.extend((message.encoded_len() as u32).to_be_bytes());
    frame.extend(message.encode_to_vec());
    frame
}

#[tokio::test]
async fn cancel_audit_and_drain_proceed_while_reads_are_saturated() {
    let server = TestServer::new();
    let _reads = server.saturate_reads().await;
    let extra_read = create_request("GET", "/", "text/html", Vec::new());
    assert_eq!(
        server.send_request(extra_read).await.status(),
        StatusCode::SERVICE_UNAVAILABLE
    );

    // The run does not exist, which a cancel finds out only on a blocking thread.
    let frame = encode_grpc_frame(&CancelRunRequest { run: "r".into() });
    let response = server
        .post_body("/dsheval.v1.Lab/CancelRun", "application/grpc", frame)
        .await;
    assert_eq!(observe::format_status_code(&response), "NotFound");

    let response = server
        .post_body("/lab/experiments/r/cancel", "text/plain", Vec::new())
        .await;
    assert_eq!(response.status(), StatusCode::NOT_FOUND);

    let command = br#"{"line": "cancel r"}"#.to_vec();
    let response = server
        .post_body("/command", "application/json", command)
        .await;
    let body = to_bytes(response.into_body(), usize::MAX).await.unwrap();
    assert!(
        String::from_utf8_lossy(&body).contains("NOT_FOUND"),
        "{body:?}"
    );

    let request = ListAuditRequest::default();
    let trail = server
        .service
        .store
        .read(|db| audit::list_entries(db, &request))
        .unwrap();
    let entries: Vec<String> = trail
        .entries
        .iter()
        .map(|entry| format!("{} {} {}", entry.via, entry.verb, entry.outcome()))
        .collect();
    assert_eq!(
        entries,
        [
            "host RunCommand Refused",
            "lab cancel 404",
            "grpc CancelRun NotFound"
        ]
    );

    timeout(TIMEOUT, server.service.clone().drain_runs(Duration::ZERO))
        .await
        .unwrap()
        .unwrap();
}

#[tokio::test]
async fn started_work_holds_its_permit_after_the_caller_disconnects() {
    let server = TestServer::new();
    server.saturate_reads().await.shutdown().await;

    // Only the permits of the reads that were waiting for a thread are free again.
    let read_count = CallClass::Read.to_request_class().max_concurrency;
    let mut reads = JoinSet::new();
    for _ in 0..read_count {
        let request = create_request("GET", BLOCKING_READ_PATH, "text/html", Vec::new());
        reads.spawn(server.router.clone().oneshot(request));
    }
    let first_response = timeout(TIMEOUT, reads.join_next()).await.unwrap().unwrap();
    assert_eq!(
        first_response.unwrap().unwrap().status(),
        StatusCode::SERVICE_UNAVAILABLE
    );
}
