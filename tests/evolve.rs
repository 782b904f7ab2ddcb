//! The evolve loop, through its tools and its command line. It does not need the service.

use std::{fs, process::Output, thread};

use serde_json::{Value, json};

use crate::{
    hosts::{DSH_VERSIONS, assert_host_finishes, create_dsh_command},
    support::{
        mcp::McpHost,
        model::{MockModel, Reply},
        plugin::{create_plugin_source, write_plugins},
        *,
    },
};

const SIGNAL_ID: &str = "tool_error:fetch_page";

#[test]
fn retry_wrapper_is_staged_measured_solidified_and_loaded_after_restart() {
    let deployment = TestDeployment::new_stopped();
    let mut host = connect_evolve_host(&deployment);
    let mut evolve_tools = host.list_tool_names();
    evolve_tools.retain(|name| name.starts_with("evolve_"));
    assert_eq!(evolve_tools.len(), 10);
    let status = host.call_tool("evolve_status", json!({}));
    assert_eq!(status["shouldPropose"], false);
    assert!(!deployment.get_path(".evolve").exists());

    // Failed calls accumulate into a signal.
    for _ in 0..20 {
        host.get_tool_result("fetch_page", json!({"url": "u"}));
    }
    let analysis = host.call_tool("evolve_analysis", json!({}));
    let expected_signal = json!({
        "id": SIGNAL_ID,
        "count": 10,
        "status": "ready",
        "errors": [["HTTP 429 [PLUGIN_FAILED]", 10]],
    });
    assert_eq!(analysis["ready"], json!([expected_signal]));

    // The candidate is staged, validated and mounted, in that order only.
    let candidate = host.call_tool("evolve_abstract", json!({"stage": true}));
    assert_eq!(candidate["manifest"]["id"], "retry-fetch_page");
    host.assert_tool_fails("evolve_mount", json!({}), &["next step", "validate"]);
    let validation = host.call_tool("evolve_validate", json!({}));
    assert_eq!(validation["errors"], json!([]));
    host.call_tool("evolve_mount", json!({}));
    assert!(has_tool(&mut host, "retry_fetch_page"));
    host.wait_for_tool_list_change();

    // The trial continues in a new gateway, and passes after 10 calls.
    let mut host = connect_evolve_host(&deployment);
    for call_count in 0..10 {
        let score = host.call_tool("evolve_score", json!({}));
        assert_eq!(score["passed"], false, "after {call_count} calls");
        let result = host.call_tool("retry_fetch_page", json!({"arguments": {"url": "u"}}));
        assert_eq!(result["value"], "u");
    }
    let score = host.call_tool("evolve_score", json!({}));
    assert_eq!(score["basis"], "measured");
    assert_eq!(score["samples"], json!(10));
    assert_eq!(score["successDelta"], json!(5.0));
    assert_eq!(score["retryDelta"], json!(-5.0));
    assert_eq!(score["passed"], true);

    // Only the command line can confirm.
    for arguments in [json!({}), json!({"confirm": true})] {
        host.assert_tool_fails(
            "evolve_solidify",
            arguments,
            &[
                "tool-gateway evolve solidify --confirm",
                "CONFIRMATION_REQUIRED",
            ],
        );
    }
    assert_evolve_fails(&deployment, "solidify", "the first 3");
    assert_eq!(run_evolve(&deployment, "solidify --confirm")["version"], 1);

    // A new gateway loads the solidified tool, but only with the preset `evolve`.
    let mut host = connect_evolve_host(&deployment);
    let result = host.call_tool("retry_fetch_page", json!({"arguments": {"url": "v"}}));
    assert_eq!(result["value"], "v");
    let status = host.call_tool("evolve_status", json!({}));
    assert_eq!(status["ready"], json!([]));
    let loadout = run_evolve(&deployment, "loadout");
    let entry_path = expect_string(&loadout["evolved"][0]["entryPath"]);
    assert!(entry_path.ends_with("evolved/retry-fetch_page/v1/plugin.js"));
    let events = run_evolve(&deployment, "events --tail 2");
    assert_eq!(
        get_column(expect_array(&events), "event"),
        json!(["scored", "solidified"])
    );
    assert!(!has_tool(
        &mut deployment.connect_host(),
        "retry_fetch_page"
    ));
}

