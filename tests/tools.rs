//! The invariants of all seven tools, and the refusals of all but `eval_plan_draft`.

use serde_json::{Value, json};

use crate::support::{fixtures::borrow_files, mcp::TOOLS, *};

#[test]
fn tool_schemas_use_only_keywords_that_every_host_accepts() {
    let input_keywords = [
        "type",
        "properties",
        "required",
        "additionalProperties",
        "items",
        "enum",
        "description",
    ];
    let output_keywords = ["type", "properties", "required", "items", "enum", "oneOf"];
    let deployment = TestDeployment::new();
    let mut host = deployment.connect_host();

    let tools = host.list_tools();
    assert_eq!(get_column(&tools, "name"), json!(TOOLS));
    let annotations = tools.iter().map(|tool| &tool["annotations"]);
    assert_eq!(
        get_column(annotations, "readOnlyHint"),
        json!([true, true, false, false, true, true, true])
    );
    for tool in &tools {
        assert_only_keywords(&tool["inputSchema"], &input_keywords);
        assert_only_keywords(&tool["outputSchema"], &output_keywords);
        for (name, argument) in tool["inputSchema"]["properties"].as_object().unwrap() {
            assert!(expect_string(&argument["description"]).len() > 5, "{name}");
        }
    }
    assert_eq!(
        tools[2]["inputSchema"]["required"],
        json!(["name", "dataset"])
    );

    let instructions = expect_string(&host.initialize_result["instructions"]);
    assert_contains_all(&instructions, &TOOLS);
    assert_contains_all(&instructions, &["待批准", "version is ambiguous"]);
    let empty_library = host.call_tool("eval_conditions", json!({}));
    assert_contains_all(
        &empty_library["notes"].to_string(),
        &["dataset add", "conditions new"],
    );
}

#[test]
fn invalid_argument_is_refused_by_name() {
    let deployment = TestDeployment::new();
    deployment.add_shell_conditions("", &["a"]);
    let absolute_path = deployment.write_file("x.json", "{}");
    let mut host = deployment.connect_host();
    for (tool_name, arguments, expected_substrings) in [
        (
            "eval_cells",
            json!({"runId": "r"}),
            &["`runId`", "did you mean `run_id`"][..],
        ),
        (
            "eval_cells",
            json!({"bucket": "finished"}),
            &["`bucket`", "ready, scheduled, blocked, active, done"],
        ),
        (
            "eval_cells",
            json!({"limit": "5"}),
            &["`limit` must be a whole number"],
        ),
        ("eval_cells", json!({"limit": 0}), &["`limit` is 0"]),
        ("eval_cells", json!({"cursor": "x"}), &["`cursor`"]),
        (
            "eval_cells",
            json!({"run_id": "run-x"}),
            &["\"run-x\"", "RUN_NOT_FOUND"],
        ),
        (
            "eval_plan_draft",
            json!({"reps": 1.5, "items": "t0", "new_conditions": [{"modle": "m"}]}),
            &[
                "`reps`",
                "`items` must be a list",
                "`new_conditions[0].modle`",
            ],
        ),
        (
            "eval_plan_draft",
            json!({"repo": deployment.root()}),
            &["unknown argument `repo`"],
        ),
        (
            "eval_plan_validate",
            json!({"plan": absolute_path}),
            &["unknown argument `plan`"],
        ),
        ("eval_plan_validate", json!({}), &["`experiment`"]),
        (
            "eval_plan_validate",
            json!({"experiment": "../x"}),
            &["\"../x\"", "EXPERIMENT_ID_INVALID"],
        ),
        (
            "eval_plan_validate",
            json!({"experiment": "none"}),
            &["\"none\"", "EXPERIMENT_NOT_FOUND"],
        ),
        ("eval_run_status", json!({}), &["`run_id`"]),
        (
            "eval_experiment_get",
            json!({"experiment": "none"}),
            &["\"none\"", "eval_cells"],
        ),
        ("eval_conditions", json!({"diff": ["a"]}), &["given 1"]),
        (
            "eval_conditions",
            json!({"diff": ["a", "/absent/x.json"]}),
            &["INVALID_NAME"],
        ),
        (
            "eval_conditions",
            json!({"diff": ["a", "b"]}),
            &["no condition b"],
        ),
    ] {
        host.assert_tool_fails(tool_name, arguments, expected_substrings);
    }

    let response = host.send_request("tools/call", json!({"name": "eval_run"}));
    assert_eq!(response["error"]["code"], -32602);
}

#[test]
fn oversized_or_deeply_nested_request_is_refused_and_the_session_continues() {
    let deployment = TestDeployment::new();
    let mut host = deployment.connect_host();
    let mut nested_value = json!(1);
    for _ in 0..126 {
        nested_value = json!([nested_value]);
    }

    for notes in [json!("x".repeat(5 << 20)), nested_value] {
        host.send_message(&json!({
            "jsonrpc": "2.0",
            "id": "oversized",
            "method": "tools/call",
            "params": {"name": "eval_plan_draft", "arguments": {"notes": notes}},
        }));
        let response = host.receive_message();
        assert_contains_all(&response["error"]["message"].to_string(), &["limit"]);
        assert_eq!(response["id"], "oversized");
    }
    host.call_tool("eval_cells", json!({}));
}

