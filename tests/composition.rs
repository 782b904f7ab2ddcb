//! Profiles, patch layers and presets, and what each connection is granted.

use serde_json::{Value, json};

use crate::support::{fixtures::create_initialize_request, mcp::TOOLS, process::find_free_port, *};

/// A preset with its own token and no tools, and two broken presets.
const PRESETS_PATCH: &str = "- insert:
    - id: preset-quiet
      name: '@deepseek-ai/dsh-agent-preset'
      token: {file: quiet.token}
      config:
        id: quiet
        plugins: [{id: quiet-tool, name: '@khorsheed/dsh-eval-tool', config: {tools: none}}]
    - id: preset-unresolved
      name: '@deepseek-ai/dsh-agent-preset'
      config:
        id: unresolved
        plugins: [{id: valid, name: '@khorsheed/dsh-eval-tool'}, {id: absent, name: no-such-plugin}]
    - id: preset-provider
      name: '@deepseek-ai/dsh-agent-preset'
      config: {id: provider, plugins: [{id: link, name: '@khorsheed/dsh-eval'}]}
";

#[test]
fn patch_layers_apply_in_order() {
    let deployment = TestDeployment::new_stopped();
    let bundle_manifest = r#"{"dsh": {"bundle": {"patch": "./rows.yml"}}}"#;
    for (path, content) in [
        (
            "p/package.json",
            r#"{"dsh": {"profile": {"bundles": ["first", "./second"]}}}"#,
        ),
        ("p/node_modules/first/package.json", bundle_manifest),
        (
            "p/node_modules/first/rows.yml",
            "- insert:
              - {id: a, name: x, config: {x: 1, y: 2}}
              - {id: g, name: 'cordis:group', group: true, config: [{id: g1, name: x}]}",
        ),
        ("p/second/package.json", bundle_manifest),
        (
            "p/second/rows.yml",
            "\u{feff}- {id: a, config: {x: 2}}\r\n- {id: g, insert: [{id: g2, name: x}]}\r\n",
        ),
        (
            "p/cordis.patch.yml",
            "- {id: g1, disabled: true}\n- {id: a, inject: [dshEval]}",
        ),
        (
            "p/presets/mine/agent.cordis.yml",
            "- {id: eval-tool, name: '@khorsheed/dsh-eval-tool', config: {tools: all}}",
        ),
        ("last.yml", "- {id: a, name: x, config: {z: 3}}"),
    ] {
        deployment.write_file(path, content);
    }

    let rows = dump_config(&deployment, &["--profile", "p"]).unwrap();
    assert_eq!(find_by_id(&rows, "a")["config"], json!({"x": 2}));

    let rows = dump_config(&deployment, &["--profile", "p", "--patch", "last.yml"]).unwrap();
    assert_eq!(
        *find_by_id(&rows, "a"),
        json!({"id": "a", "name": "x", "inject": ["dshEval"], "config": {"z": 3}})
    );
    assert_eq!(
        find_by_id(&rows, "g")["config"],
        json!([{"id": "g1", "name": "x", "disabled": true}, {"id": "g2", "name": "x"}])
    );
    assert_eq!(
        find_by_id(&rows, "preset-mine")["config"]["plugins"][0]["config"],
        json!({"tools": "all"})
    );
}

#[test]
fn invalid_patch_is_refused_with_its_file_and_line() {
    let deployment = TestDeployment::new_stopped();
    for (patch, expected_substrings) in [
        (
            "- {id: eval, disabled: false}\n- {id: nobody, disabled: true}",
            ["bad.yml:2", "matches no row"],
        ),
        ("- {id: eval, name: other}", ["bad.yml:1", "with the name"]),
        (
            "- id: eval\n\n  disabled: !!js process.env.OFF",
            ["bad.yml:3", "!!js"],
        ),
        (
            "- insert:\n  - {id: a, name: x}\n  - {id: a, name: y}",
            ["bad.yml:3", "two rows"],
        ),
        ("- insert:\n  - {name: x}", ["bad.yml:2", "needs an `id`"]),
        (
            "- {id: eval, insert: [{id: a, name: x}]}",
            ["bad.yml:1", "no group"],
        ),
        (
            "# note\n- {id: eval-tool, config: {tools: some}}",
            ["bad.yml:2", "tools: none"],
        ),
        ("- {id: eval, disable: true}", ["bad.yml:1", "disable"]),
        ("id: eval", ["bad.yml:1", "must be a list"]),
        ("- [", ["bad.yml:", "not YAML"]),
    ] {
        deployment.write_file("bad.yml", patch);
        let error = dump_config(&deployment, &["--patch", "bad.yml"]).unwrap_err();
        assert_contains_all(&error, &expected_substrings);
    }

    let error = dump_config(&deployment, &["--preset", "absent"]).unwrap_err();
    assert_contains_all(&error, &["no preset", "eval"]);
}

