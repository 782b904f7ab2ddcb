//! Every released stored format must open without loss. The archives in `stores/` are never
//! changed or removed.

use std::fs;

use serde_json::{Value, json};

use crate::support::{mcp::McpHost, *};

/// Keys whose values are not stored: they depend on the address, the clock or current wording.
const DERIVED_KEYS: [&str; 3] = ["labUrl", "inStateMs", "next"];

#[test]
fn format_1_home_is_readable_and_runnable() {
    let mut deployment = TestDeployment::new_stopped();
    let archive_path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stores/1.tar.gz");
    let mut tar_command = deployment.create_command("tar");
    tar_command.args(["--no-same-owner", "-xzf", archive_path]);
    assert!(tar_command.status().unwrap().success());
    deployment.start_service();

    let recorded = fs::read(deployment.get_path("read.json")).unwrap();
    let recorded: Value = serde_json::from_slice(&recorded).unwrap();
    for (command_line, expected) in recorded["reads"].as_object().unwrap() {
        let actual = deployment.run_cli(&split_arguments(command_line));
        assert_subset(expected, &actual, command_line);
    }

    let closed_id = expect_string(&recorded["closed"]);
    let report = deployment.run_cli(&["report", &closed_id]);
    assert_subset(&recorded["scores"], &report["conditions"], "report");

    let command_line = format!("cell cat {closed_id} t0-right-rep1 transcript/solve.stderr");
    let mut cat_command = deployment.create_operator_command(&split_arguments(&command_line));
    assert!(cat_command.output().unwrap().stdout == b"line\n".repeat(80_000));

    let cells = deployment.run_experiment(&expect_string(&recorded["draft"]), &[]);
    let mut scores: Vec<_> = cells.iter().map(|cell| cell["score"].to_string()).collect();
    scores.sort();
    assert_eq!(scores, ["0", "0", "1", "1"]);

    let mut gateway_command = deployment.create_command(GATEWAY);
    gateway_command.args(["--preset", "evolve"]);
    let mut host = McpHost::connect(&mut gateway_command, deployment.root());
    assert_eq!(host.call_tool("kept_tool", json!({}))["value"], "kept");
}

/// Asserts that `actual` contains all of `expected`. A later version may add keys to an object.
fn assert_subset(expected: &Value, actual: &Value, json_path: &str) {
    match expected {
        Value::Object(members) => {
            for (key, member) in members {
                if !DERIVED_KEYS.contains(&key.as_str()) {
                    assert_subset(member, &actual[key], &format!("{json_path}.{key}"));
                }
            }
        }
        Value::Array(elements) => {
            assert_eq!(elements.len(), expect_array(actual).len(), "{json_path}");
            for (index, element) in elements.iter().enumerate() {
                assert_subset(element, &actual[index], &format!("{json_path}[{index}]"));
            }
        }
        _ => assert_eq!(expected, actual, "{json_path}"),
    }
}
