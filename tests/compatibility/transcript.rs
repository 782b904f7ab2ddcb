//! Replays a transcript: a file of commands, each followed by its expected output.
//!
//! | Line | Meaning |
//! |---|---|
//! | `// text` | A comment |
//! | `$ command` | A shell command, with `dsh-eval` on its `PATH` |
//! | `$ tool NAME JSON` | A tool call over MCP. Its output is its text, then its structured result |
//! | Any other | Output of the preceding command |
//!
//! In commands and output, `{NAME}` is the id of the experiment with that name and `{NAME.run}` is
//! the id of its run. Output also has `{url}` and `{directory}` for the deployment's, and
//! `{duration}` for values that depend on the clock. Stored timestamps are compared exactly.

use std::{fmt::Write, path::Path};

use serde_json::Value;

use super::{
    archives::list_experiments,
    snapshot::{assert_matches_expected_file, format_json, read_expected_file},
};
use crate::support::{CLI, TestDeployment, expect_string};

const CLOCK_DEPENDENT_KEYS: [&str; 2] = ["inStateMs", "stalledMinutes"];

/// Runs the commands of a file in `expected/`, and asserts that they print what the file says.
#[track_caller]
pub fn assert_transcript_matches(deployment: &TestDeployment, file_name: &str) {
    let mut actual = String::new();
    let mut placeholders = list_placeholders(deployment);
    for line in read_expected_file(file_name).lines() {
        if line.starts_with("// ") {
            writeln!(actual, "{line}").unwrap();
        } else if let Some(command) = line.strip_prefix("$ ") {
            let output = run_command(deployment, &expand_placeholders(command, &placeholders));
            // The command may have created an experiment or a run.
            placeholders = list_placeholders(deployment);
            let output = insert_placeholders(&output, &placeholders);
            writeln!(actual, "{line}\n{output}").unwrap();
        }
    }

    assert!(actual.contains("$ "), "{file_name} has no commands");
    assert_matches_expected_file(file_name, &actual);
}

struct Placeholder {
    /// Includes the braces.
    name: String,
    value: String,
}

impl Placeholder {
    fn new(name: &str, value: &str) -> Self {
        Self {
            name: format!("{{{name}}}"),
            value: value.into(),
        }
    }
}

fn list_placeholders(deployment: &TestDeployment) -> Vec<Placeholder> {
    let mut placeholders = vec![
        Placeholder::new("url", &deployment.url),
        Placeholder::new("directory", deployment.root().to_str().unwrap()),
    ];
    for experiment in list_experiments(deployment) {
        placeholders.push(Placeholder::new(&experiment.name, &experiment.id));
        if let Some(run_id) = &experiment.run_id {
            let name = format!("{}.run", experiment.name);
            placeholders.push(Placeholder::new(&name, run_id));
        }
    }
    placeholders
}

fn expand_placeholders(command: &str, placeholders: &[Placeholder]) -> String {
    let mut command = command.to_owned();
    for placeholder in placeholders {
        command = command.replace(&placeholder.name, &placeholder.value);
    }
    command
}

fn insert_placeholders(output: &str, placeholders: &[Placeholder]) -> String {
    let mut output = output.to_owned();
    for placeholder in placeholders {
        output = output.replace(&placeholder.value, &placeholder.name);
    }
    output
}

fn run_command(deployment: &TestDeployment, command: &str) -> String {
    match command.strip_prefix("tool ") {
        Some(tool_call) => run_tool_call(deployment, tool_call),
        None => run_shell_command(deployment, command),
    }
}

fn run_tool_call(deployment: &TestDeployment, tool_call: &str) -> String {
    let (name, arguments) = tool_call.split_once(' ').unwrap();
    let arguments = serde_json::from_str(arguments).unwrap();
    let mut result = deployment.connect_host().get_tool_result(name, arguments);

    let mut text = expect_string(&result["content"][0]["text"]);
    for list_key in ["cells", "answers"] {
        let rows = result["structuredContent"][list_key].as_array();
        for row in rows.into_iter().flatten() {
            text = text.replace(&row["inStateMs"].to_string(), "{duration}");
        }
    }
    let structured_result = format_json_output(deployment, result["structuredContent"].take());
    format!("{text}\n{structured_result}")
}

fn run_shell_command(deployment: &TestDeployment, shell_command: &str) -> String {
    let program_directory = Path::new(CLI).parent().unwrap();
    let search_path = format!("{}:/usr/bin:/bin", program_directory.display());
    let token_path = deployment.get_path("home/operator.token");
    let output = deployment
        .create_command("/bin/sh")
        .args(["-c", shell_command])
        .env("PATH", search_path)
        .env("DSH_EVAL_OPERATOR_TOKEN_FILE", token_path)
        .output()
        .unwrap();

    let stdout = String::from_utf8(output.stdout).unwrap();
    let mut text = match serde_json::from_str(&stdout) {
        Ok(value) => format_json_output(deployment, value),
        Err(_) => stdout,
    };
    for line in String::from_utf8(output.stderr).unwrap().lines() {
        writeln!(text, "[stderr] {line}").unwrap();
    }
    if !output.status.success() {
        writeln!(text, "[exit code {}]", output.status.code().unwrap()).unwrap();
    }
    text
}

fn format_json_output(deployment: &TestDeployment, mut value: Value) -> String {
    replace_variable_values(deployment, &mut value);
    format!("{}\n", format_json(&value))
}

/// Precedes formatting, so that the length of a variable value cannot move a line break.
fn replace_variable_values(deployment: &TestDeployment, value: &mut Value) {
    match value {
        Value::String(text) => {
            *text = text
                .replace(&deployment.url, "{url}")
                .replace(deployment.root().to_str().unwrap(), "{directory}");
        }
        Value::Array(elements) => {
            for element in elements {
                replace_variable_values(deployment, element);
            }
        }
        Value::Object(members) => {
            for (key, member) in members {
                if CLOCK_DEPENDENT_KEYS.contains(&key.as_str()) && member.is_number() {
                    *member = "{duration}".into();
                }
                replace_variable_values(deployment, member);
            }
        }
        _ => {}
    }
}
