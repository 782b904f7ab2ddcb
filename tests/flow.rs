//! The main workflow, from a draft to an analysis.

use std::{
    fs,
    net::TcpStream,
    path::Path,
    process::{Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{
    mcp::{McpHost, TOOLS},
    repo::{Repo, copy_directory, snapshot_directory},
    *,
};

/// Registers the bundled example with the commands of the documentation.
pub fn set_up_example(deployment: &TestDeployment) -> Repo {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples");
    let repo = Repo::new_empty(deployment.get_path("tasks"));
    copy_directory(&examples.join("tasks"), &repo.path);
    repo.commit_files(&[]);
    copy_directory(&examples.join("subjects"), &deployment.get_path("subjects"));

    deployment.run_cli_line("dataset add examples tasks");
    deployment.run_cli_line("harness add subjects/harness.yaml");
    deployment.run_cli_line("conditions add subjects/hasty.yaml");
    repo
}

#[test]
fn tools_and_cli_agree_from_draft_to_analysis() {
    let deployment = TestDeployment::new();
    let repo = set_up_example(&deployment);
    let repo_snapshot = snapshot_directory(&repo.path);
    let mut host = deployment.connect_host();

    // The agent drafts and validates.
    let library = host.call_tool("eval_conditions", json!({}));
    assert_eq!(
        library["datasets"],
        json!([{"id": "examples/shell", "stages": ["solve"], "items": 16}])
    );
    let arguments = json!({
        "name": "细心 or hasty",
        "question": "Which?",
        "dataset": "examples/shell",
        "conditions": ["hasty"],
        "new_conditions": [{"id": "careful", "from": "hasty", "model": "careful"}],
    });
    let draft = host.call_tool("eval_plan_draft", arguments);
    let experiment_id = expect_string(&draft["experimentId"]);
    assert_eq!(
        draft["approveCommand"],
        format!("dsh-eval run {experiment_id}")
    );
    let row = host.call_tool("eval_cells", json!({}))["rows"][0].take();
    assert_eq!(row["status"], "pending-approval");
    assert_eq!(row["originSession"], "会话-1");
    assert_eq!(row["factors"], json!(["model.declared"]));
    let validation = host.call_tool("eval_plan_validate", json!({"experiment": experiment_id}));
    assert_eq!(
        row["validation"],
        json!({"ok": true, "errors": 0, "warnings": validation["warningsTotal"]})
    );
    assert_eq!(
        validation,
        deployment.run_cli(&["validate", &experiment_id])
    );

    // The operator approves.
    let run = deployment.run_cli(&["run", &experiment_id, "--yes", "--wait", "--unconfined"]);
    let run_id = expect_string(&run["runId"]);
    let status = host.call_tool("eval_run_status", json!({"run_id": run_id}));
    assert_eq!(status["status"], "judging");
    assert_eq!(status["resultsReady"], true);
    assert_eq!(
        status["buckets"],
        json!({"ready": 0, "scheduled": 0, "blocked": 0, "active": 0, "done": 96})
    );
    assert_eq!(status, deployment.run_cli(&["status", &experiment_id]));

    // Both read the same results.
    let cells = host.collect_pages("eval_cells", json!({"run_id": run_id}), "cells");
    assert_eq!(
        clear_elapsed_times(cells.clone()),
        clear_elapsed_times(deployment.list_cells(&run_id))
    );
    let arguments = json!({"experiment": experiment_id});
    let answers = host.collect_pages("eval_experiment_get", arguments, "answers");
    for key in ["missionId", "score", "state", "annotations"] {
        assert_eq!(get_column(&answers, key), get_column(&cells, key));
    }
    let report =
        host.call_tool("eval_experiment_get", json!({"experiment": run_id}))["results"].take();
    assert_eq!(report, deployment.run_cli(&["report", &experiment_id]));
    assert_eq!(report, run["results"]);
    assert_eq!(
        host.call_tool("eval_cells", json!({}))["rows"],
        deployment.run_cli(&["list"])["rows"]
    );
    assert_eq!(
        host.call_tool("eval_conditions", json!({})),
        deployment.run_cli_line("conditions list")
    );

    // An answer scores 1 if and only if it equals the reference solution.
    let mut hasty_pass_count = 0;
    let mut careful_pass_count = 0;
    for answer in &answers {
        let arguments =
            json!({"experiment": experiment_id, "answer": answer["cell"], "file": "solution.sh"});
        let solution = host.call_tool("eval_experiment_get", arguments);
        let reference_path = format!("subjects/answers/{}.sh", expect_string(&answer["task"]));
        let reference = fs::read_to_string(deployment.get_path(&reference_path)).unwrap();
        let expected_score = u32::from(solution["content"] == reference);
        assert_eq!(answer["score"], expected_score, "{answer}");
        if answer["condition"] == "careful" {
            careful_pass_count += expected_score;
        } else {
            hasty_pass_count += expected_score;
        }
    }
    assert!(hasty_pass_count < careful_pass_count);
    for (index, pass_count) in [(0, hasty_pass_count), (1, careful_pass_count)] {
        let condition = &report["conditions"][index];
        let expected_mean = f64::from(pass_count) / 48.0;
        let mean = condition["mean"].as_f64().unwrap();
        assert!((mean - expected_mean).abs() < 1e-6, "{condition}");
    }

    // The agent writes an analysis, and the operator closes the run.
    let content = "# Careful wins\n";
    host.call_tool(
        "eval_analysis_write",
        json!({"experiment": experiment_id, "path": "analysis/summary.md", "content": content}),
    );
    let analysis = deployment.run_cli(&["show", &experiment_id, "summary.md"]);
    assert_eq!(analysis["content"], content);
    deployment.run_cli(&["close", &experiment_id]);
    let status = host.call_tool("eval_run_status", json!({"run_id": run_id}));
    assert_eq!(status["status"], "done");

    assert!(
        repo_snapshot == snapshot_directory(&repo.path),
        "the dataset repository was modified"
    );
}

#[test]
fn demo_needs_only_a_shell_and_removes_its_files() {
    let deployment = TestDeployment::new_stopped();
    let temporary_directory = deployment.get_path("tmp");
    fs::create_dir(&temporary_directory).unwrap();

    let output = deployment
        .create_command(CLI)
        .arg("demo")
        .env("PATH", "/nowhere")
        .env("TMPDIR", &temporary_directory)
        .output()
        .unwrap();

    let output_text = format_output(&output);
    assert!(output.status.success(), "{output_text}");
    assert_contains_all(
        &output_text,
        &[
            "96 of 96 cells done",
            "careful is better",
            "0.896",
            "summary.md",
        ],
    );
    // The two entries are the root directory and `tmp`.
    assert_eq!(snapshot_directory(deployment.root()).len(), 2);
}

#[test]
fn up_prints_working_host_settings_and_stops_both_servers_on_sigterm() {
    let deployment = TestDeployment::new_stopped();
    let arguments = split_arguments("up --json --listen 127.0.0.1:0 --gateway-listen 127.0.0.1:0");
    let mut up_process = deployment
        .create_command(CLI)
        .args(arguments)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let stdout = up_process.stdout.take().unwrap();
    let mut json_values = serde_json::Deserializer::from_reader(stdout).into_iter::<Value>();
    let announcement = json_values.next().unwrap().unwrap();

    let mut gateway_command = create_host_command(&announcement["settings"]["mcpServers"]["eval"]);
    let tool_names = McpHost::connect(&mut gateway_command, deployment.root()).list_tool_names();
    let readiness_url = format!("{}/readyz", expect_string(&announcement["gateway"]));
    wait_until("the gateway is ready", || {
        send_http_request(&readiness_url, &[], None).status == 200
    });

    kill_process(Pid::from_child(&up_process), Signal::TERM).unwrap();
    assert!(up_process.wait().unwrap().success());
    assert_eq!(tool_names, TOOLS);
    for server in ["service", "gateway"] {
        let url = expect_string(&announcement[server]);
        let connection = TcpStream::connect(url.trim_start_matches("http://"));
        assert!(connection.is_err(), "the {server} is still listening");
    }
}

/// Builds the command that a host would run for an `mcpServers` entry, without `--stdio`,
/// which [`McpHost`] adds.
fn create_host_command(settings: &Value) -> Command {
    let mut command = Command::new(expect_string(&settings["command"]));
    for argument in expect_array(&settings["args"]) {
        if argument != "--stdio" {
            command.arg(expect_string(argument));
        }
    }
    command.env_clear();
    for (name, value) in settings["env"].as_object().unwrap() {
        command.env(name, expect_string(value));
    }
    command
}

/// Clears `inStateMs`, which depends on the time of the request.
fn clear_elapsed_times(mut cells: Vec<Value>) -> Vec<Value> {
    for cell in &mut cells {
        cell["inStateMs"] = Value::Null;
    }
    cells
}
