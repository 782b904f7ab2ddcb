//! Authentication and authorization.

use std::os::unix::fs::PermissionsExt;

use dsh_eval_proto::{
    DESCRIPTOR_POOL, refusal,
    v1::{ReviewRunRequest, RunOptions, StartRunRequest, lab_client::LabClient},
};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tonic::{Code, Request, client::Grpc};
use tonic_prost::ProstCodec;
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest,
};

use crate::support::{fixtures::create_initialize_request, *};

const LAB_SERVICE: &str = "dsheval.v1.Lab";
const AGENT_SERVICE: &str = "dsheval.v1.DshEval";
const GATEWAY_SERVICE: &str = "toolgateway.v1.ToolGateway";

#[tokio::test]
async fn every_lab_method_refuses_the_agent_token() {
    let deployment = TestDeployment::new();
    let agent_token = deployment.read_token("agent");
    let operator_token = deployment.read_token("operator");
    for result in call_every_method(&deployment.url, &agent_token, LAB_SERVICE).await {
        assert_eq!(result.code, Code::PermissionDenied, "{result:?}");
        assert_eq!(result.reason.as_deref(), Some("OPERATOR_ONLY"));
    }

    // With a sufficient token, an empty request succeeds or fails with a reason code.
    for (token, service) in [
        (&operator_token, LAB_SERVICE),
        (&agent_token, AGENT_SERVICE),
        (&operator_token, AGENT_SERVICE),
    ] {
        for result in call_every_method(&deployment.url, token, service).await {
            match result.code {
                Code::Ok => {}
                Code::InvalidArgument | Code::NotFound | Code::FailedPrecondition => {
                    assert!(result.reason.is_some(), "{result:?}");
                }
                code => panic!("{} returned {code:?}", result.path),
            }
        }
    }
}

#[tokio::test]
async fn every_endpoint_except_health_requires_a_token() {
    let deployment = TestDeployment::new();
    let gateway = deployment.start_gateway();
    let agent_token = deployment.read_token("agent");
    for (url, service) in [
        (&deployment.url, LAB_SERVICE),
        (&deployment.url, AGENT_SERVICE),
        (&gateway.url, GATEWAY_SERVICE),
    ] {
        for result in call_every_method(url, "wrong", service).await {
            assert_eq!(result.code, Code::Unauthenticated, "{result:?}");
        }
        assert!(!is_listed_by_reflection(url, "wrong", service).await);
        assert!(is_listed_by_reflection(url, &agent_token, service).await);
    }

    for path in ["status", "mcp"] {
        let response = send_http_request(&format!("{}/{path}", gateway.url), &[], None);
        assert_eq!(response.status, 401, "{path}");
    }
    for role in ["agent", "operator"] {
        let token_path = deployment.get_path(&format!("home/{role}.token"));
        let mode = token_path.metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600, "{role}");
    }
}

#[test]
fn foreign_host_foreign_origin_and_oversized_body_are_refused() {
    let deployment = TestDeployment::new();
    let gateway = deployment.start_gateway();
    let authorization = deployment.read_authorization("agent");
    let post_mcp = |url: &str, extra_header: (&str, &str), body: &str| {
        let headers = [
            ("authorization", authorization.as_str()),
            ("content-type", "application/json"),
            ("accept", "application/json, text/event-stream"),
            extra_header,
        ];
        send_http_request(&format!("{url}/mcp"), &headers, Some(body))
    };
    let request = create_initialize_request("2025-11-25").to_string();

    let response = post_mcp(&gateway.url, ("origin", &gateway.url), &request);
    assert_eq!(response.status, 200);

    for url in [&gateway.url, &deployment.url] {
        for (header, expected_reason) in [
            (("host", "rebound.example"), "HOST_NOT_ALLOWED"),
            (("origin", "http://127.0.0.1:1"), "ORIGIN_NOT_ALLOWED"),
            (("origin", "null"), "ORIGIN_NOT_ALLOWED"),
        ] {
            let response = post_mcp(url, header, &request);
            assert_eq!(response.status, 403, "{response:?}");
            assert!(response.body.starts_with(expected_reason), "{response:?}");
        }
    }

    let oversized_body = " ".repeat((4 << 20) + 1);
    let response = post_mcp(&gateway.url, ("x-size", "large"), &oversized_body);
    assert_eq!(response.status, 413);
}

#[test]
fn discovered_operator_token_cannot_approve_without_a_terminal() {
    let deployment = TestDeployment::new();
    deployment.add_dataset(1, &[]);
    deployment.add_shell_conditions("echo right >answer", &["a"]);
    let experiment_id = deployment.draft_experiment("a", &[]);
    // No token is supplied, so the command finds the one in the home directory.
    let run_without_token = |command_line: &str| {
        let mut command = deployment.create_command(CLI);
        command.args(split_arguments(command_line));
        command.output().unwrap()
    };

    for command_line in [
        format!("run {experiment_id} --yes --unconfined"),
        format!("run {experiment_id} --unconfined"),
        format!("resume {experiment_id}"),
        format!("close {experiment_id}"),
    ] {
        let output = run_without_token(&command_line);
        assert_eq!(output.status.code(), Some(1), "{command_line}");
        assert_contains_all(
            &format_output(&output),
            &["only a person", "DSH_EVAL_OPERATOR_TOKEN"],
        );
    }
    deployment.run_cli(&["run", &experiment_id, "--dry-run", "--unconfined"]);
    let status = deployment.run_cli(&["status", &experiment_id]);
    assert_eq!(status["status"], "pending-approval");

    // A usage error has its own exit code.
    assert_eq!(run_without_token("run").status.code(), Some(2));
}