#[test]
fn valid_patch_edit_is_reloaded_and_invalid_edit_is_reported() {
    let deployment = TestDeployment::new();
    deployment.write_file("live.yml", "[]");
    let gateway = deployment.start_gateway_at("127.0.0.1:0", &["--patch", "live.yml"]);
    let get_reload_error = || get_gateway_status(&deployment, &gateway.url)["reloadError"].take();
    let mut host = deployment.connect_host_with_flags(&["--patch", "live.yml"]);
    assert_eq!(host.list_tool_names(), TOOLS);

    deployment.write_file("live.yml", "[]\n- {");
    wait_until("the reload fails", || !get_reload_error().is_null());
    assert_contains_all(&expect_string(&get_reload_error()), &["live.yml:2"]);
    assert_eq!(host.list_tool_names(), TOOLS);

    deployment.write_file("live.yml", "- {id: eval-tool, disabled: true}");
    host.wait_for_tool_list_change();
    assert!(host.list_tool_names().is_empty());
    wait_until("the reload error is cleared", || {
        get_reload_error().is_null()
    });

    deployment.write_file("live.yml", "[]");
    host.wait_for_tool_list_change();
    assert_eq!(host.list_tool_names(), TOOLS);
}

#[test]
fn broken_preset_is_reported_and_does_not_affect_other_presets() {
    let deployment = TestDeployment::new();
    let gateway = start_gateway_with_presets(&deployment);

    let status = get_gateway_status(&deployment, &gateway.url);
    let eval_tools = expect_array(&find_by_id(&status["presets"], "eval")["tools"]);
    assert_eq!(get_column(eval_tools, "name"), json!(TOOLS));
    assert_eq!(eval_tools[0]["owner"], "@khorsheed/dsh-eval-tool");
    for (preset_id, expected_detail) in [
        ("unresolved", "no-such-plugin"),
        ("provider", "provides the service dshEval"),
    ] {
        let preset = find_by_id(&status["presets"], preset_id);
        assert_eq!(preset["state"], "broken");
        assert_eq!(preset["tools"], json!([]));
        assert_contains_all(&expect_string(&preset["detail"]), &[expected_detail]);
    }
    let sibling_row = find_by_id(&status["rows"], "valid");
    assert_contains_all(
        &expect_string(&sibling_row["detail"]),
        &["broken by the row absent"],
    );

    let mut command = deployment.create_command(GATEWAY);
    command.args(["status", "--gateway", &gateway.url]);
    assert_contains_all(
        &format_output(&command.output().unwrap()),
        &[
            "preset unresolved: broken",
            "tool eval_cells from @khorsheed/dsh-eval-tool",
        ],
    );
}

#[test]
fn token_grants_access_to_one_preset() {
    let deployment = TestDeployment::new();
    let gateway = start_gateway_with_presets(&deployment);
    let agent_token = deployment.read_token("agent");
    let post_to_gateway = |path: &str, token: &str, body: &Value| {
        post_json(&format!("{}{path}", gateway.url), token, None, body)
    };

    let initialize = create_initialize_request("2025-06-18");
    let response = post_to_gateway("/mcp/eval", &agent_token, &initialize);
    assert_contains_all(&response.body, &["eval_plan_draft"]);
    let response = post_to_gateway("/mcp/quiet", "quiet-secret", &initialize);
    assert_eq!(response.status, 200);
    assert!(!response.body.contains("instructions"));

    for (path, token, expected_status) in [
        ("/mcp/quiet", agent_token.as_str(), 403),
        ("/mcp/eval", "quiet-secret", 403),
        ("/mcp/unresolved", &agent_token, 403),
        ("/mcp", "x", 401),
        ("/mcp", "quiet-secret", 200),
    ] {
        let response = post_to_gateway(path, token, &initialize);
        assert_eq!(response.status, expected_status, "{path}");
    }

    let call = json!({"name": "eval_cells"});
    let response = post_to_gateway("/tools/call", "quiet-secret", &call);
    assert_contains_all(&response.body, &["TOOL_UNKNOWN"]);
    let response = post_to_gateway("/tools/call", &agent_token, &call);
    assert_contains_all(&response.body, &["\"isError\":false"]);
}

