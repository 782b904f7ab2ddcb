//! Races, overload, corrupted files and oversized input.

use std::{fs, sync::Barrier, thread};

use dsh_eval_proto::{
    refusal,
    v1::{
        CellRef, ReadArtifactRequest, ReviewRunRequest, RunOptions, StartRunRequest,
        lab_client::LabClient,
    },
};
use dsh_eval_transport::client::AuthorizedChannel;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::runtime::{self, Runtime};

use crate::support::*;

const THREAD_COUNT: usize = 8;

#[test]
fn racing_drafts_analyses_and_approvals_each_succeed_once() {
    let deployment = TestDeployment::new();
    deployment.add_dataset(1, &[]);
    deployment.add_shell_conditions("true", &["a"]);
    let gateway = deployment.start_gateway();
    let authorization = deployment.read_authorization("agent");
    let call_tool = |name: &str, arguments: Value| -> Value {
        let url = format!("{}/tools/call", gateway.url);
        let headers = [
            ("authorization", authorization.as_str()),
            ("content-type", "application/json"),
        ];
        let body = json!({"name": name, "arguments": arguments}).to_string();
        serde_json::from_str(&send_http_request(&url, &headers, Some(&body)).body).unwrap()
    };

    let drafts = run_concurrently(|thread_index| {
        let condition = json!({"id": "b", "from": "a", "model": format!("m{thread_index}")});
        let arguments = json!({"name": "n", "dataset": "d/s", "new_conditions": [condition]});
        call_tool("eval_plan_draft", arguments)
    });
    let success_index = find_only_success(&drafts);
    let library = deployment.run_cli_line("conditions list");
    assert_eq!(
        library["conditions"][1]["model"]["declared"],
        format!("m{success_index}")
    );
    let experiment_id = expect_string(&drafts[success_index]["value"]["experimentId"]);

    let writes = run_concurrently(|thread_index| {
        let arguments = json!({
            "experiment": experiment_id,
            "path": "analysis/a.md",
            "content": thread_index.to_string(),
        });
        call_tool("eval_analysis_write", arguments)
    });
    let analysis = deployment.run_cli(&["show", &experiment_id, "a.md"]);
    assert_eq!(analysis["content"], find_only_success(&writes).to_string());

    let options = Some(RunOptions {
        unconfined: true,
        ..Default::default()
    });
    let review = create_runtime().block_on(async {
        let request = ReviewRunRequest {
            experiment: experiment_id.clone(),
            options,
        };
        let mut client = connect_lab(&deployment).await;
        client.review_run(request).await.unwrap().into_inner()
    });
    let request = StartRunRequest {
        experiment: experiment_id,
        options,
        approval: review.approval.unwrap(),
    };
    let starts = run_concurrently(|_| {
        create_runtime().block_on(async {
            let mut client = connect_lab(&deployment).await;
            client.start_run(request.clone()).await
        })
    });
    assert_eq!(starts.iter().filter(|start| start.is_ok()).count(), 1);
    assert_eq!(deployment.list_experiments().len(), 1);
}

#[test]
fn damaged_archive_is_reported_and_does_not_affect_other_cells() {
    let deployment = TestDeployment::new();
    deployment.add_dataset(3, &[]);
    deployment.add_shell_conditions(
        "head -c 400000 /dev/urandom >big; echo right | tee answer >z",
        &["a"],
    );
    let experiment_id = deployment.draft_experiment("a", &[]);
    deployment.run_experiment(&experiment_id, &[]);
    let get_archive_path = |cell_id: &str| {
        let cell = deployment.run_cli(&["cell", "show", &experiment_id, cell_id]);
        let hash = expect_string(&cell["attempts"][0]["workspace"]["archive"]["sha"]);
        deployment.get_path(&format!("home/store/blobs/{hash}"))
    };

    let corrupted_path = get_archive_path("t0-a-rep1");
    let mut bytes = fs::read(&corrupted_path).unwrap();
    bytes[200_000] ^= 1;
    fs::write(&corrupted_path, bytes).unwrap();
    fs::remove_file(get_archive_path("t1-a-rep1")).unwrap();

    for cell_id in ["t0-a-rep1", "t1-a-rep1"] {
        deployment.assert_cli_fails(
            &["show", &experiment_id, "big", "--answer", cell_id],
            &["ARCHIVE_DAMAGED", "backup"],
        );
    }
    deployment.assert_cli_fails(
        &["export", &experiment_id, "--out", "out"],
        &["ARCHIVE_DAMAGED"],
    );
    let intact_file = deployment.read_answer_file(&experiment_id, "t2-a-rep1", "z");
    assert_eq!(intact_file, "right\n");
    let report = deployment.run_cli(&["report", &experiment_id]);
    assert_eq!(report["conditions"][0]["mean"], 1);
}

