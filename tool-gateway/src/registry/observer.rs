//! The interface through which a row observes the tool calls of its preset.

/// Receives the outcome of each call that a host makes. Nested calls are not reported separately.
pub trait CallObserver: Send + Sync {
    /// Records `outcome`. It runs on a blocking thread, before the host gets its response.
    fn record_outcome(&self, outcome: CallOutcome) -> anyhow::Result<()>;
}

/// How one tool call ended.
pub struct CallOutcome {
    pub tool_name: String,
    /// The plugin that owns the tool, or `None` for one of the host's own tools.
    pub owner: Option<String>,
    pub succeeded: bool,
    /// The refusal's text. Hosts do not report it for their own tools.
    pub error_text: Option<String>,
    pub session_id: Option<String>,
    /// The tools that succeeded inside the call.
    pub nested_calls: Vec<String>,
}
