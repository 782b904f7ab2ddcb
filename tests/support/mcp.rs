//! An MCP host that talks to a gateway on stdio and checks the invariants of every tool result.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
    sync::mpsc::{self, Receiver, Sender},
    thread::{self, JoinHandle},
    time::Duration,
};

use serde_json::{Value, json};

use super::{
    assertions::assert_contains_all,
    json::{expect_array, expect_string},
};

/// The names of the eval tools, in the order in which the gateway lists them.
pub const TOOLS: [&str; 7] = [
    "eval_conditions",
    "eval_plan_validate",
    "eval_plan_draft",
    "eval_analysis_write",
    "eval_run_status",
    "eval_cells",
    "eval_experiment_get",
];

const RECEIVE_TIMEOUT: Duration = Duration::from_secs(60);
/// Size limit of a result's text and of its structured value when the call has no `limit`.
const MAX_RESULT_BYTES: usize = 24_000;

/// An MCP client and its gateway process. Dropping it kills the gateway.
pub struct McpHost {
    /// The result of the `initialize` request.
    pub initialize_result: Value,
    gateway: Child,
    reader_thread: Option<JoinHandle<()>>,
    messages: Receiver<Value>,
    /// `tools/list_changed` notifications that were received but not yet waited for.
    pending_change_count: usize,
    last_request_id: u64,
    output_validators: HashMap<String, jsonschema::Validator>,
    /// No tool result may contain this path.
    local_path: String,
}

impl McpHost {
    /// Spawns the gateway and performs the `initialize` handshake.
    pub fn connect(gateway_command: &mut Command, local_path: &Path) -> Self {
        let mut host = Self::spawn(gateway_command, local_path);
        let params = json!({
            "protocolVersion": "2025-11-25",
            "capabilities": {},
            "clientInfo": {"name": "test", "version": "0"},
        });
        host.initialize_result = host.send_request("initialize", params)["result"].take();
        host.send_message(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        host
    }

    /// Spawns the gateway without a handshake.
    pub fn spawn(gateway_command: &mut Command, local_path: &Path) -> Self {
        let mut gateway = gateway_command
            .arg("--stdio")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();

        let stdout = gateway.stdout.take().unwrap();
        let (sender, messages) = mpsc::channel();
        let reader_thread = thread::spawn(move || forward_messages(stdout, &sender));

        Self {
            initialize_result: Value::Null,
            gateway,
            reader_thread: Some(reader_thread),
            messages,
            pending_change_count: 0,
            last_request_id: 0,
            output_validators: HashMap::new(),
            local_path: local_path.to_str().unwrap().into(),
        }
    }

    pub fn send_message(&mut self, message: &Value) {
        let stdin = self.gateway.stdin.as_mut().unwrap();
        stdin.write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    pub fn receive_message(&mut self) -> Value {
        let message = match self.messages.recv_timeout(RECEIVE_TIMEOUT) {
            Ok(message) => message,
            Err(error) => panic!("no message from the gateway within {RECEIVE_TIMEOUT:?}: {error}"),
        };
        if message["method"] == "notifications/tools/list_changed" {
            self.pending_change_count += 1;
        }
        message
    }

    /// Sends a JSON-RPC request and returns its response.
    pub fn send_request(&mut self, method: &str, params: Value) -> Value {
        self.last_request_id += 1;
        let id = self.last_request_id;
        self.send_message(&json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        loop {
            let message = self.receive_message();
            if message["id"] == id {
                return message;
            }
        }
    }

    /// Consumes one `tools/list_changed` notification, waiting for it if necessary.
    pub fn wait_for_tool_list_change(&mut self) {
        while self.pending_change_count == 0 {
            self.receive_message();
        }
        self.pending_change_count -= 1;
    }

    pub fn list_tools(&mut self) -> Vec<Value> {
        let response = self.send_request("tools/list", json!({}));
        expect_array(&response["result"]["tools"]).to_vec()
    }

    pub fn list_tool_names(&mut self) -> Vec<String> {
        self.list_tools()
            .iter()
            .map(|tool| expect_string(&tool["name"]))
            .collect()
    }

    /// Calls a tool and returns the full MCP result, which may be an error.
    #[track_caller]
    pub fn get_tool_result(&mut self, name: &str, arguments: Value) -> Value {
        let params = json!({
            "name": name,
            "arguments": arguments,
            "_meta": {"dsh/sessionId": "会话-1"},
        });
        let result = self.send_request("tools/call", params)["result"].take();

        let text = expect_string(&result["content"][0]["text"]);
        let structured_json = result["structuredContent"].to_string();
        if arguments["limit"].is_null() {
            assert!(
                text.len().max(structured_json.len()) < MAX_RESULT_BYTES,
                "{name} returned {} bytes of text and {} bytes of structured content",
                text.len(),
                structured_json.len()
            );
        }
        assert!(
            !text.contains(&self.local_path) && !structured_json.contains(&self.local_path),
            "the result of {name} contains a local path: {text}"
        );
        result
    }

    /// Calls a tool that must succeed, and returns its structured content after validating it
    /// against the tool's output schema.
    #[track_caller]
    pub fn call_tool(&mut self, name: &str, arguments: Value) -> Value {
        let mut result = self.get_tool_result(name, arguments);
        assert_ne!(
            result["isError"], true,
            "{name}: {}",
            result["content"][0]["text"]
        );

        if self.output_validators.is_empty() {
            self.load_output_validators();
        }
        let structured_content = result["structuredContent"].take();
        self.output_validators[name]
            .validate(&structured_content)
            .unwrap();
        structured_content
    }

    /// Asserts that a tool call returns an error that contains all `expected_substrings`.
    #[track_caller]
    pub fn assert_tool_fails(
        &mut self,
        name: &str,
        arguments: Value,
        expected_substrings: &[&str],
    ) {
        let result = self.get_tool_result(name, arguments);
        assert_eq!(result["isError"], true, "{name} did not fail: {result}");
        let message = expect_string(&result["content"][0]["text"]);
        assert_contains_all(&message, expected_substrings);
    }

    /// Follows `nextCursor` to the last page, and returns the rows under `list_key` of all pages.
    pub fn collect_pages(
        &mut self,
        name: &str,
        mut arguments: Value,
        list_key: &str,
    ) -> Vec<Value> {
        let mut rows = Vec::new();
        loop {
            let page = self.call_tool(name, arguments.clone());
            rows.extend_from_slice(expect_array(&page[list_key]));
            if page["nextCursor"].is_null() {
                return rows;
            }
            arguments["cursor"] = page["nextCursor"].clone();
        }
    }

    fn load_output_validators(&mut self) {
        for tool in self.list_tools() {
            let validator = jsonschema::validator_for(&tool["outputSchema"]).unwrap();
            self.output_validators
                .insert(expect_string(&tool["name"]), validator);
        }
    }
}

impl Drop for McpHost {
    fn drop(&mut self) {
        let _ = self.gateway.kill();
        let _ = self.gateway.wait();
        if let Some(reader_thread) = self.reader_thread.take() {
            // The kill may truncate the last line, so a parse failure there is not a test failure.
            let _ = reader_thread.join();
        }
    }
}

/// Parses each line of `stdout` as JSON and sends it to `sender`, until end of file.
fn forward_messages(stdout: ChildStdout, sender: &Sender<Value>) {
    for line in BufReader::new(stdout).lines().map_while(Result::ok) {
        let message = serde_json::from_str(&line).unwrap();
        if sender.send(message).is_err() {
            return;
        }
    }
}
