//! Throughput of small concurrent calls, startup time and idle memory.

use std::{
    thread,
    time::{Duration, Instant},
};

use dsh_eval_proto::v1::{AnnotateCellRequest, CellRef, lab_client::LabClient};
use serde_json::json;

use crate::{
    clients::{HttpClient, call_tool, create_runtime},
    measurement::{
        Startup, compute_median, measure_latency, measure_milliseconds, measure_seconds,
        measure_throughput,
    },
    support::{GATEWAY, TestDeployment, connect_grpc, mcp::McpHost},
};

const ROUND_COUNT: u64 = 9;
const TOOL_LIST_TIMEOUT: Duration = Duration::from_secs(30);
const PLUGIN_PATCH_PATH: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/examples/plugins/cordis.patch.yml"
);

pub fn measure_load() {
    let mut deployment = TestDeployment::new();
    let startups: Vec<_> = (0..ROUND_COUNT)
        .map(|_| measure_startup(&mut deployment))
        .collect();
    println!(
        "start to tools listed {:.0} ms; the idle pair {:.0} MiB, {:.0} private",
        compute_median(startups.iter().map(|startup| startup.milliseconds)),
        compute_median(startups.iter().map(|startup| startup.resident_mebibytes)),
        compute_median(startups.iter().map(|startup| startup.private_mebibytes)),
    );

    let gateway = deployment.start_gateway();
    let recovery_milliseconds = measure_slowest_recovery(&mut deployment, &gateway.url);
    println!("service back to tools listed, at worst {recovery_milliseconds:.0} ms");

    let token = deployment.read_token("agent");
    let call_rate = measure_tool_throughput(&gateway.url, &token, "eval_cells");
    println!("empty listings over MCP HTTP, 16 in flight: {call_rate:.0} a second");

    deployment.add_dataset(100, &[]);
    deployment.add_shell_conditions("true", &["a"]);
    let experiment_id = deployment.draft_experiment("a", &[]);
    let run_id = deployment.start_run(&experiment_id, &["--external"]);
    let annotation_rate = measure_annotation_throughput(&deployment, &run_id);
    println!("durable annotations over gRPC, 8 clients: {annotation_rate:.0} a second");

    for preset in ["eval", "evolve"] {
        measure_plugin(&deployment, preset);
    }
}

/// Returns the calls per second of a tool without arguments, over MCP HTTP with 16 in flight.
pub fn measure_tool_throughput(server_url: &str, token: &str, tool_name: &str) -> f64 {
    measure_throughput(16, |session_index| {
        let client = HttpClient::new(token);
        move |call_index| {
            let message = json!({
                "jsonrpc": "2.0",
                "id": call_index,
                "method": "tools/call",
                "params": {"name": tool_name, "arguments": {}},
            });
            let response = client.send_mcp_message(server_url, session_index, &message.to_string());
            assert!(response.contains("\"isError\":false"), "{response}");
        }
    })
}

/// Returns the new annotations per second on the first 100 tasks of a run, from 8 clients.
pub fn measure_annotation_throughput(deployment: &TestDeployment, run_id: &str) -> f64 {
    // The service ignores a repeated payload, so each measurement needs its own.
    let nonce = &jiff::Timestamp::now().to_string();
    let token = deployment.read_token("operator");
    measure_throughput(8, |client_index| {
        let runtime = create_runtime();
        let mut client = LabClient::new(runtime.block_on(connect_grpc(&deployment.url, &token)));
        move |call_index| {
            let request = AnnotateCellRequest {
                cell: Some(CellRef {
                    run: run_id.into(),
                    cell: format!("t{}-a-rep1", call_index % 100),
                }),
                ns: "metrics".into(),
                payload_json: json!([nonce, client_index, call_index]).to_string(),
            };
            let response = runtime.block_on(client.annotate_cell(request)).unwrap();
            assert!(response.get_ref().added);
        }
    })
}

/// Restarts the service and starts a gateway.
pub fn measure_startup(deployment: &mut TestDeployment) -> Startup {
    let client = HttpClient::new(&deployment.read_token("agent"));
    deployment.kill_service();
    let (gateway, seconds) = measure_seconds(|| {
        deployment.start_service();
        let gateway = deployment.start_gateway();
        poll_until("the tools are listed", || {
            client.are_tools_listed(&gateway.url, 0)
        });
        gateway
    });

    let service = deployment.service.as_ref().unwrap();
    Startup::new(seconds, &[gateway.child.id(), service.child.id()])
}

/// Returns the most milliseconds from a restart of the service until the gateway lists the tools.
fn measure_slowest_recovery(deployment: &mut TestDeployment, gateway_url: &str) -> f64 {
    let client = HttpClient::new(&deployment.read_token("agent"));
    let mut max_milliseconds = 0.0_f64;
    for round in 0..ROUND_COUNT {
        deployment.kill_service();
        poll_until("the tools are unlisted", || {
            !client.are_tools_listed(gateway_url, 0)
        });
        // Each round restarts at another phase of the gateway's reconnection interval.
        thread::sleep(Duration::from_millis(200 + 11 * round));

        let milliseconds = measure_milliseconds(|| {
            deployment.start_service();
            poll_until("the tools are listed", || {
                client.are_tools_listed(gateway_url, 0)
            });
        });
        max_milliseconds = max_milliseconds.max(milliseconds);
    }
    max_milliseconds
}

fn measure_plugin(deployment: &TestDeployment, preset: &str) {
    let mut command = deployment.create_command(GATEWAY);
    command.args(["--patch", PLUGIN_PATCH_PATH, "--preset", preset]);
    let (mut host, startup_seconds) =
        measure_seconds(|| McpHost::connect(&mut command, deployment.root()));

    let call_latency = measure_latency(|| call_tool(&mut host, "greet", &json!({"name": "Ada"})));
    println!(
        "a TypeScript plugin in the preset {preset}: {:.0} ms to start, \
         {call_latency:.2} ms a call",
        startup_seconds * 1000.0
    );
}

/// Polls every millisecond. The interval of `wait_until` would dominate these measurements.
fn poll_until(description: &str, condition: impl Fn() -> bool) {
    let start_time = Instant::now();
    while !condition() {
        assert!(
            start_time.elapsed() < TOOL_LIST_TIMEOUT,
            "timed out after {TOOL_LIST_TIMEOUT:?} waiting until {description}"
        );
        thread::sleep(Duration::from_millis(1));
    }
}
