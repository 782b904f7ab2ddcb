//! The complete workflow through third-party clients.

use std::{
    io::{BufRead, BufReader, Write},
    process::Stdio,
};

use serde_json::{Value, json};

use crate::{flow::set_up_example, support::*};

const AGENT_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/agent.mjs");

/// Adds the criterion `D`, which passes exactly when the default probe's criterion fails.
const INVERSE_PROBE: &str = r#"import { readFileSync, writeFileSync } from "node:fs";
import { parseArgs } from "node:util";

const options = { cell: { type: "string" }, out: { type: "string" } };
const { cell, out } = parseArgs({ options }).values;
const pass = readFileSync(`${cell}/answer`, "utf8") !== "right\n";
const verdict = { schema: "dataseek.verdict/1", criterion: "D", pass, evidence: "" };
writeFileSync(out, JSON.stringify(verdict));"#;

#[test]
#[ignore = "needs Node and the MCP SDK"]
fn official_typescript_sdk_completes_the_workflow() {
    for transport in ["stdio", "http"] {
        let mut deployment = TestDeployment::new();
        set_up_example(&deployment);
        deployment.kill_service();
        let gateway = deployment.start_gateway();
        let agent_token = deployment.read_token("agent");
        let mut agent = deployment
            .create_command(get_required_path("DSH_EVAL_NODE"))
            .args([AGENT_SCRIPT, transport, GATEWAY, &gateway.url, &agent_token])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut output_lines = BufReader::new(agent.stdout.take().unwrap()).lines();
        let mut read_line = || output_lines.next().unwrap().unwrap();

        assert_eq!(read_line(), "waiting");
        deployment.start_service();
        let experiment_id = read_line();
        let run_id = deployment.start_run(&experiment_id, &[]);
        writeln!(agent.stdin.take().unwrap(), "{run_id}").unwrap();
        let results: Value = serde_json::from_str(&read_line()).unwrap();
        assert!(agent.wait().unwrap().success());

        assert_eq!(results, deployment.run_cli(&["report", &experiment_id]));
        let analysis = deployment.run_cli(&["show", &experiment_id, "sdk.md"]);
        assert_contains_all(&expect_string(&analysis["content"]), &["#!/bin/sh"]);
    }
}

#[test]
#[ignore = "needs grpcurl"]
fn grpcurl_completes_the_workflow_through_reflection() {
    let deployment = TestDeployment::new();
    set_up_example(&deployment);
    let gateway = deployment.start_gateway();
    let call_service = |role: &str, method: &str, request: &Value| {
        run_grpcurl(&deployment, &deployment.url, role, method, request)
    };
    let call_lab = |role: &str, method: &str, request: &Value| {
        call_service(role, &format!("dsheval.v1.Lab/{method}"), request)
    };
    let call_tool = |name: &str, arguments: Value| {
        let method = "toolgateway.v1.ToolGateway/CallTool";
        let request = json!({"name": name, "arguments": arguments});
        run_grpcurl(&deployment, &gateway.url, "agent", method, &request).unwrap()["value"].take()
    };

    let health_request = json!({"service": "dshEval"});
    let health = call_service("agent", "grpc.health.v1.Health/Check", &health_request).unwrap();
    assert_eq!(health["status"], "SERVING");

    let plan = json!({
        "name": "grpcurl",
        "dataset": "examples/shell",
        "conditions": ["hasty"],
        "reps": 1,
    });
    let experiment_id = call_tool("eval_plan_draft", plan)["experimentId"].take();
    let review = call_lab(
        "operator",
        "ReviewRun",
        &json!({"experiment": experiment_id}),
    )
    .unwrap();
    let start_request = json!({"experiment": experiment_id, "approval": review["approval"]});
    let refusal = call_lab("agent", "StartRun", &start_request).unwrap_err();
    assert_contains_all(&refusal, &["PermissionDenied"]);

    let run = call_lab("operator", "StartRun", &start_request).unwrap();
    let run_id = expect_string(&run["runId"]);
    let final_progress = call_lab("operator", "WatchRun", &json!({"run": run_id})).unwrap();
    assert_eq!(final_progress["scored"], 16);
    let experiment = call_tool("eval_experiment_get", json!({"experiment": experiment_id}));
    assert_eq!(
        experiment["results"],
        deployment.run_cli(&["report", &run_id])
    );

    let analysis = json!({"experiment": experiment_id, "path": "analysis/a.md", "content": "Done"});
    let response = call_service("agent", "dsheval.v1.DshEval/WriteAnalysis", &analysis).unwrap();
    assert_eq!(response["created"], true);
}

#[test]
#[ignore = "needs Node"]
fn javascript_probe_produces_a_verdict() {
    let node = get_required_path("DSH_EVAL_NODE");
    let search_path = format!("{}:/usr/bin:/bin", node.parent().unwrap().display());
    let mut deployment = TestDeployment::new_stopped();
    deployment.service_environment = vec![("PATH".into(), search_path)];
    deployment.start_service();
    deployment.add_dataset(1, &[("verify/probes/inverse.mjs", INVERSE_PROBE)]);
    deployment.add_shell_conditions("echo right >answer", &["a"]);

    let experiment_id = deployment.draft_experiment("a", &[]);
    assert_eq!(
        deployment.run_experiment(&experiment_id, &[])[0]["score"],
        0.5
    );
}

/// Calls `method` with the token of `role`. Returns the last response message, or else the output.
fn run_grpcurl(
    deployment: &TestDeployment,
    url: &str,
    role: &str,
    method: &str,
    request: &Value,
) -> Result<Value, String> {
    let authorization = format!("authorization: Bearer {}", deployment.read_token(role));
    let output = deployment
        .create_command(get_required_path("DSH_EVAL_GRPCURL"))
        .args([
            "-plaintext",
            "-H",
            &authorization,
            "-d",
            &request.to_string(),
        ])
        .args([url.trim_start_matches("http://"), method])
        .output()
        .unwrap();

    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    match messages.last() {
        Some(message) if output.status.success() => Ok(message.unwrap()),
        _ => Err(format_output(&output)),
    }
}
