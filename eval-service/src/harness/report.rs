//! The result of a round, in the same form for every harness.

use std::collections::BTreeMap;

use dsh_eval_core::{
    clock::Millis, contract::condition::Condition, model::token_usage::TokenUsage,
    text::truncate_text,
};
use serde_json::{Value, json};

use super::transcript::Transcript;
use crate::store::blobs::StagedBlob;

/// The number of distinct tool names in a report. Calls of further tools count as `others`.
const MAX_TOOL_NAMES: usize = 100;

/// Everything that is known about a finished round.
pub struct RoundReport {
    pub outcome: RoundOutcome,
    /// The harness's last message, or all of stdout if the harness has no event stream.
    pub answer: StagedBlob,
    pub transcript: Transcript,
    pub events: HarnessEvents,
    pub started_at: Millis,
    /// Whether another cell refreshed the login during the round, which may explain a fault.
    pub login_changed: bool,
}

/// How a round ended. Each message is a predicate that can follow the words "the subject".
#[derive(Clone, Debug, PartialEq)]
pub enum RoundOutcome {
    Completed,
    /// The subject itself failed.
    Failed(String),
    /// The subject used up its time or its turns.
    OutOfBudget(String),
    /// There is evidence that the infrastructure failed, not the subject.
    Fault(String),
    /// The model that was served is not the declared one.
    Misattributed(String),
    /// The round was cancelled.
    Stopped,
}

/// What a harness reported during a round. A value that it did not report is `None`.
#[derive(Debug, Default)]
pub struct HarnessEvents {
    pub session_id: Option<String>,
    /// The model that served the first reply, which may differ from the requested one.
    pub model: Option<String>,
    /// The first different model that served a later reply.
    pub later_model: Option<String>,
    pub usage: Option<TokenUsage>,
    /// In US dollars.
    pub cost_usd: Option<f64>,
    /// The number of calls, by tool name.
    pub tool_calls: Option<BTreeMap<String, u32>>,
    /// The number of the model's replies.
    pub turns: u32,
    pub answer: Option<String>,
    /// The outcome according to the harness.
    pub outcome: Option<RoundOutcome>,
    /// An API error that the harness is still retrying.
    pub pending_error: Option<String>,
    /// Identifies the reply that was counted last, so that its other events are not counted.
    pub reply_id: Option<String>,
}

impl RoundReport {
    /// The total number of tokens, or 0 if the harness reported none.
    pub fn count_tokens(&self) -> u64 {
        self.events.usage.map_or(0, TokenUsage::total)
    }

    /// The fields that every annotation about a round has.
    pub fn to_annotation_fields(&self, condition: &Condition, prompt_sha: &str) -> Value {
        let events = &self.events;
        let mut fields = json!({
            "childSessionId": events.session_id,
            "promptSha": prompt_sha,
            "startedAt": self.started_at,
            "durationMs": self.transcript.duration.as_millis() as u64,
            "usage": events.usage,
            "turns": events.turns,
            "cliVersion": condition.harness.version,
            "model": {"declared": condition.model.declared, "observed": events.model},
        });
        if let Some(cost_usd) = events.cost_usd {
            fields["costUsd"] = json!(cost_usd);
        }
        if let Some(calls) = &events.tool_calls {
            fields["toolCalls"] = json!({"count": calls.values().sum::<u32>(), "byName": calls});
        }
        if let Some(message) = self.outcome.error_message() {
            fields["error"] = message.into();
        }
        fields
    }
}

impl RoundOutcome {
    /// Describes why the round did not complete. The text can follow the words "the subject".
    pub fn error_message(&self) -> Option<&str> {
        match self {
            Self::Completed => None,
            Self::Stopped => Some("was stopped"),
            Self::Failed(message)
            | Self::OutOfBudget(message)
            | Self::Fault(message)
            | Self::Misattributed(message) => Some(message),
        }
    }
}

impl HarnessEvents {
    /// Adds `usage` to the total, if it was reported.
    pub fn add_usage(&mut self, usage: Option<TokenUsage>) {
        if let Some(usage) = usage {
            self.usage = Some(usage.saturating_add(self.usage.unwrap_or_default()));
        }
    }

    /// Counts one call of the tool `name`.
    pub fn add_tool_call(&mut self, name: &Value) {
        let calls = self.tool_calls.get_or_insert_default();
        let mut name = truncate_text(name.as_str().unwrap_or("unknown"), 100);
        if calls.len() >= MAX_TOOL_NAMES && !calls.contains_key(&name) {
            name = "others".into();
        }
        *calls.entry(name).or_default() += 1;
    }
}
