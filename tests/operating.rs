//! TLS, logs, metrics, the audit log, backups and pruning.

use std::{fs, net::TcpStream, os::unix::fs::MetadataExt};

use serde_json::{Value, json};

use crate::support::{process::Server, *};

#[test]
fn servers_refuse_plaintext_beyond_loopback() {
    let deployment = TestDeployment::new_stopped();
    for program in [SERVICE, GATEWAY] {
        let mut command = deployment.create_command(program);
        let output = command.args(["--listen", "0.0.0.0:0"]).output().unwrap();
        assert_contains_all(
            &format_output(&output),
            &["beyond loopback", "--allow-plaintext"],
        );
    }
}

#[test]
fn both_servers_serve_tls_and_clients_verify_the_certificate() {
    let mut deployment = TestDeployment::new_stopped();
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let certificate_path = deployment.write_file("cert.pem", identity.cert.pem());
    let key_path = deployment.write_file("key.pem", identity.signing_key.serialize_pem());
    let tls_flags = ["--tls-cert", &certificate_path, "--tls-key", &key_path];
    deployment.service_arguments = tls_flags.map(str::to_owned).into();
    deployment.start_service();
    let plaintext_url = deployment.url.clone();
    deployment.url = plaintext_url.replace("http:", "https:");

    let create_tls_command = |program: &str, arguments: &[&str]| {
        let mut command = deployment.create_command(program);
        command
            .env("DSH_EVAL_CA_FILE", &certificate_path)
            .args(arguments);
        command
    };
    let run_with_tls = |program: &str, arguments: &[&str]| {
        create_tls_command(program, arguments).output().unwrap()
    };
    let gateway = Server::start(
        create_tls_command(GATEWAY, &["--listen", "127.0.0.1:0"]).args(tls_flags),
        &deployment.get_path("gateway.log"),
    );

    // A connection that never starts its handshake must not block other connections.
    let _idle_connection = TcpStream::connect(gateway.url.trim_start_matches("https://")).unwrap();
    wait_until("the gateway reaches the service", || {
        let output = run_with_tls(GATEWAY, &["status", "--gateway", &gateway.url]);
        format_output(&output).contains("preset eval: ready")
    });
    assert!(run_with_tls(CLI, &["list"]).status.success());

    for (url, is_healthy) in [
        (&deployment.url, true),
        (&gateway.url, true),
        (&plaintext_url, false),
    ] {
        let output = run_with_tls(SERVICE, &["--check-health", url]);
        assert_eq!(output.status.success(), is_healthy, "{url}");
    }

    let other_identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    deployment.write_file("other.pem", other_identity.cert.pem());
    let output = create_tls_command(CLI, &["list"])
        .env("DSH_EVAL_CA_FILE", "other.pem")
        .output()
        .unwrap();
    assert_contains_all(&format_output(&output), &["TLS failed", "DSH_EVAL_CA_FILE"]);
}