#[tokio::test]
async fn approval_covers_only_the_reviewed_state_and_starts_one_run() {
    let deployment = TestDeployment::new();
    deployment.add_dataset(1, &[]);
    deployment.add_shell_conditions("echo right >answer", &["a"]);
    let experiment_id = deployment.draft_experiment("a", &[]);
    let channel = connect_grpc(&deployment.url, &deployment.read_token("operator")).await;
    let client = LabClient::new(channel);
    let create_start_request = async || {
        let options = Some(RunOptions {
            unconfined: true,
            ..Default::default()
        });
        let request = ReviewRunRequest {
            experiment: experiment_id.clone(),
            options,
        };
        let review = client.clone().review_run(request).await.unwrap();
        StartRunRequest {
            experiment: experiment_id.clone(),
            options,
            approval: review.into_inner().approval.unwrap(),
        }
    };

    let stale_request = create_start_request().await;
    deployment.add_shell_conditions("echo something else", &[]);
    let status = client.clone().start_run(stale_request).await.unwrap_err();
    assert_eq!(refusal::get_reason(&status).unwrap(), "APPROVAL_STALE");

    let request = create_start_request().await;
    let mut calls = JoinSet::new();
    for _ in 0..8 {
        let mut client = client.clone();
        let request = request.clone();
        calls.spawn(async move { client.start_run(request).await });
    }
    let results = calls.join_all().await;
    let aborted_count = results
        .iter()
        .filter(|result| matches!(result, Err(status) if status.code() == Code::Aborted))
        .count();
    assert_eq!(aborted_count, 7, "{results:?}");
    assert_eq!(deployment.list_experiments().len(), 1);
}

#[test]
fn endpoint_set_by_a_draft_needs_provisioning_by_the_operator() {
    let deployment = TestDeployment::new();
    deployment.add_dataset(1, &[]);
    deployment.add_harness(&json!({
        "name": "sh",
        "command": ["sh", "-c", "echo $DSH_EVAL_ENDPOINT"],
        "accepts": ["endpoint"],
    }));
    deployment.run_cli_line("conditions new base --harness sh");
    let mut host = deployment.connect_host();
    let mut draft_with_condition = |condition: Value| {
        let arguments =
            json!({"name": "x", "dataset": "d/s", "reps": 1, "new_conditions": [condition]});
        expect_string(&host.call_tool("eval_plan_draft", arguments)["experimentId"])
    };
    let direct_id = draft_with_condition(
        json!({"id": "redirected", "from": "base", "endpoint": "https://other.example/v1"}),
    );
    let inherited_id =
        draft_with_condition(json!({"id": "copy", "from": "redirected", "model": "m"}));

    for (experiment_id, condition_id) in [(&direct_id, "redirected"), (&inherited_id, "copy")] {
        let expected_hint = format!("conditions provision {condition_id}");
        deployment.assert_cli_fails(
            &["run", experiment_id, "--yes", "--unconfined"],
            &["PROVISION_REQUIRED", &expected_hint],
        );
    }

    let provisioned = deployment.run_cli_line("conditions provision redirected");
    assert_eq!(provisioned["conditions"][0]["status"], "ready");
    deployment.run_experiment(&direct_id, &[]);
    assert_eq!(
        deployment.read_answer_file(&direct_id, "t0-redirected-rep1", "solve.md"),
        "https://other.example/v1\n"
    );
}

#[test]
fn second_service_on_the_same_home_is_refused() {
    let deployment = TestDeployment::new();
    let mut command = deployment.create_command(SERVICE);
    let output = command.args(["--listen", "127.0.0.1:0"]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_contains_all(&format_output(&output), &["already using this home"]);
    deployment.run_cli(&["list"]);
}

/// The status of one gRPC call.
#[derive(Debug)]
struct CallResult {
    path: String,
    code: Code,
    reason: Option<String>,
}

/// Calls each method of `service` with an empty message.
async fn call_every_method(url: &str, token: &str, service: &str) -> Vec<CallResult> {
    let mut client = Grpc::new(connect_grpc(url, token).await);
    let mut results = Vec::new();
    for method in DESCRIPTOR_POOL
        .get_service_by_name(service)
        .unwrap()
        .methods()
    {
        let path = format!("/{service}/{}", method.name());
        let codec = ProstCodec::<(), ()>::default();
        client.ready().await.unwrap();
        let response = client
            .unary(Request::new(()), path.parse().unwrap(), codec)
            .await;

        let error = response.err();
        results.push(CallResult {
            path,
            code: error.as_ref().map_or(Code::Ok, tonic::Status::code),
            reason: error.as_ref().and_then(refusal::get_reason),
        });
    }
    assert!(results.len() >= 4, "{service} has too few methods");
    results
}

async fn is_listed_by_reflection(url: &str, token: &str, service: &str) -> bool {
    let mut client = ServerReflectionClient::new(connect_grpc(url, token).await);
    let requests = tokio_stream::once(ServerReflectionRequest {
        message_request: Some(MessageRequest::ListServices(String::new())),
        ..Default::default()
    });
    let Ok(response) = client.server_reflection_info(requests).await else {
        return false;
    };
    let listing = response.into_inner().message().await;
    format!("{listing:?}").contains(service)
}
