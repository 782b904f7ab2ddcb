//! Tools, the catalog that lists them, and calls to them. A call refers to its catalog, because a
//! tool may call the other tools in it.

use std::{collections::BTreeSet, pin::Pin, sync::Arc};

use dsh_eval_transport::{
    observe::TraceId,
    stack::{AttachPermit, Permit},
};
use parking_lot::Mutex;
use serde_json::{Map, Value};

use super::{
    observer::CallObserver,
    refusal::{PLUGIN_LIMIT, Refusal, SERVICE_PENDING, TOOL_UNKNOWN},
};

/// How deeply tool calls may nest.
const MAX_CALL_DEPTH: u8 = 4;

/// A JSON object: a tool's arguments, or a schema.
pub type JsonObject = Map<String, Value>;

/// The result of a tool call.
pub type ToolResult = Result<ToolOutput, Refusal>;

/// The implementation of a tool.
pub type ToolHandler =
    Box<dyn Fn(ToolCall) -> Pin<Box<dyn Future<Output = ToolResult> + Send>> + Send + Sync>;

/// A tool's definition and implementation.
pub struct Tool {
    pub name: String,
    pub description: String,
    pub input_schema: Arc<JsonObject>,
    pub output_schema: Arc<JsonObject>,
    pub read_only: bool,
    /// Whether the tool manages plugins. Such a tool cannot be called by another tool, its calls
    /// are not observed, and the composition is reloaded before its response is sent.
    pub manages_plugins: bool,
    /// The plugin's name, which hosts show as the tool's origin.
    pub owner: String,
    pub handler: ToolHandler,
}

/// The result of a successful tool call.
pub struct ToolOutput {
    /// What a model reads.
    pub text: String,
    /// The structured value, which matches the tool's output schema.
    pub value: Value,
}

/// A section of the host's system prompt.
#[derive(Clone, PartialEq, serde::Deserialize)]
pub struct PromptSection {
    pub name: String,
    pub order: i32,
    pub text: String,
}

/// A slash command that the host offers to a person.
#[derive(Clone, PartialEq)]
pub struct Command {
    pub name: String,
    pub description: String,
    pub hint: String,
}

/// What one row registers. It is added and removed atomically, so a host never sees part of a row.
#[derive(Default)]
pub struct Contribution {
    pub tools: Vec<Arc<Tool>>,
    pub sections: Vec<PromptSection>,
    pub commands: Vec<Command>,
    pub observer: Option<Arc<dyn CallObserver>>,
}

/// A snapshot of all that one preset grants.
#[derive(Default)]
pub struct Catalog {
    /// The preset's id.
    pub preset: String,
    pub tools: Vec<Arc<Tool>>,
    /// Sorted by `order`.
    pub sections: Vec<PromptSection>,
    pub commands: Vec<Command>,
    pub observer: Option<Arc<dyn CallObserver>>,
    pub pending_tools: Vec<PendingTool>,
    /// Sentences that tell a model why tools are missing.
    pub notices: Vec<String>,
}

/// A tool whose row is pending.
pub struct PendingTool {
    pub name: String,
    /// What the row is waiting for.
    pub detail: String,
}

/// Who makes a call.
#[derive(Clone)]
pub struct Caller {
    /// The host's id of the conversation.
    pub session_id: Option<String>,
    pub trace_id: TraceId,
}

/// One call to a tool.
pub struct ToolCall {
    pub tool_name: String,
    pub arguments: JsonObject,
    pub caller: Caller,
    /// What the caller is granted, and therefore all that the tool may call in turn.
    pub catalog: Arc<Catalog>,
    /// The tools that have succeeded inside the top-level call.
    pub nested_calls: Arc<Mutex<BTreeSet<String>>>,
    /// The top-level call's concurrency permit. Blocking work keeps it by owning the call.
    pub permit: Option<Permit>,
    /// Zero for a top-level call.
    depth: u8,
}

impl Catalog {
    /// Creates an empty catalog for `preset`.
    pub fn new(preset: &str) -> Self {
        Self {
            preset: preset.into(),
            ..Self::default()
        }
    }