#[test]
fn running_gateway_applies_rollback_revert_and_disable_from_the_command_line() {
    let deployment = TestDeployment::new_stopped();
    let mut host = connect_evolve_host(&deployment);
    let mut call_helper_after_change = || {
        host.wait_for_tool_list_change();
        let mut response = host.send_request("tools/call", json!({"name": "helper"}));
        response["result"]["structuredContent"]["value"].take()
    };

    for version in 1..=4 {
        mount_helper(&deployment, &format!("return {version}"));
        assert_eq!(call_helper_after_change(), version);
        assert_evolve_fails(&deployment, "score", "NO_BASELINE");

        let failing_score = "score --samples 9 --success-delta 0 --retry-delta 1";
        assert_evolve_fails(&deployment, failing_score, "retries are up");
        assert_evolve_fails(&deployment, "solidify --confirm", "SCORE_FAILED");

        let passing_score = "score --samples 10 --success-delta 2 --retry-delta -1";
        assert_eq!(run_evolve(&deployment, passing_score)["basis"], "reported");
        assert_evolve_fails(&deployment, "solidify", "reported, not measured");
        run_evolve(&deployment, "solidify --confirm");
    }

    mount_helper(
        &deployment,
        "return (await ctx.tools.execute({name: 'evolve_rollback'})).error.message",
    );
    assert_eq!(
        call_helper_after_change(),
        "a plugin cannot steer the evolve loop"
    );
    assert_eq!(run_evolve(&deployment, "rollback")["state"], "rolled_back");
    assert_eq!(call_helper_after_change(), 4);

    run_evolve(&deployment, "revert mine");
    assert_eq!(call_helper_after_change(), 3);

    run_evolve(&deployment, "disable mine");
    assert_eq!(call_helper_after_change(), Value::Null);
    let listing = run_evolve(&deployment, "list");
    assert_eq!(expect_array(&listing["mine"]["versions"]).len(), 4);

    run_evolve(&deployment, "enable mine");
    assert_eq!(call_helper_after_change(), 3);
    assert_evolve_fails(&deployment, "revert mine --to 5", "VERSION_NOT_FOUND");

    // A solidified file that was edited is not loaded.
    deployment.write_file(
        ".evolve/evolved/mine/v3/plugin.js",
        create_helper_source("return 'changed'"),
    );
    let mut host = connect_evolve_host(&deployment);
    assert!(!has_tool(&mut host, "helper"));
    assert!(has_tool(&mut host, "evolve_status"));
}

#[test]
fn invalid_candidates_are_refused_and_three_failures_lock_the_signal() {
    let deployment = TestDeployment::new_stopped();
    // Forbidden names inside strings and property names are permitted.
    let valid_source =
        create_helper_source("const fs = {eval: 'new Function require(\"http\")'}; return fs.eval");
    let invalid_manifests = [
        (json!({"kind": "agent"}), "kind must be"),
        (json!({"inject": ["tools", "shell"]}), "may inject only"),
        (json!({"constraints": {"shell": true}}), "must be false"),
        (json!({"id": "my-Session-fix"}), "forbidden word"),
    ];
    let invalid_sources = [
        (
            format!("{valid_source}//{}", "x".repeat(32 << 10)),
            "32 KiB",
        ),
        (
            format!("import net from 'net';{valid_source}"),
            "it imports",
        ),
        (
            create_helper_source("await import('ht' + 'tp')"),
            "import()",
        ),
        (create_helper_source("(0, eval)('1')"), "uses eval"),
        (create_helper_source("new Function('1')"), "uses Function"),
        (
            format!("(() => {{}}).constructor('1');{valid_source}"),
            "not a function",
        ),
        (
            valid_source.replace("['tools']", "['tools', 'dshEval']"),
            "its code may inject",
        ),
        ("export function apply() {}".into(), "registers no tool"),
        (create_plugin_source(&[("eval_cells", "")]), "is taken"),
        (create_plugin_source(&[("fetch_page", "")]), "is taken"),
        ("throw new Error('at load')".into(), "at load"),
    ];
    let mut cases = Vec::new();
    for (manifest_overrides, expected_error) in invalid_manifests {
        cases.push((manifest_overrides, valid_source.clone(), expected_error));
    }
    for (source, expected_error) in invalid_sources {
        cases.push((json!({}), source, expected_error));
    }

    let stage_command = format!("stage candidate --signal-kind {SIGNAL_ID}");
    for three_cases in cases.chunks(3) {
        for (manifest_overrides, source, expected_error) in three_cases {
            write_candidate(&deployment, manifest_overrides, source);
            run_evolve(&deployment, &stage_command);
            assert_evolve_fails(&deployment, "validate", expected_error);
        }
        assert_evolve_fails(&deployment, &stage_command, "STAGNANT");
        let status = run_evolve(&deployment, "status");
        assert_eq!(status["stagnant"], json!([SIGNAL_ID]));

        // Other signals are not locked.
        run_evolve(
            &deployment,
            "stage candidate --signal-kind tool_error:other",
        );
        run_evolve(&deployment, "rollback");
        run_evolve(&deployment, "unlock tool_error");
    }

    write_candidate(&deployment, &json!({"id": "../up"}), &valid_source);
    assert_evolve_fails(&deployment, &stage_command, "ARGUMENT_INVALID");

    // Exactly one of several concurrent commands starts a trial.
    write_candidate(&deployment, &json!({}), &valid_source);
    let outputs = thread::scope(|scope| {
        let handles = [(); 6].map(|()| scope.spawn(|| execute_evolve(&deployment, &stage_command)));
        handles.map(|handle| handle.join().unwrap())
    });
    let success_count = outputs
        .iter()
        .filter(|output| output.status.success())
        .count();
    assert_eq!(success_count, 1);

    // A candidate that was edited after validation is not mounted.
    let trial_id = expect_string(&run_evolve(&deployment, "validate")["trial"]["trialId"]);
    deployment.write_file(
        &format!(".evolve/candidates/{trial_id}/plugin.js"),
        create_plugin_source(&[("other", "")]),
    );
    assert_evolve_fails(&deployment, "mount", "CANDIDATE_CHANGED");
}

