//! Clients that do as little work as possible, so that the server dominates a measurement.

use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use crate::support::mcp::McpHost;

const MCP_ACCEPT_HEADER: &str = "application/json, text/event-stream";

/// An HTTP client that reuses its connection.
pub struct HttpClient {
    agent: ureq::Agent,
    authorization: String,
}

impl HttpClient {
    pub fn new(token: &str) -> Self {
        Self {
            agent: ureq::Agent::config_builder().proxy(None).build().into(),
            authorization: format!("Bearer {token}"),
        }
    }

    pub fn get_text(&self, url: &str) -> String {
        let request = self
            .agent
            .get(url)
            .header("authorization", &self.authorization);
        request.call().unwrap().body_mut().read_to_string().unwrap()
    }

    /// Sends no token.
    pub fn post_json(&self, url: &str, body: &Value) -> Result<Value, ureq::Error> {
        let mut response = self
            .agent
            .post(url)
            .header("accept", MCP_ACCEPT_HEADER)
            .content_type("application/json")
            .send(body.to_string())?;
        Ok(serde_json::from_slice(&response.body_mut().read_to_vec()?).unwrap())
    }

    /// The gateway creates the session on its first message, without `initialize`.
    pub fn send_mcp_message(
        &self,
        server_url: &str,
        session_index: usize,
        message: &str,
    ) -> String {
        let mut response = self
            .agent
            .post(format!("{server_url}/mcp"))
            .header("authorization", &self.authorization)
            .header("accept", MCP_ACCEPT_HEADER)
            .header("mcp-session-id", format_session_id(session_index))
            .content_type("application/json")
            .send(message)
            .unwrap();
        response.body_mut().read_to_string().unwrap()
    }

    pub fn are_tools_listed(&self, gateway_url: &str, session_index: usize) -> bool {
        let message = r#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#;
        self.send_mcp_message(gateway_url, session_index, message)
            .contains("eval_cells")
    }
}

pub fn format_session_id(session_index: usize) -> String {
    format!("00000000-0000-4000-8000-{session_index:012}")
}

/// Calls a tool that must succeed. Unlike [`McpHost::call_tool`], it does not validate the result.
pub fn call_tool(host: &mut McpHost, name: &str, arguments: &Value) {
    let response = host.send_request("tools/call", json!({"name": name, "arguments": arguments}));
    assert_eq!(response["result"]["isError"], false, "{response}");
}

/// Creates a single-threaded runtime for a gRPC client.
pub fn create_runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}