    /// Adds the items whose names are new, so a plugin that is both at the root and in the preset
    /// appears once.
    pub fn add_contribution(&mut self, contribution: &Contribution) {
        extend_unique(&mut self.tools, &contribution.tools, |tool| &tool.name);
        extend_unique(&mut self.commands, &contribution.commands, |command| {
            &command.name
        });
        extend_unique(&mut self.sections, &contribution.sections, |section| {
            &section.name
        });
        self.sections.sort_by_key(|section| section.order);

        if self.observer.is_none() {
            self.observer = contribution.observer.clone();
        }
    }

    /// Whether both catalogs list the same items, so that hosts need no notification.
    pub fn has_same_listing(&self, other: &Self) -> bool {
        let own_tools = self.tools.iter().map(Arc::as_ptr);
        let other_tools = other.tools.iter().map(Arc::as_ptr);
        own_tools.eq(other_tools)
            && self.sections == other.sections
            && self.commands == other.commands
    }

    /// Returns the active tool called `name`.
    pub fn find_tool(&self, name: &str) -> Option<&Arc<Tool>> {
        self.tools.iter().find(|tool| tool.name == name)
    }

    /// Like [`Self::find_tool`], with a refusal that says why the tool is missing.
    fn require_tool(&self, name: &str) -> Result<&Arc<Tool>, Refusal> {
        if let Some(tool) = self.find_tool(name) {
            return Ok(tool);
        }
        match self.pending_tools.iter().find(|tool| tool.name == name) {
            Some(pending_tool) => Err(Refusal::new(SERVICE_PENDING, &pending_tool.detail)),
            None => Err(Refusal::new(
                TOOL_UNKNOWN,
                format!("there is no tool {name:.100}"),
            )),
        }
    }
}

impl ToolCall {
    /// Creates a top-level call.
    pub fn new(
        catalog: Arc<Catalog>,
        tool_name: String,
        arguments: JsonObject,
        caller: Caller,
    ) -> Self {
        Self {
            tool_name,
            arguments,
            caller,
            catalog,
            nested_calls: Arc::default(),
            permit: None,
            depth: 0,
        }
    }

    /// Creates a call that this call's tool makes to another tool.
    pub fn create_nested_call(&self, tool_name: String, arguments: JsonObject) -> Self {
        Self {
            tool_name,
            arguments,
            caller: self.caller.clone(),
            catalog: self.catalog.clone(),
            nested_calls: self.nested_calls.clone(),
            permit: self.permit.clone(),
            depth: self.depth + 1,
        }
    }

    /// Returns the called tool, if it is active.
    pub fn find_tool(&self) -> Option<&Arc<Tool>> {
        self.catalog.find_tool(&self.tool_name)
    }

    /// Looks up the tool and runs its handler.
    pub async fn invoke_tool(self) -> ToolResult {
        let tool = self.catalog.require_tool(&self.tool_name)?.clone();
        if self.depth == 0 {
            return (tool.handler)(self).await;
        }

        if self.depth > MAX_CALL_DEPTH {
            let message = format!("tools may call tools only to a depth of {MAX_CALL_DEPTH}");
            return Err(Refusal::new(PLUGIN_LIMIT, message));
        }
        if tool.manages_plugins {
            let message = "a plugin cannot steer the evolve loop";
            return Err(Refusal::new(PLUGIN_LIMIT, message));
        }

        let nested_calls = self.nested_calls.clone();
        let output = (tool.handler)(self).await?;
        nested_calls.lock().insert(tool.name.clone());
        Ok(output)
    }
}

impl AttachPermit for ToolCall {
    fn attach_permit(&mut self, permit: Permit) {
        self.permit = Some(permit);
    }
}

/// Appends the `additions` whose names are not among the existing `items`.
fn extend_unique<T: Clone>(items: &mut Vec<T>, additions: &[T], get_name: impl Fn(&T) -> &str) {
    let existing_count = items.len();
    for addition in additions {
        let is_duplicate = items[..existing_count]
            .iter()
            .any(|existing| get_name(existing) == get_name(addition));
        if !is_duplicate {
            items.push(addition.clone());
        }
    }
}
