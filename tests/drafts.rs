//! `eval_plan_draft`: its defaults, its copies of conditions and its refusals.

use std::thread;

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn each_refusal_names_its_cause_and_writes_nothing() {
    let deployment = TestDeployment::new();
    let repo = deployment.add_dataset(40, &[]);
    deployment.add_shell_conditions("", &["a", "taken"]);
    let mut host = deployment.connect_host();
    let create_copy = |id: &str, source: &str| json!({"id": id, "from": source, "model": "other"});

    for (overrides, expected_substrings) in [
        (
            json!({"new_conditions": [create_copy("b", "a"), {"id": "c"}], "dataset": ""}),
            &["new_conditions[1]", "copy", "eval_conditions"][..],
        ),
        (
            json!({"dataset": "d/s/x", "name": ""}),
            &["\"d/s/x\"", "<registration>/<set>", "DATASET_FORM"],
        ),
        (json!({"name": " "}), &["`name`", "NAME_INVALID"]),
        (json!({"items": [" "]}), &["`items`"]),
        (json!({"reps": 0}), &["`reps` is 0"]),
        (json!({"items": ["t1", " t1 "]}), &["`items` repeats t1"]),
        (
            json!({"stages": ["solve", "solve"]}),
            &["`stages` repeats solve"],
        ),
        (
            json!({"dataset": "other/s"}),
            &["\"other\"", "a person", "NOT_REGISTERED"],
        ),
        (
            json!({"commit": "abcdef1"}),
            &["\"abcdef1\"", "tip of main", "COMMIT_NOT_CANDIDATE"],
        ),
        (
            json!({"dataset": "d/other"}),
            &["registration d has no set other at", "DATASET_NOT_FOUND"],
        ),
        (
            json!({"items": ["t1", "x", "../y"]}),
            &["x, ../y", "t0, t1, t10", "(40 in all)", "ITEM_UNKNOWN"],
        ),
        (
            json!({"new_conditions": [create_copy("../b", "a")]}),
            &["\"../b\"", "INVALID_NAME"],
        ),
        (
            json!({"new_conditions": [create_copy("a.lock", "a")]}),
            &["\"a.lock\""],
        ),
        (
            json!({"new_conditions": [create_copy("b", "a"), create_copy("c", "b")]}),
            &["c is to be a copy of b", "b.json"],
        ),
        (
            json!({"new_conditions": [{"id": "b", "from": "a", "model": "a"}]}),
            &["b would be the same as a"],
        ),
        (json!({"conditions": []}), &["CONDITIONS_EMPTY"]),
        (
            json!({"new_conditions": [create_copy("b", "a"), create_copy("taken", "a")]}),
            &["taken already exists", "another id"],
        ),
        (
            json!({"new_conditions": [create_copy("b", "a"), create_copy("b", "a")]}),
            &["CONDITION_EXISTS"],
        ),
        (json!({"unit_image": ""}), &["`unit_image`"]),
        (
            json!({"unit_network": "none"}),
            &["`unit_network` needs `unit_image`"],
        ),
        (json!({"egress_command": ["true"]}), &["`egress_command`"]),
        (
            json!({"unit_image": "i", "egress_timeout_ms": 5}),
            &["`egress_timeout_ms`"],
        ),
        (json!({"judge_samples": 2}), &["`judge_samples`"]),
        (
            json!({"exports": "../out"}),
            &["`exports`", "inside the experiment's exports"],
        ),
        (
            json!({"reps": 2_000_000_000}),
            &["cells", "1000000", "LIMIT_EXCEEDED"],
        ),
        (
            json!({"notes": "x".repeat(20_000)}),
            &["`notes`", "LIMIT_EXCEEDED"],
        ),
    ] {
        let arguments = create_arguments(overrides);
        host.assert_tool_fails("eval_plan_draft", arguments, expected_substrings);
    }

    repo.run_git(&["branch", "-m", "renamed"]);
    host.assert_tool_fails(
        "eval_plan_draft",
        create_arguments(json!({})),
        &["branch main", "a person", "REF_NOT_FOUND"],
    );

    assert_eq!(host.call_tool("eval_cells", json!({}))["rows"], json!([]));
    assert_eq!(host.call_tool("eval_conditions", json!({}))["total"], 2);
}

