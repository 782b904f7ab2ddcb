//! What callers are granted. Tools, prompt sections and commands are effects: they are removed
//! when their row is.

mod catalog;
mod observer;
mod refusal;

pub use self::{
    catalog::{
        Caller, Catalog, Command, Contribution, JsonObject, PendingTool, PromptSection, Tool,
        ToolCall, ToolOutput, ToolResult,
    },
    observer::{CallObserver, CallOutcome},
    refusal::{PLUGIN_LIMIT, Refusal, SERVICE_PENDING, TOOL_UNKNOWN},
};