#[test]
fn overload_by_stalled_readers_is_shed_and_does_not_block_runs() {
    let deployment = TestDeployment::new();
    deployment.add_dataset(1, &[]);
    deployment.add_shell_conditions("head -c 20000000 /dev/zero >&2", &["a"]);
    let run_id = deployment.start_run(&deployment.draft_experiment("a", &[]), &[]);
    deployment.wait_for_status(&run_id, "judging");
    let request = ReadArtifactRequest {
        cell: Some(CellRef {
            run: run_id,
            cell: "t0-a-rep1".into(),
        }),
        path: "transcript/solve.stderr".into(),
        attempt: None,
    };

    // Each reader takes one message and then holds its stream open.
    let runtime = create_runtime();
    let mut streams = Vec::new();
    for _ in 0..70 {
        streams.push(runtime.block_on(async {
            let mut client = connect_lab(&deployment).await;
            let mut stream = client.read_artifact(request.clone()).await?.into_inner();
            stream.message().await?;
            Ok::<_, tonic::Status>(stream)
        }));
    }
    assert_eq!(streams.iter().filter(|stream| stream.is_ok()).count(), 64);
    let status = streams.pop().unwrap().unwrap_err();
    assert_eq!(refusal::get_reason(&status).unwrap(), "OVERLOADED");

    let cells = deployment.run_experiment(&deployment.draft_experiment("a", &[]), &[]);
    assert_eq!(cells[0]["outcome"], "completed");
}

#[test]
fn gateway_sheds_overload_while_the_service_is_suspended() {
    let deployment = TestDeployment::new();
    let service = deployment.service.as_ref().unwrap();
    let mut host = deployment.connect_host();
    host.list_tools();

    service.send_signal(Signal::STOP);
    for request_id in 100..1200 {
        host.send_message(&json!({
            "jsonrpc": "2.0",
            "id": request_id,
            "method": "tools/call",
            "params": {"name": "eval_conditions"},
        }));
    }
    let first_response = host.receive_message();
    service.send_signal(Signal::CONT);

    assert_contains_all(
        &first_response.to_string(),
        &["too many calls", "OVERLOADED"],
    );
}