#[test]
fn defaults_are_explicit_in_the_review() {
    let deployment = start_deployment(2);
    let mut host = deployment.connect_host();

    let draft = call_draft(&mut host, json!({"question": " Why? ", "commit": null}));

    let summary = &draft["review"]["digest"];
    for (key, expected) in [
        ("items", json!(["t0", "t1"])),
        ("stages", json!(["solve"])),
        ("reps", json!(3)),
        ("budget", json!({"activeMinutes": 30, "turns": 50})),
        ("expectedNs", json!(["script"])),
        (
            "question",
            json!({"question": "Why?", "expectation": null, "answeredWhen": null}),
        ),
        ("unit", json!(null)),
    ] {
        assert_eq!(summary[key], expected, "{key}");
    }
    assert!(summary["order"]["seed"].is_u64());
    assert_eq!(summary["order"]["interleave"], true);
}

#[test]
fn plan_with_errors_is_saved_but_cannot_run() {
    let deployment = start_deployment(2);
    let mut host = deployment.connect_host();

    let overrides = json!({"conditions": ["a", "absent"], "turns": 0, "stages": ["unknown"]});
    let draft = call_draft(&mut host, overrides);
    let expected_codes = [
        "BUDGET_INVALID",
        "STAGE_UNKNOWN",
        "STAGE_SCHEMA_MISSING",
        "CONDITION_FILE_MISSING",
    ];
    let checks = expect_array(&draft["review"]["checks"]);
    assert_eq!(get_column(&checks[..4], "code"), json!(expected_codes));
    let status = deployment.run_cli(&["status", &expect_string(&draft["experimentId"])]);
    assert_eq!(status["status"], "draft");

    let experiment_id = deployment.draft_experiment("absent", &[]);
    deployment.assert_cli_fails(
        &["run", &experiment_id, "--yes"],
        &["the library has no condition absent"],
    );
}

#[test]
fn condition_copy_changes_only_the_specified_fields() {
    let deployment = start_deployment(1);
    deployment.run_cli_line("conditions provision a");
    let mut host = deployment.connect_host();
    let copy = json!({
        "id": "b",
        "from": "a",
        "harness": "codex",
        "permissions": "read-only",
        "model": "a",
    });

    let overrides = json!({"new_conditions": [copy], "unit_image": "img"});
    let draft = call_draft(&mut host, overrides);
    assert_eq!(draft["conditions"], json!(["a", "b"]));

    let diff = host.call_tool("eval_conditions", json!({"diff": ["a", "b"]}));
    let differences = expect_array(&diff["differences"]);
    let expected_paths = [
        "env.keys",
        "harness.name",
        "harness.version",
        "home.sha",
        "notes",
        "permissions",
        "unit.scopedHome.container",
        "unit.scopedHome.var",
    ];
    assert_eq!(get_column(differences, "path"), json!(expected_paths));
    assert_eq!(
        differences[2],
        json!({"path": "harness.version", "a": "unversioned", "b": null})
    );
    assert_eq!(
        differences[7],
        json!({"path": "unit.scopedHome.var", "b": "CODEX_HOME"})
    );
    assert_eq!(diff, deployment.run_cli_line("conditions diff a b"));

    let self_diff = host.call_tool("eval_conditions", json!({"diff": ["a", "a"]}));
    assert_eq!(self_diff["identical"], true);
}

#[test]
fn concurrent_drafts_with_the_same_request_id_create_one_experiment() {
    let deployment = start_deployment(1);
    let overrides = json!({
        "request_id": "r1",
        "new_conditions": [{"id": "b", "from": "a", "reasoning": "low"}],
    });
    let send_draft = || call_draft(&mut deployment.connect_host(), overrides.clone());

    let drafts = thread::scope(|scope| {
        let handles = [(); 4].map(|()| scope.spawn(send_draft));
        handles.map(|handle| handle.join().unwrap())
    });

    let experiments = deployment.list_experiments();
    assert_eq!(experiments.len(), 1);
    for draft in drafts {
        assert_eq!(draft["experimentId"], experiments[0]["experimentId"]);
    }
    deployment.connect_host().assert_tool_fails(
        "eval_plan_draft",
        create_arguments(json!({"request_id": "r1"})),
        &["REQUEST_ID_REUSED"],
    );
}