#[test]
fn analysis_is_written_only_under_analysis_and_replaced_only_on_request() {
    let deployment = TestDeployment::new();
    deployment.add_dataset(1, &[]);
    let experiment_id = deployment.draft_experiment("a", &[]);
    let mut host = deployment.connect_host();
    let create_arguments = |path: &str, content: &str| -> Value {
        json!({"experiment": experiment_id, "path": path, "content": content})
    };

    let long_content = "“é\"\u{1}\r\n".repeat(20_000);
    let arguments = create_arguments(" ./analysis\\notes//长.md", &long_content);
    let result = host.call_tool("eval_analysis_write", arguments);
    assert_eq!(result["relativePath"], "analysis/notes/长.md");
    assert_eq!(result["bytes"], long_content.len());
    assert_eq!(result["created"], true);

    for (path, content, expected_substrings) in [
        (
            "analysis/notes/长.md",
            "x",
            &["analysis/notes/长.md", &experiment_id, "overwrite"][..],
        ),
        ("analysis/notes", "x", &["both a file and a directory"]),
        ("analysis/a.md", " \n", &["analysis/a.md", "CONTENT_EMPTY"]),
        (
            "analysis/../plan.json",
            "x",
            &["analysis/../plan.json", "analysis/<path>"],
        ),
        ("exports/a", "x", &["PATH_NOT_ALLOWED"]),
        ("analysis/big", &"x".repeat((1 << 20) + 1), &["1 MiB"]),
    ] {
        let arguments = create_arguments(path, content);
        host.assert_tool_fails("eval_analysis_write", arguments, expected_substrings);
    }

    let mut stored_content = String::new();
    let mut offset = json!(0);
    while !offset.is_null() {
        let arguments =
            json!({"experiment": experiment_id, "file": "notes/长.md", "offset": offset});
        let mut chunk = host.call_tool("eval_experiment_get", arguments);
        stored_content += &expect_string(&chunk["content"]);
        offset = chunk["nextOffset"].take();
    }
    assert!(stored_content == long_content, "the content differs");

    // The listing has the most recently written file first.
    host.call_tool(
        "eval_analysis_write",
        create_arguments("analysis/b.md", "b"),
    );
    let mut arguments = create_arguments("analysis/notes/长.md", "new");
    arguments["overwrite"] = true.into();
    let result = host.call_tool("eval_analysis_write", arguments);
    assert_eq!(result["created"], false);
    let arguments = json!({"experiment": format!("experiment:{experiment_id}")});
    let experiment = host.call_tool("eval_experiment_get", arguments);
    assert_eq!(experiment["analysis"], json!(["notes/长.md", "b.md"]));
}

/// The host checks the size of every result that it receives here.
#[test]
fn pages_are_bounded_and_together_contain_every_row_once() {
    let deployment = TestDeployment::new();
    let long_prefix = "x".repeat(95);
    let mut files = Vec::new();
    for index in 0..3 {
        let path = format!("items/{long_prefix}{index}/visible/task.md");
        files.push((path, String::new()));
    }
    deployment.add_dataset(0, &borrow_files(&files));
    let models: [String; 32] = std::array::from_fn(|index| format!("{long_prefix}{index:02}"));
    deployment.add_shell_conditions("", &models.each_ref().map(String::as_str));

    let mut host = deployment.connect_host();
    let long_text = "问\"".repeat(3000);
    let arguments = json!({
        "name": "名".repeat(200),
        "question": long_text,
        "notes": long_text,
        "dataset": "d/s",
        "conditions": models,
        "reps": 2,
    });
    let drafts: Vec<Value> = (0..12)
        .map(|_| host.call_tool("eval_plan_draft", arguments.clone()))
        .collect();
    let experiment_id = expect_string(&drafts[0]["experimentId"]);
    let by_experiment = json!({"experiment": experiment_id});
    let warnings = host.collect_pages("eval_plan_validate", by_experiment.clone(), "warnings");
    assert_eq!(warnings.len(), 32 * 3);
    let run_id = deployment.start_run(&experiment_id, &["--external"]);
    host.call_tool("eval_plan_validate", by_experiment.clone());

    // Each tool's list.
    let conditions = host.collect_pages("eval_conditions", json!({}), "conditions");
    assert_eq!(get_column(&conditions, "id"), json!(models));
    let experiments = host.collect_pages("eval_cells", json!({}), "rows");
    assert_eq!(experiments.len(), 12);
    assert_eq!(experiments[0]["id"], run_id);
    assert_eq!(experiments, deployment.list_experiments());
    let cells = deployment.list_cells(&run_id);
    assert_eq!(cells.len(), 192);
    for (tool_name, arguments, list_key) in [
        ("eval_run_status", json!({"run_id": run_id}), "cells"),
        ("eval_experiment_get", by_experiment, "answers"),
    ] {
        let rows = host.collect_pages(tool_name, arguments, list_key);
        assert_eq!(
            get_column(&rows, "missionId"),
            get_column(&cells, "missionId")
        );
    }

    // Each combination of the filters of `eval_cells`.
    for cell in cells.iter().step_by(11) {
        let cell_id = expect_string(&cell["missionId"]);
        deployment.run_cli(&["cell", "transition", &run_id, &cell_id, "ws-ready"]);
    }
    let cells = deployment.list_cells(&run_id);
    for bucket in [None, Some("ready"), Some("active"), Some("done")] {
        for task in [None, Some(format!("{long_prefix}1")), Some("none".into())] {
            for condition in [None, Some(&models[6])] {
                let filter = json!({
                    "run_id": run_id,
                    "bucket": bucket,
                    "task": task,
                    "condition": condition,
                    "limit": 30,
                });
                let matching_cells = cells.iter().filter(|cell| matches_filter(cell, &filter));
                let expected_ids = get_column(matching_cells, "missionId");

                let rows = host.collect_pages("eval_cells", filter.clone(), "cells");
                assert_eq!(get_column(&rows, "missionId"), expected_ids, "{filter}");
                let page = host.call_tool("eval_cells", filter);
                assert_eq!(page["matched"], expect_array(&expected_ids).len());
                assert_eq!(page["buckets"], json!({"active": 18, "ready": 174}));
            }
        }
    }
}