#[test]
#[cfg(target_os = "linux")]
fn oversized_input_is_refused_within_a_memory_limit() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    const MEMORY_LIMIT_BYTES: u64 = 256 << 20;

    // Each level has nine aliases of the level before it.
    let mut alias_bomb = String::from("a0: &a0 [x]\n");
    for level in 1..12 {
        let aliases = vec![format!("*a{}", level - 1); 9].join(",");
        alias_bomb += &format!("a{level}: &a{level} [{aliases}]\n");
    }
    let deployment = TestDeployment::new();
    deployment.add_dataset(1, &[("items/t0/grading/rubric.yml", &alias_bomb)]);
    deployment.add_shell_conditions("true", &["a"]);

    let service_pid = Pid::from_child(&deployment.service.as_ref().unwrap().child);
    let read_memory_bytes = |field: &str| {
        let status = fs::read_to_string(format!("/proc/{service_pid}/status")).unwrap();
        let (_, remainder) = status.split_once(field).unwrap();
        let kibibytes = remainder.split_whitespace().next().unwrap();
        kibibytes.parse::<u64>().unwrap() << 10
    };
    let data_limit = Some(read_memory_bytes("VmData:") + MEMORY_LIMIT_BYTES);
    let limits = Rlimit {
        current: data_limit,
        maximum: data_limit,
    };
    prlimit(Some(service_pid), Resource::Data, limits).unwrap();
    // The allocator has reserved more than it uses, so the peak resident size is checked too.
    let assert_peak_within_limit = |input_name: &str| {
        let peak_bytes = read_memory_bytes("VmHWM:");
        assert!(
            peak_bytes < MEMORY_LIMIT_BYTES,
            "{input_name}: {peak_bytes} bytes"
        );
    };

    for (file_name, content, expected_error) in [
        ("deep.json", "[".repeat(1 << 20), "limit"),
        ("deep.yml", "[".repeat(1 << 20), "limit"),
        ("block.yml", "- ".repeat(1 << 19), "limit"),
        ("bomb.yml", alias_bomb, "bomb.yml"),
        (
            "large.json",
            json!("x".repeat(3 << 20)).to_string(),
            "2 MiB",
        ),
    ] {
        deployment.write_file(file_name, content);
        deployment.assert_cli_fails(&["draft", file_name], &[expected_error]);
        assert_peak_within_limit(file_name);
    }

    let create_ids =
        |count: usize| -> Value { (0..count).map(|index| format!("i{index}")).collect() };
    for (pointer, value, expected_error) in [
        ("/dataset/items", create_ids(100_001), "limit is 100000"),
        ("/conditions", create_ids(33), "limit is 32"),
        ("/stages", create_ids(33), "limit is 32"),
        ("/reps", json!(i64::MAX), "limit is 1000000"),
        ("/judge/samples", json!(26), "limit is 25"),
        ("/retry/infrastructure", json!(11), "limit is 10"),
        ("/budget/activeMinutes", json!(1e300), "limit is 10080"),
    ] {
        let mut plan = json!({
            "dataset": {"items": ["t0"]},
            "conditions": ["a"],
            "stages": [],
            "reps": 1,
            "judge": {"samples": 1},
            "retry": {"infrastructure": 1},
            "budget": {"activeMinutes": 1},
        });
        *plan.pointer_mut(pointer).unwrap() = value;
        deployment.write_file("plan.json", plan.to_string());
        deployment.assert_cli_line_fails("draft plan.json", &[expected_error]);
        assert_peak_within_limit(pointer);
    }

    let experiment_id = deployment.draft_experiment("a", &[]);
    let long_model = "m".repeat(70_000);
    let long_id = "b".repeat(101);
    for (command_line, expected_error) in [
        (format!("run {experiment_id} --yes"), "RUBRIC_UNPARSEABLE"),
        (
            format!("run {experiment_id} --yes --concurrency 257"),
            "256",
        ),
        (
            format!("conditions new b --from a --model {long_model}"),
            "64 KiB",
        ),
        (format!("conditions new {long_id} --from a"), "100"),
    ] {
        deployment.assert_cli_line_fails(&command_line, &[expected_error]);
    }

    let mut host = deployment.connect_host();
    host.assert_tool_fails(
        "eval_analysis_write",
        json!({"experiment": experiment_id, "path": "analysis/a", "content": "x".repeat(2 << 20)}),
        &["1 MiB"],
    );
    host.assert_tool_fails("eval_cells", json!({"limit": 1001}), &["1000"]);
    assert_peak_within_limit("commands and tool calls");
}

/// Calls `operation` with each thread's index, on threads that start together.
fn run_concurrently<T: Send>(operation: impl Fn(usize) -> T + Sync) -> [T; THREAD_COUNT] {
    let barrier = Barrier::new(THREAD_COUNT);
    let run_thread = &|thread_index| {
        barrier.wait();
        operation(thread_index)
    };
    thread::scope(|scope| {
        let handles = std::array::from_fn(|index| scope.spawn(move || run_thread(index)));
        handles.map(|handle| handle.join().unwrap())
    })
}

/// Asserts that exactly one tool result is a success, and returns its index.
#[track_caller]
fn find_only_success(results: &[Value]) -> usize {
    let success_indices: Vec<usize> = (0..results.len())
        .filter(|index| results[*index]["isError"] == false)
        .collect();
    assert_eq!(success_indices.len(), 1, "{results:?}");
    success_indices[0]
}

fn create_runtime() -> Runtime {
    runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
}

async fn connect_lab(deployment: &TestDeployment) -> LabClient<AuthorizedChannel> {
    LabClient::new(connect_grpc(&deployment.url, &deployment.read_token("operator")).await)
}
