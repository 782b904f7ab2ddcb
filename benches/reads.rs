//! The latency of each read, on a small store and on one that is 100 times as large.

use dsh_eval_proto::v1::{DraftPlanRequest, ListCellsRequest, dsh_eval_client::DshEvalClient};
use dsh_eval_transport::client::AuthorizedChannel;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::{
    clients::{HttpClient, call_tool, create_runtime},
    finished_run::FinishedRun,
    measurement::{measure_latencies, measure_latency},
    support::{connect_grpc, expect_string, mcp::McpHost},
};

/// A path that does not start with `/` is relative to the run's pages.
const PAGE_PATHS: [&str; 13] = [
    "/",
    "/?q=draft+99",
    "/?q=none",
    "/lab/new",
    "design",
    "run",
    "run?show=failed",
    "run?q=t99",
    "run?q=none",
    "cell?cell=t7-b-rep2",
    "answers",
    "results",
    "review",
];

pub fn compare_read_latencies(small_run: &FinishedRun, large_run: &FinishedRun) {
    let runtime = create_runtime();
    let mut targets = [
        Target::new(small_run, &runtime, 100),
        Target::new(large_run, &runtime, 10_000),
    ];

    println!("median ms at 1,000 cells and 100 experiments, and at 100,000 and 10,000");
    compare_tools(&mut targets);
    compare_operation(&mut targets, "gRPC, 100 cells", |target| {
        let request = ListCellsRequest {
            run_id: target.run.run_id.clone(),
            limit: Some(100),
            ..Default::default()
        };
        runtime
            .block_on(target.grpc_client.list_cells(request))
            .unwrap()
    });
    compare_operation(&mut targets, "dsh-eval status", |target| {
        target
            .run
            .deployment
            .run_cli(&["status", &target.run.run_id])
    });
    for path in PAGE_PATHS {
        compare_operation(&mut targets, &format!("page {path}"), |target| {
            target.get_page(path)
        });
    }
    // It adds experiments, so it follows the reads.
    compare_tool(
        &mut targets,
        "eval_plan_draft",
        ", 100 and 10,000 tasks",
        |_| json!({"name": "n", "dataset": "d/s", "conditions": ["a", "b"]}),
    );

    let [_, large_target] = &mut targets;
    print_result_sizes(large_target);
    measure_reads_during_run(large_target);
}

/// A deployment to read from, with a client for each interface.
struct Target<'a> {
    run: &'a FinishedRun,
    grpc_client: DshEvalClient<AuthorizedChannel>,
    http_client: HttpClient,
    host: McpHost,
}

impl<'a> Target<'a> {
    /// Adds drafts to the run's deployment until it has `experiment_count` experiments.
    fn new(run: &'a FinishedRun, runtime: &Runtime, experiment_count: usize) -> Self {
        let deployment = &run.deployment;
        let agent_token = deployment.read_token("agent");
        let channel = runtime.block_on(connect_grpc(&deployment.url, &agent_token));
        let mut grpc_client = DshEvalClient::new(channel);
        for number in 1..experiment_count {
            let request = DraftPlanRequest {
                name: format!("draft {number}"),
                dataset: "d/s".into(),
                items: vec!["t1".into()],
                conditions: vec!["a".into(), "b".into()],
                ..Default::default()
            };
            runtime.block_on(grpc_client.draft_plan(request)).unwrap();
        }

        Self {
            run,
            grpc_client,
            http_client: HttpClient::new(&deployment.read_token("operator")),
            host: deployment.connect_host(),
        }
    }

    fn get_page(&self, path: &str) -> String {
        let service_url = &self.run.deployment.url;
        let url = if path.starts_with('/') {
            format!("{service_url}{path}")
        } else {
            format!("{service_url}/lab/experiments/{}/{path}", self.run.run_id)
        };
        self.http_client.get_text(&url)
    }
}

fn compare_tools(targets: &mut [Target; 2]) {
    compare_tool(targets, "eval_conditions", "", |_| json!({}));
    compare_tool(
        targets,
        "eval_plan_validate",
        "",
        |run| json!({"experiment": run.experiment_id}),
    );
    compare_tool(
        targets,
        "eval_run_status",
        "",
        |run| json!({"run_id": run.run_id}),
    );
    compare_tool(targets, "eval_cells", ", experiments", |_| json!({}));
    compare_tool(
        targets,
        "eval_cells",
        ", a run",
        |run| json!({"run_id": run.run_id}),
    );
    compare_tool(
        targets,
        "eval_cells",
        ", 100 filtered",
        |run| json!({"run_id": run.run_id, "bucket": "done", "condition": "b", "limit": 100}),
    );
    compare_tool(
        targets,
        "eval_experiment_get",
        "",
        |run| json!({"experiment": run.experiment_id}),
    );
    compare_tool(
        targets,
        "eval_experiment_get",
        ", a file",
        |run| json!({"experiment": run.experiment_id, "answer": "t7-b-rep2", "file": "answer"}),
    );
    compare_tool(targets, "eval_analysis_write", "", |run| {
        json!({
            "experiment": run.experiment_id,
            "path": "analysis/a.md",
            "content": "Text",
            "overwrite": true,
        })
    });
}

fn compare_tool(
    targets: &mut [Target; 2],
    tool_name: &str,
    label_suffix: &str,
    build_arguments: fn(&FinishedRun) -> Value,
) {
    compare_operation(targets, &format!("{tool_name}{label_suffix}"), |target| {
        call_tool(&mut target.host, tool_name, &build_arguments(target.run));
    });
}

/// Prints the latency of `operation` on the small and the large target, and their ratio.
fn compare_operation<T>(
    targets: &mut [Target; 2],
    label: &str,
    operation: impl Fn(&mut Target) -> T,
) {
    let [small, large] = measure_latencies(|index| operation(&mut targets[index]));
    println!(
        "{label:<40} {small:>8.2} {large:>8.2} {:>6.1}×",
        large / small
    );
}

fn print_result_sizes(target: &mut Target) {
    let arguments = json!({"run_id": target.run.run_id, "limit": 50});
    let result = target.host.get_tool_result("eval_cells", arguments);
    let text_size = expect_string(&result["content"][0]["text"]).len();
    let json_size = format!("{:#}", result["structuredContent"]).len();
    println!("text for 50 cells: {text_size} bytes, against {json_size} of indented JSON");
}

fn measure_reads_during_run(target: &mut Target) {
    let FinishedRun {
        deployment,
        experiment_id,
        ..
    } = target.run;
    let run_id = deployment.start_run(experiment_id, &["--max-cells", "20000"]);

    let arguments = json!({"run_id": run_id, "condition": "b", "limit": 100});
    let cells_latency = measure_latency(|| call_tool(&mut target.host, "eval_cells", &arguments));
    let arguments = json!({"experiment": experiment_id});
    let results_latency =
        measure_latency(|| call_tool(&mut target.host, "eval_experiment_get", &arguments));
    println!(
        "while a run fills both cores: 100 of its cells {cells_latency:.2} ms, \
         its results {results_latency:.2} ms"
    );

    assert_eq!(
        deployment.run_cli(&["status", &run_id])["status"],
        "running"
    );
    deployment.run_cli(&["cancel", &run_id]);
}