#[test]
#[ignore = "needs dsh"]
fn dsh_reports_outcomes_of_its_own_tools_and_calls_a_script_plugin() {
    let patch_path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/examples/plugins/cordis.patch.yml"
    );
    for version in DSH_VERSIONS {
        let deployment = TestDeployment::new();
        let gateway_flags = ["--preset", "evolve", "--patch", patch_path];
        let gateway = deployment.start_gateway_at("127.0.0.1:0", &gateway_flags);
        let mut arguments = split_arguments("host dsh --global");
        arguments.extend(["--out", "row dir", "--gateway", &gateway.url]);
        deployment.run_cli(&arguments);

        // The model reads two files that do not exist, calls `greet`, and finishes.
        let model = MockModel::start(|request| {
            let messages = request["messages"].to_string();
            if messages.contains("Hello, Ada!") {
                Reply::Text("FINISHED".into())
            } else if messages.contains("SECRET-2") {
                Reply::ToolCall("greet", json!({"name": "Ada"}))
            } else if messages.contains("SECRET-1") {
                Reply::ToolCall("read", json!({"file_path": "SECRET-2"}))
            } else {
                Reply::ToolCall("read", json!({"file_path": "SECRET-1"}))
            }
        });
        assert_host_finishes(
            create_dsh_command(&deployment, version, "headless", &model).arg("Go"),
        );

        let expected_signals =
            json!([{"id": "tool_error:read", "count": 2, "status": "ready", "errors": []}]);
        wait_until("both failed calls are recorded", || {
            run_evolve(&deployment, "analysis")["points"] == expected_signals
        });
        let call_log = fs::read_to_string(deployment.get_path(".evolve/calls.jsonl")).unwrap();
        assert_eq!(call_log.lines().count(), 3, "{call_log}");
        assert!(!call_log.contains("SECRET"), "{call_log}");
    }
}

/// Writes a plugin whose tool `fetch_page` fails on every other call.
fn write_flaky_plugin(deployment: &TestDeployment) {
    let body = "if (++count % 2) throw new Error('HTTP 429'); return args.url";
    let source = create_plugin_source(&[("fetch_page", body)]);
    write_plugins(deployment, &[("flaky.js", &source)]);
}

/// Connects a host to a new gateway that has the preset `evolve` and the flaky plugin.
fn connect_evolve_host(deployment: &TestDeployment) -> McpHost {
    write_flaky_plugin(deployment);
    deployment.connect_host_with_flags(&["--patch", "rows.yml", "--preset", "evolve"])
}

fn has_tool(host: &mut McpHost, tool_name: &str) -> bool {
    host.list_tool_names().iter().any(|name| name == tool_name)
}

fn execute_evolve(deployment: &TestDeployment, command_line: &str) -> Output {
    let mut command = deployment.create_command(GATEWAY);
    command.arg("evolve").args(split_arguments(command_line));
    command.output().unwrap()
}

/// Runs a `tool-gateway evolve` command that must succeed, and parses its output.
#[track_caller]
fn run_evolve(deployment: &TestDeployment, command_line: &str) -> Value {
    let output = execute_evolve(deployment, command_line);
    let output_text = format_output(&output);
    assert!(output.status.success(), "{command_line}: {output_text}");
    serde_json::from_str(&output_text).unwrap()
}

#[track_caller]
fn assert_evolve_fails(deployment: &TestDeployment, command_line: &str, expected_error: &str) {
    let output = execute_evolve(deployment, command_line);
    let output_text = format_output(&output);
    let exit_code = output.status.code();
    assert_eq!(exit_code, Some(1), "{command_line}: {output_text}");
    assert_contains_all(&output_text, &[expected_error]);
}

fn create_helper_source(body: &str) -> String {
    create_plugin_source(&[("helper", body)])
}

/// Writes the directory `candidate`, with the id `mine` unless `manifest_overrides` changes it.
fn write_candidate(deployment: &TestDeployment, manifest_overrides: &Value, source: &str) {
    let defaults = json!({
        "id": "mine",
        "kind": "tool",
        "inject": ["tools"],
        "entry": "plugin.js",
        "constraints": {"network": false, "shell": false},
    });
    let manifest = override_members(defaults, manifest_overrides);
    deployment.write_file("candidate/manifest.json", format!("\u{feff}{manifest}"));
    deployment.write_file("candidate/plugin.js", source);
}

/// Stages, validates and mounts a candidate whose tool `helper` has `body`.
fn mount_helper(deployment: &TestDeployment, body: &str) {
    write_candidate(deployment, &json!({}), &create_helper_source(body));
    run_evolve(deployment, "stage candidate --signal-kind tool_error");
    run_evolve(deployment, "validate");
    run_evolve(deployment, "mount");
}