#[test]
fn experiment_get_reads_only_files_that_the_subject_wrote() {
    let deployment = TestDeployment::new();
    let hidden_files = [
        ("items/t0/verify/key.txt", "HIDDEN"),
        ("items/t0/grading/answer.txt", "HIDDEN"),
    ];
    deployment.add_dataset(1, &hidden_files);
    // It is outside the deployment, whose path no result may contain, even as an echoed argument.
    let outside_file = tempfile::NamedTempFile::new().unwrap();
    let outside_path = outside_file.path().to_str().unwrap();
    let script = format!(
        "mkdir src; echo code >src/a.c
         ln -s {outside_path} link
         echo note >&2; echo done
         echo right >answer"
    );
    deployment.add_shell_conditions(&script, &["a"]);
    let experiment_id = deployment.draft_experiment("a", &[]);
    let older_run_id = deployment.start_run(&experiment_id, &[]);
    deployment.wait_for_status(&older_run_id, "judging");
    let newer_run_id = deployment.start_run(&experiment_id, &["--external"]);
    let mut host = deployment.connect_host();

    // The tool shows the newest run unless `run_id` is specified.
    let experiment = host.call_tool("eval_experiment_get", json!({"experiment": older_run_id}));
    assert_eq!(experiment["run"]["runId"], newer_run_id);
    assert_eq!(experiment["runs"], json!([newer_run_id, older_run_id]));

    let arguments = json!({"experiment": experiment_id, "run_id": older_run_id});
    let experiment = host.call_tool("eval_experiment_get", arguments);
    let expected_files = json!([
        {"name": "solve.md", "kind": "submission"},
        {"name": "answer", "kind": "workspace"},
        {"name": "src/a.c", "kind": "workspace"},
    ]);
    assert_eq!(experiment["answers"][0]["cell"], "t0 × a × #1");
    assert_eq!(experiment["answers"][0]["files"], expected_files);
    assert!(!experiment.to_string().contains("HIDDEN"));

    let create_arguments = |file_name: &str| {
        json!({
            "experiment": experiment_id,
            "run_id": older_run_id,
            "answer": "t0 × a × #1",
            "file": file_name,
        })
    };
    for (file_name, expected_content) in [("src/a.c", "code\n"), ("solve.md", "done\n")] {
        let file = host.call_tool("eval_experiment_get", create_arguments(file_name));
        assert_eq!(file["content"], expected_content);
    }
    for file_name in [
        "link",
        "../verify/key.txt",
        "items/t0/grading/answer.txt",
        "transcript/solve.stderr",
        "materialization.json",
        outside_path,
    ] {
        host.assert_tool_fails(
            "eval_experiment_get",
            create_arguments(file_name),
            &["FILE_NOT_FOUND", "solve.md, answer, src/a.c"],
        );
    }
}

/// Asserts that `schema` and its subschemas use only `allowed_keywords`, and no list of types.
fn assert_only_keywords(schema: &Value, allowed_keywords: &[&str]) {
    for (keyword, value) in schema.as_object().unwrap() {
        assert!(
            allowed_keywords.contains(&keyword.as_str()),
            "{keyword} in {schema}"
        );
        match keyword.as_str() {
            "properties" => {
                for subschema in value.as_object().unwrap().values() {
                    assert_only_keywords(subschema, allowed_keywords);
                }
            }
            "oneOf" => {
                for subschema in expect_array(value) {
                    assert_only_keywords(subschema, allowed_keywords);
                }
            }
            "items" => assert_only_keywords(value, allowed_keywords),
            "type" => assert!(value.is_string(), "{schema}"),
            _ => {}
        }
    }
}

fn matches_filter(cell: &Value, filter: &Value) -> bool {
    ["bucket", "task", "condition"]
        .iter()
        .all(|key| filter[key].is_null() || filter[key] == cell[key])
}
