//! The JSON lines that the gateway and a plugin's process exchange. The process answers each
//! [`Message`] with exactly one [`Turn`].

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::registry::{JsonObject, PromptSection};

/// The longest line that the gateway reads from a plugin's process.
pub const MAX_LINE_BYTES: usize = 1 << 20;

/// A plugin's source code and settings.
#[derive(Clone, Serialize, Deserialize)]
pub struct Source {
    /// Its extension determines whether `text` is TypeScript.
    pub file_name: String,
    pub text: String,
    pub config: Value,
    /// Whether the plugin is forbidden to reference unavailable globals or to evaluate strings.
    pub is_strict: bool,
}

/// A line from the gateway.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Message<'a> {
    Load(&'a Source),
    Call {
        tool: &'a str,
        arguments: &'a JsonObject,
    },
    Reply(Reply),
}

/// The gateway's response to a [`Request`].
#[derive(Serialize)]
pub struct Reply {
    pub id: u64,
    pub result: Value,
}

/// A line from the plugin's process: all that it did until it had to wait.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Turn {
    pub requests: Vec<Request>,
    /// Set when the load or the call is complete.
    pub completion: Option<Completion>,
}

/// An asynchronous operation that the gateway performs for the plugin.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Request {
    Sleep {
        id: u64,
        milliseconds: u64,
    },
    Invoke {
        id: u64,
        name: String,
        arguments: JsonObject,
    },
}

/// The result of a load or a call.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Completion {
    Succeeded(Value),
    Failed { kind: ErrorKind, message: String },
}

/// Why a load or a call failed.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ErrorKind {
    InvalidArguments,
    Exception,
    InvalidOutput,
    OutOfMemory,
}

/// The result of a load: what the plugin injects and registers.
#[derive(Deserialize)]
pub struct PluginDescription {
    pub name: Option<String>,
    pub inject: Vec<String>,
    pub tools: Vec<ToolDefinition>,
    pub sections: Vec<PromptSection>,
}

/// A tool that a plugin registers.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolDefinition {
    pub name: String,
    pub description: String,
    pub input_schema: JsonObject,
    pub output_schema: JsonObject,
}

impl PluginDescription {
    /// Lists the names of `tools`.
    pub fn list_tool_names(&self) -> Vec<String> {
        self.tools.iter().map(|tool| tool.name.clone()).collect()
    }
}