#[test]
fn mcp_session_survives_a_gateway_restart() {
    let deployment = TestDeployment::new();
    let address = format!("127.0.0.1:{}", find_free_port());
    let agent_token = deployment.read_token("agent");
    let session_id = Some("3f2b8c1e-7a54-4c1d-9e0b-5d6f7a8b9c0d");
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"});
    for _ in 0..2 {
        let gateway = deployment.start_gateway_at(&address, &[]);
        let url = format!("{}/mcp", gateway.url);
        let response = post_json(&url, &agent_token, session_id, &request);
        assert_eq!(response.status, 200, "{response:?}");
        assert_contains_all(&response.body, &TOOLS);
    }
}

#[test]
fn slash_command_requires_the_operator_token_and_controls_runs() {
    let deployment = TestDeployment::new();
    deployment.add_dataset(2, &[]);
    deployment.add_shell_conditions("echo right >answer", &["a"]);
    let experiment_id = deployment.draft_experiment("a", &[]);
    let post_command = |role: &str, line: &str| {
        let url = format!("{}/command", deployment.url);
        let body = json!({"line": line});
        post_json(&url, &deployment.read_token(role), None, &body)
    };
    let run_command = |line: &str| -> Value {
        serde_json::from_str(&post_command("operator", line).body).unwrap()
    };
    let assert_command_prints = |line: &str, expected_substrings: &[&str]| {
        let text = expect_string(&run_command(line)["text"]);
        assert_contains_all(&text, expected_substrings);
    };

    let response = post_command("agent", &format!("run {experiment_id}"));
    assert_eq!(response.status, 403);
    assert_command_prints("", &["run", "status", "cancel", "finalize", "conditions"]);
    assert_eq!(run_command("unknown")["isError"], true);
    assert_eq!(run_command("run absent")["isError"], true);

    assert_command_prints(" conditions provision a", &["Provisioned a"]);
    assert_command_prints(
        &format!("run {experiment_id} --dry-run --unconfined"),
        &["2 cells", "Nothing was started"],
    );
    assert_command_prints(
        &format!("run {experiment_id} --unconfined"),
        &["Started run-"],
    );
    deployment.wait_for_status(&experiment_id, "judging");
    assert_command_prints(&format!("status {experiment_id}"), &["judging, 2 of 2"]);
    assert_command_prints(&format!("finalize {experiment_id}"), &["0 refused"]);

    deployment.add_shell_conditions("sleep 600", &["b"]);
    let run_id = deployment.start_run(&deployment.draft_experiment("b", &[]), &[]);
    assert_command_prints(&format!("cancel {run_id}"), &["Cancelled"]);
}

/// Starts a gateway with [`PRESETS_PATCH`] and waits until it is ready.
fn start_gateway_with_presets(deployment: &TestDeployment) -> process::Server {
    deployment.write_file("presets.yml", PRESETS_PATCH);
    deployment.write_file("quiet.token", "quiet-secret\n");
    let gateway = deployment.start_gateway_at("127.0.0.1:0", &["--patch", "presets.yml"]);
    wait_until("the gateway is ready", || {
        get_gateway_status(deployment, &gateway.url)["ready"] == true
    });
    gateway
}

/// Runs `tool-gateway --dump-config`, and returns the composed rows or the error output.
fn dump_config(deployment: &TestDeployment, flags: &[&str]) -> Result<Value, String> {
    let mut command = deployment.create_command(GATEWAY);
    let output = command.arg("--dump-config").args(flags).output().unwrap();
    if !output.status.success() {
        return Err(format_output(&output));
    }
    Ok(dsh_eval_document::parse_yaml(&output.stdout).unwrap())
}

fn get_gateway_status(deployment: &TestDeployment, gateway_url: &str) -> Value {
    let mut command = deployment.create_command(GATEWAY);
    command.args(["status", "--json", "--gateway", gateway_url]);
    let output = command.output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", format_output(&output)))
}

#[track_caller]
fn find_by_id<'a>(list: &'a Value, id: &str) -> &'a Value {
    expect_array(list)
        .iter()
        .find(|element| element["id"] == id)
        .unwrap_or_else(|| panic!("no element has the id {id} in {list:#}"))
}

/// Posts `body` with the headers of an MCP client, including `session_id` if there is one.
fn post_json(url: &str, token: &str, session_id: Option<&str>, body: &Value) -> HttpResponse {
    let authorization = format!("Bearer {token}");
    let mut headers = vec![
        ("authorization", authorization.as_str()),
        ("content-type", "application/json"),
        ("accept", "application/json, text/event-stream"),
    ];
    if let Some(session_id) = session_id {
        headers.push(("mcp-session-id", session_id));
    }
    send_http_request(url, &headers, Some(&body.to_string()))
}
