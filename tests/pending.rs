//! The gateway registers and unregisters the eval tools as the service's health changes.

use dsh_eval_proto::gateway::{
    CallToolRequest, Catalog, GetStatusRequest, ListToolsRequest, Origin, WatchToolsRequest,
    tool_gateway_client::ToolGatewayClient,
};
use rustix::process::{Pid, Signal, WaitOptions, waitpid};
use serde_json::{Value, json};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::support::{
    mcp::{McpHost, TOOLS},
    *,
};

#[test]
fn tool_list_follows_late_start_kill_suspension_and_drain_of_the_service() {
    let mut deployment = TestDeployment::new_stopped();
    let mut host = deployment.connect_host();
    assert!(host.list_tool_names().is_empty());
    let capabilities = &host.initialize_result["capabilities"];
    assert_eq!(capabilities["tools"]["listChanged"], true);
    deployment.start_service();
    assert_tools_are_added(&mut host);

    deployment.kill_service();
    assert_tools_are_removed(&mut host);
    deployment.start_service();
    assert_tools_are_added(&mut host);

    let service = deployment.service.as_mut().unwrap();
    service.send_signal(Signal::STOP);
    waitpid(Some(Pid::from_child(&service.child)), WaitOptions::UNTRACED).unwrap();
    // A call that is in flight when the keepalive times out also gets a response.
    host.assert_tool_fails("eval_cells", json!({}), &["waiting for dshEval"]);
    assert_tools_are_removed(&mut host);
    service.send_signal(Signal::CONT);
    assert_tools_are_added(&mut host);

    service.send_signal(Signal::TERM);
    assert_tools_are_removed(&mut host);
    assert!(service.child.wait().unwrap().success());
}

#[test]
fn host_of_the_stateless_protocol_is_notified_of_tool_list_changes() {
    let mut deployment = TestDeployment::new_stopped();
    let mut host = McpHost::spawn(&mut deployment.create_command(GATEWAY), deployment.root());
    let meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    let response = host.send_request("tools/list", json!({"_meta": meta}));
    assert_eq!(response["result"]["tools"], json!([]));

    host.send_message(&json!({
        "jsonrpc": "2.0",
        "id": "listen",
        "method": "subscriptions/listen",
        "params": {"_meta": meta, "notifications": {"toolsListChanged": true}},
    }));
    assert_eq!(
        host.receive_message()["method"],
        "notifications/subscriptions/acknowledged"
    );

    deployment.start_service();
    host.wait_for_tool_list_change();
    let response = host.send_request("tools/list", json!({"_meta": meta}));
    let tools = expect_array(&response["result"]["tools"]);
    assert_eq!(get_column(tools, "name"), json!(TOOLS));
}

#[tokio::test]
async fn health_endpoints_and_grpc_api_report_the_same_state() {
    let mut deployment = TestDeployment::new();
    deployment.kill_service();
    let gateway = deployment.start_gateway();
    let channel = connect_grpc(&gateway.url, &deployment.read_token("agent")).await;
    let mut client = ToolGatewayClient::new(channel);
    let watch_response = client.watch_tools(WatchToolsRequest {}).await.unwrap();
    let mut updates = watch_response.into_inner();
    let mut receive_catalog = async || updates.message().await.unwrap().unwrap().catalog.unwrap();
    let create_call = |tool_name: &str| CallToolRequest {
        name: tool_name.into(),
        session_id: "s1".into(),
        ..Default::default()
    };

    // The service is down.
    assert_eq!(receive_catalog().await, Catalog::default());
    let pending_health = GatewayHealth {
        liveness_status: 200,
        readiness_status: 503,
        is_gateway_serving: true,
        is_eval_serving: false,
    };
    assert_eq!(check_health(&gateway.url).await, pending_health);
    let headers = [("authorization", &*deployment.read_authorization("agent"))];
    let response = send_http_request(&format!("{}/status", gateway.url), &headers, None);
    let status: Value = serde_json::from_str(&response.body).unwrap();
    assert_eq!(status["rows"][0]["state"], "pending");
    assert_eq!(status["rows"][0]["waitingFor"], json!(["dshEval"]));
    let result = client.call_tool(create_call("eval_cells")).await.unwrap();
    assert_eq!(result.get_ref().reason, "SERVICE_PENDING");

    // The service is up.
    deployment.start_service();
    let catalog = receive_catalog().await;
    let tool_names: Vec<&str> = catalog.tools.iter().map(|tool| &*tool.name).collect();
    assert_eq!(tool_names, TOOLS);
    let expected_origin = Origin {
        channel: "plugin".into(),
        owner: "@khorsheed/dsh-eval-tool".into(),
    };
    for tool in &catalog.tools {
        assert_eq!(tool.origin.as_ref(), Some(&expected_origin));
    }
    assert_eq!(catalog.sections[0].name, "tool:eval");
    assert_eq!(catalog.sections[0].order, 114);
    assert_eq!(catalog.commands[0].name, "eval");
    let listing = client.list_tools(ListToolsRequest {}).await.unwrap();
    assert_eq!(listing.into_inner().catalog, Some(catalog));
    let ready_health = GatewayHealth {
        readiness_status: 200,
        is_eval_serving: true,
        ..pending_health
    };
    assert_eq!(check_health(&gateway.url).await, ready_health);
    let status = client.get_status(GetStatusRequest {}).await.unwrap();
    assert_eq!(status.get_ref().rows[0].tools, TOOLS);
    let result = client.call_tool(create_call("eval_cells")).await.unwrap();
    assert_contains_all(&result.get_ref().text, &["session: s1"]);
    let error = client.call_tool(create_call("eval_run")).await.unwrap_err();
    assert_eq!(error.code(), tonic::Code::NotFound);

    // The service is down again.
    deployment.kill_service();
    assert_eq!(receive_catalog().await, Catalog::default());
}

