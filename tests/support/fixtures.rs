//! Test data that several modules use.

use serde_json::{Value, json};

/// Set files for two stages: `plan`, which is structured and halts if `feasible` is false,
/// and the free-form `solve`.
pub const TWO_STAGE_FILES: [(&str, &str); 3] = [
    (
        "manifest.yml",
        "stages:\n\
         - {id: plan, halt_on: {field: feasible, equals: false}}\n\
         - {id: solve}\n\
         output_schema: {plan: {structured: schemas/plan.json}}",
    ),
    (
        "schemas/plan.json",
        r#"{"required": ["feasible"], "properties": {"feasible": {"type": "boolean"}}}"#,
    ),
    ("visible/prompts/plan.md", "Plan it."),
];

/// Returns a valid verdict document as JSON text.
pub fn create_verdict(criterion: &str, pass: bool) -> String {
    json!({
        "schema": "dataseek.verdict/1",
        "criterion": criterion,
        "pass": pass,
        "evidence": "observed",
    })
    .to_string()
}

/// Returns the `initialize` request of an MCP client that uses `protocol_version`.
pub fn create_initialize_request(protocol_version: &str) -> Value {
    json!({
        "jsonrpc": "2.0",
        "id": 1,
        "method": "initialize",
        "params": {
            "protocolVersion": protocol_version,
            "capabilities": {},
            "clientInfo": {"name": "test", "version": "0"},
        },
    })
}

/// Borrows a list of paths and contents in the form that `TestDeployment::add_dataset` takes.
pub fn borrow_files(files: &[(String, String)]) -> Vec<(&str, &str)> {
    files
        .iter()
        .map(|(path, content)| (path.as_str(), content.as_str()))
        .collect()
}

/// Repeats `task_files`, whose paths are relative to a task, for the tasks `t0`, `t1`, ….
pub fn repeat_for_tasks(task_count: usize, task_files: &[(&str, &str)]) -> Vec<(String, String)> {
    let mut files = Vec::new();
    for index in 0..task_count {
        for (path, content) in task_files {
            files.push((format!("items/t{index}/{path}"), content.to_string()));
        }
    }
    files
}