#[test]
fn calls_are_recorded_in_logs_metrics_and_audit_log() {
    const HTTP_TRACE_ID: &str = "0af7651916cd43dd8448eb211c80319c";
    const STDIO_TRACE_ID: &str = "1111651916cd43dd8448eb211c80319c";
    let format_traceparent = |trace_id: &str| format!("00-{trace_id}-b7ad6b7169203331-01");

    let mut deployment = TestDeployment::new_stopped();
    deployment.service_arguments = vec!["--log-format".into(), "json".into()];
    deployment.start_service();
    deployment.add_dataset(2, &[]);
    deployment.add_shell_conditions("echo right >answer", &["a"]);
    let gateway = deployment.start_gateway_at("127.0.0.1:0", &["--log-format", "json"]);

    // The trace id of an HTTP call reaches the logs of both servers.
    let agent_headers = [
        ("authorization", &*deployment.read_authorization("agent")),
        ("content-type", "application/json"),
        ("traceparent", &format_traceparent(HTTP_TRACE_ID)),
    ];
    let response = send_http_request(
        &format!("{}/tools/call", gateway.url),
        &agent_headers,
        Some(r#"{"name": "eval_cells"}"#),
    );
    assert_contains_all(&response.body, &["\"isError\":false"]);
    let gateway_records = read_trace(&deployment, "gateway.log", HTTP_TRACE_ID);
    assert!(
        gateway_records
            .iter()
            .any(|record| record["tool"] == "eval_cells")
    );
    let service_records = read_trace(&deployment, "service.log", HTTP_TRACE_ID);
    assert!(
        service_records
            .iter()
            .any(|record| record["route"] == "/dsheval.v1.DshEval/ListCells")
    );

    // So does the trace id in the `_meta` of an MCP call.
    let meta = json!({"traceparent": format_traceparent(STDIO_TRACE_ID)});
    let mut host = deployment.connect_host();
    host.send_request("tools/call", json!({"name": "eval_cells", "_meta": meta}));
    assert!(!read_trace(&deployment, "service.log", STDIO_TRACE_ID).is_empty());

    // Metrics count cells, requests and tool calls, and require a token.
    let experiment_id = deployment.draft_experiment("a", &[]);
    deployment.run_experiment(&experiment_id, &[]);
    deployment.assert_cli_fails(&["cancel", &experiment_id], &["NOT_RUNNING"]);
    let service_metrics_url = format!("{}/metrics", deployment.url);
    assert_contains_all(
        &send_http_request(&service_metrics_url, &agent_headers, None).body,
        &[
            r#"dsh_eval_cells_total{outcome="completed"} 2"#,
            concat!(
                "dsh_eval_request_seconds_count",
                r#"{route="/dsheval.v1.Lab/CancelRun",code="FailedPrecondition"} 1"#
            ),
        ],
    );
    assert_contains_all(
        &send_http_request(&format!("{}/metrics", gateway.url), &agent_headers, None).body,
        &[
            "dsh_eval_ready 1",
            r#"dsh_eval_tool_call_seconds_count{tool="eval_cells",outcome="OK"} 1"#,
        ],
    );
    let response = send_http_request(&service_metrics_url, &[], None);
    assert_eq!(response.status, 401);

    // The audit log records the operator's writes from every interface, and survives a kill.
    let operator_authorization = deployment.read_authorization("operator");
    let operator_header = ("authorization", operator_authorization.as_str());
    send_http_request(
        &format!("{}/lab/experiments/{experiment_id}/archive", deployment.url),
        &[operator_header],
        Some("archived=true"),
    );
    for operation in ["status", "cancel"] {
        let body = json!({"line": format!("{operation} {experiment_id}")});
        send_http_request(
            &format!("{}/command", deployment.url),
            &[operator_header, ("content-type", "application/json")],
            Some(&body.to_string()),
        );
    }
    deployment.restart_service();

    let audit_log = deployment.run_cli(&["audit"]);
    let (slash_command_entry, entries) = expect_array(&audit_log["entries"]).split_first().unwrap();
    assert_eq!(slash_command_entry["outcome"], "Refused");
    let expected_operations = [
        "archive",
        "CancelRun",
        "StartRun",
        "CreateCondition",
        "AddHarness",
        "AddDataset",
    ];
    assert_eq!(get_column(entries, "verb"), json!(expected_operations));
    let id = &experiment_id;
    assert_eq!(
        get_column(entries, "subject"),
        json!([id, id, id, "a", "harness.json", "d"])
    );
    assert_eq!(
        get_column(&entries[..3], "outcome"),
        json!(["200", "FailedPrecondition", "Ok"])
    );
}

#[test]
fn backup_taken_during_a_run_restores_and_finishes_the_run() {
    const TASK_COUNT: usize = 12;
    let deployment = TestDeployment::new();
    deployment.add_dataset(TASK_COUNT, &[]);
    deployment.write_file("home/homes/sh/settings", "retained");
    let gate = deployment.add_gated_conditions(
        "head -c 400000 /dev/urandom >big; [ -s $HOME/settings ] && echo right >answer",
        &["a"],
    );
    let experiment_id = deployment.draft_experiment("a", &[]);
    let run_id = deployment.start_run(&experiment_id, &["--concurrency", "1"]);

    // At the time of the backup, one cell is done and the next is blocked at the gate.
    gate.wait_for_subjects(1);
    gate.open_for_cell(&deployment.list_active_cell_ids(&run_id)[0]);
    wait_until("the first cell is done", || {
        deployment.run_cli(&["status", &run_id])["buckets"]["done"] == 1
    });
    gate.wait_for_subjects(1);
    deployment.run_cli_line("backup backup.tar");
    deployment.assert_cli_line_fails("backup backup.tar", &["exists already"]);

    let mut restored = TestDeployment::new_stopped();
    let backup_file = fs::File::open(deployment.get_path("backup.tar")).unwrap();
    tar::Archive::new(backup_file)
        .unpack(restored.get_path("home"))
        .unwrap();
    assert!(!restored.get_path("home/operator.token").exists());
    restored.start_service();
    let store_metadata = fs::metadata(restored.get_path("home/store")).unwrap();
    assert_eq!(store_metadata.mode() & 0o77, 0);
    let status = restored.run_cli(&["status", &run_id]);
    assert_eq!(status["status"], "running");
    assert_eq!(status["buckets"]["done"], 1);

    gate.open_for_all();
    restored.wait_for_status(&run_id, "judging");
    let cells = restored.list_cells(&run_id);
    assert_eq!(cells.len(), TASK_COUNT);
    for cell in cells {
        assert_eq!(cell["score"], 1);
        let cell_id = expect_string(&cell["missionId"]);
        let answer = restored.read_answer_file(&run_id, &cell_id, "answer");
        assert_eq!(answer, "right\n");
    }
}

#[test]
fn prune_removes_only_blobs_that_no_open_run_references() {
    let deployment = TestDeployment::new();
    deployment.add_dataset(2, &[]);
    deployment.add_shell_conditions(
        "head -c 400000 /dev/urandom >big; head -c 400000 /dev/zero >&2; echo right | tee answer",
        &["a"],
    );
    let closed_id = deployment.draft_experiment("a", &[]);
    let open_id = deployment.draft_experiment("a", &[]);
    deployment.run_experiment(&closed_id, &[]);
    deployment.run_experiment(&open_id, &[]);
    deployment.run_cli(&["close", &closed_id]);
    let report = deployment.run_cli(&["report", &closed_id]);
    let blob_directory = deployment.get_path("home/store/blobs");
    let count_blobs = || fs::read_dir(&blob_directory).unwrap().count();

    let result = deployment.run_cli_line("prune --older-than 1");
    assert_eq!(result["runs"], json!([]));
    let dry_run = deployment.run_cli_line("prune --older-than 0 --dry-run");
    assert_eq!(expect_array(&dry_run["runs"]).len(), 1);
    assert_eq!(count_blobs(), 5);

    let result = deployment.run_cli_line("prune --older-than 0");
    assert!(result["bytes"].as_u64().unwrap() > 800_000);
    assert_eq!(count_blobs(), 3);
    assert_eq!(deployment.run_cli(&["report", &closed_id]), report);
    assert_eq!(
        deployment.read_answer_file(&closed_id, "t0-a-rep1", "solve.md"),
        "right\n"
    );
    deployment.assert_cli_fails(
        &["show", &closed_id, "big", "--answer", "t0-a-rep1"],
        &["pruned"],
    );
    for experiment_id in [&closed_id, &open_id] {
        deployment.run_cli(&["export", experiment_id, "--out", "bundles"]);
    }

    deployment.add_shell_conditions("sleep 600", &["b"]);
    deployment.start_run(&deployment.draft_experiment("b", &[]), &[]);
    deployment.assert_cli_line_fails("prune --older-than 0", &["BUSY"]);
}

/// Parses a JSON log, and returns its records that have `trace_id`.
fn read_trace(deployment: &TestDeployment, log_name: &str, trace_id: &str) -> Vec<Value> {
    fs::read_to_string(deployment.get_path(log_name))
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|record| record["trace_id"] == trace_id)
        .collect()
}
