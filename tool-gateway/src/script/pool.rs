//! A loaded script, and its pool of idle processes.

use std::{collections::HashSet, sync::Arc};

use anyhow::{Result, anyhow, ensure};
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    process::{Process, ProcessError},
    protocol::{PluginDescription, Source, ToolDefinition},
};
use crate::registry::{ToolCall, ToolOutput, ToolResult};

/// The largest source file of a plugin.
pub const MAX_SOURCE_BYTES: usize = 1 << 20;

const MAX_TOOL_COUNT: usize = 64;
const MAX_TOOL_NAME_BYTES: usize = 64;
const MAX_IDLE_PROCESSES: usize = 16;

/// A loaded plugin. A process serves one call at a time, so a crash fails only that call.
pub struct Script {
    source: Source,
    pub description: PluginDescription,
    /// Sorted by start time, oldest first.
    idle_processes: Mutex<Vec<Process>>,
}

impl Script {
    /// Loads `source` in a new process, and validates the tools that it registers.
    pub async fn load_source(source: Source) -> Result<Arc<Self>> {
        let to_message = |error: ProcessError| anyhow!(error.refusal.message);
        let mut process = Process::spawn_child().map_err(to_message)?;
        let description = process.load_plugin(&source).await.map_err(to_message)?;

        let description: PluginDescription = serde_json::from_value(description)?;
        validate_tools(&description.tools)?;
        Ok(Arc::new(Self {
            source,
            description,
            idle_processes: Mutex::new(vec![process]),
        }))
    }

    /// Runs `call` in an idle process, or in a new one.
    pub async fn call_tool(&self, call: ToolCall) -> ToolResult {
        let mut process = match self.take_idle_process() {
            Some(process) => process,
            None => self.start_process().await?,
        };

        let result = process.call_tool(&call).await;
        let is_reusable = !result.as_ref().is_err_and(|error| error.is_fatal);
        if is_reusable {
            self.return_idle_process(process);
        }

        let mut output = result?;
        let value = output.get_mut("value").map_or_default(Value::take);
        let text = output["text"].as_str().unwrap_or_default().to_owned();
        Ok(ToolOutput { text, value })
    }

    async fn start_process(&self) -> Result<Process, ProcessError> {
        let mut process = Process::spawn_child()?;
        process.load_plugin(&self.source).await?;
        Ok(process)
    }

    /// Takes the oldest process, so that sequential calls share the plugin's variables.
    fn take_idle_process(&self) -> Option<Process> {
        let mut idle_processes = self.idle_processes.lock();
        idle_processes.retain_mut(Process::is_alive);
        if idle_processes.is_empty() {
            return None;
        }
        Some(idle_processes.remove(0))
    }

    fn return_idle_process(&self, process: Process) {
        let mut idle_processes = self.idle_processes.lock();
        idle_processes.push(process);
        idle_processes.sort_by_key(Process::start_time);
        idle_processes.truncate(MAX_IDLE_PROCESSES);
    }
}

/// The process is untrusted, and one invalid definition would make a host reject the entire list.
fn validate_tools(tools: &[ToolDefinition]) -> Result<()> {
    ensure!(
        tools.len() <= MAX_TOOL_COUNT,
        "it registers more than the limit of {MAX_TOOL_COUNT} tools"
    );

    let mut seen_names = HashSet::new();
    for tool in tools {
        let name = &tool.name;
        ensure!(
            is_valid_tool_name(name),
            "the tool name {name:.100?} must be 1 to {MAX_TOOL_NAME_BYTES} letters, digits, \
             '_' or '-'"
        );
        ensure!(seen_names.insert(name), "it registers {name} twice");

        let schema_type = tool.input_schema.get("type").and_then(Value::as_str);
        ensure!(
            schema_type == Some("object"),
            "the parameters of {name} must describe an object"
        );
    }
    Ok(())
}

fn is_valid_tool_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    (1..=MAX_TOOL_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_allowed)
}