#[test]
fn changed_tasks_require_an_explicit_commit_for_a_used_condition() {
    let deployment = TestDeployment::new();
    let repo = deployment.add_dataset(1, &[]);
    deployment.add_shell_conditions("", &["a", "unrelated"]);
    let mut host = deployment.connect_host();
    let first_draft = call_draft(&mut host, json!({}));
    let old_commit = expect_string(&first_draft["dataset"]["commit"]);

    // A change outside the tasks gives only a warning.
    let prompt_commit = repo.commit_files(&[("visible/prompts/solve.md", "New prompt")]);
    let draft = call_draft(&mut host, json!({}));
    assert_eq!(draft["dataset"]["commit"], prompt_commit);
    assert_eq!(draft["review"]["checks"][0]["code"], "DATASET_CHANGED");

    let new_commit = repo.commit_files(&[("items/t0/visible/task.md", "Harder")]);
    let arguments = create_arguments(json!({
        "conditions": [],
        "new_conditions": [{"id": "b", "from": "a", "model": "b"}],
    }));
    let result = host.get_tool_result("eval_plan_draft", arguments);
    let message = expect_string(&result["content"][0]["text"]);
    assert!(message.starts_with("version is ambiguous"), "{message}");
    assert_contains_all(
        &message,
        &[
            "d/s",
            &old_commit[..7],
            &new_commit[..7],
            &expect_string(&first_draft["experimentId"]),
            "ask_user_question",
            "stop",
        ],
    );

    let draft = call_draft(&mut host, json!({"commit": &old_commit[..7]}));
    assert_eq!(draft["dataset"]["commit"], old_commit);
    let draft = call_draft(&mut host, json!({"conditions": ["unrelated"]}));
    assert_eq!(draft["dataset"]["commit"], new_commit);
}

#[test]
fn condition_that_contains_a_secret_is_refused() {
    let deployment = start_deployment(1);
    for (flags, expected_error) in [
        (["--env", "KEY=hunter2"], "only a variable's name"),
        (["--env", "sk-hunter2"], "only a variable's name"),
        (["--env", "hunter2"], "without the $"),
        (
            ["--endpoint", "https://me:hunter2@x.example/v1"],
            "its endpoint holds",
        ),
        (
            ["--endpoint", "https://x.example/v1?key=hunter2"],
            "its endpoint holds",
        ),
        (["--endpoint", ""], "it is empty"),
    ] {
        let output = deployment
            .create_operator_command(&["conditions", "new", "x", "--from", "a"])
            .args(flags)
            .env("KEY", "hunter2")
            .output()
            .unwrap();
        let output_text = format_output(&output);
        assert!(!output.status.success(), "{flags:?}");
        assert!(!output_text.contains("hunter2"), "{flags:?}");
        assert_contains_all(&output_text, &[expected_error]);
    }

    let example = include_str!("../examples/subjects/hasty.yaml");
    deployment.write_file("x.yaml", example.replace("keys: []", "keys: [KEY=SECRET]"));
    deployment.assert_cli_line_fails("conditions add x.yaml", &["CONDITION_HOLDS_SECRET"]);

    deployment.write_file(
        "mcp.json",
        r#"{"mcpServers": {"s": {"url": "https://x.example/?api_key=SECRET"}}}"#,
    );
    deployment.assert_cli_line_fails(
        "conditions new x --from a --mcp-config mcp.json",
        &["MCP_CONFIG_INVALID"],
    );

    let arguments = create_arguments(json!({
        "conditions": ["a", "x"],
        "new_conditions": [{"id": "x", "from": "a", "endpoint": "http://me:SECRET@x.example"}],
    }));
    let mut host = deployment.connect_host();
    host.assert_tool_fails("eval_plan_draft", arguments, &["its endpoint holds"]);

    let library = deployment.run_cli_line("conditions list");
    assert_eq!(
        get_column(expect_array(&library["conditions"]), "id"),
        json!(["a"])
    );
}

/// Starts a deployment with the set `d/s` and the condition `a`.
fn start_deployment(task_count: usize) -> TestDeployment {
    let deployment = TestDeployment::new();
    deployment.add_dataset(task_count, &[]);
    deployment.add_shell_conditions("", &["a"]);
    deployment
}

/// Returns minimal valid arguments of `eval_plan_draft`, with `overrides` applied.
fn create_arguments(overrides: Value) -> Value {
    let defaults = json!({"name": "n", "dataset": "d/s", "conditions": ["a"]});
    override_members(defaults, &overrides)
}

#[track_caller]
fn call_draft(host: &mut mcp::McpHost, overrides: Value) -> Value {
    host.call_tool("eval_plan_draft", create_arguments(overrides))
}