#[test]
fn row_is_pending_until_a_rejected_agent_token_is_replaced() {
    let deployment = TestDeployment::new();
    let token_path = deployment.write_file("supplied.token", "not-the-token");
    let mut command = deployment.create_command(GATEWAY);
    command.env("DSH_EVAL_AGENT_TOKEN_FILE", token_path);
    let mut host = McpHost::connect(&mut command, deployment.root());
    host.assert_tool_fails(
        "eval_cells",
        json!({}),
        &["waiting for dshEval", "refused the agent token"],
    );

    deployment.write_file("supplied.token", deployment.read_token("agent"));
    assert_tools_are_added(&mut host);
}

#[tokio::test]
async fn tools_none_registers_only_the_slash_command() {
    let deployment = TestDeployment::new();
    deployment.write_file(
        "none.yml",
        "- {id: eval-tool, name: '@khorsheed/dsh-eval-tool', config: {tools: none}}",
    );
    let gateway = deployment.start_gateway_at("127.0.0.1:0", &["--patch", "none.yml"]);
    let channel = connect_grpc(&gateway.url, &deployment.read_token("agent")).await;
    let mut client = ToolGatewayClient::new(channel);

    let listing = client.list_tools(ListToolsRequest {}).await.unwrap();
    let catalog = listing.into_inner().catalog.unwrap();
    assert_eq!(catalog.tools.len(), 0);
    assert_eq!(catalog.sections.len(), 0);
    assert_eq!(catalog.commands.len(), 1);

    for (patch, expected_error) in [
        ("- {id: eval-tool, config: {tools: some}}", "tools: all"),
        ("- {id: other, disabled: true}", "matches no row"),
    ] {
        deployment.write_file("bad.yml", patch);
        let mut command = deployment.create_command(GATEWAY);
        command.args(["--dump-config", "--patch", "bad.yml"]);
        let output = command.output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert_contains_all(&format_output(&output), &[expected_error]);
    }
}

/// The results of the gateway's HTTP and gRPC health checks.
#[derive(Debug, PartialEq)]
struct GatewayHealth {
    liveness_status: u16,
    readiness_status: u16,
    is_gateway_serving: bool,
    is_eval_serving: bool,
}

async fn check_health(gateway_url: &str) -> GatewayHealth {
    let get_http_status =
        |path: &str| send_http_request(&format!("{gateway_url}{path}"), &[], None).status;
    let mut client = HealthClient::new(connect_grpc(gateway_url, "none").await);
    let mut is_serving = async |service: &str| {
        let request = HealthCheckRequest {
            service: service.into(),
        };
        client.check(request).await.unwrap().get_ref().status() == ServingStatus::Serving
    };
    GatewayHealth {
        liveness_status: get_http_status("/healthz"),
        readiness_status: get_http_status("/readyz"),
        is_gateway_serving: is_serving("").await,
        is_eval_serving: is_serving("dshEval").await,
    }
}

#[track_caller]
fn assert_tools_are_added(host: &mut McpHost) {
    host.wait_for_tool_list_change();
    assert_eq!(host.list_tool_names(), TOOLS);
    host.call_tool("eval_cells", json!({}));
}

#[track_caller]
fn assert_tools_are_removed(host: &mut McpHost) {
    host.wait_for_tool_list_change();
    assert!(host.list_tool_names().is_empty());
    host.assert_tool_fails(
        "eval_cells",
        json!({}),
        &["waiting for dshEval", "SERVICE_PENDING"],
    );
}
