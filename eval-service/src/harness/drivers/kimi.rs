//! The driver of Kimi Code.

use dsh_eval_core::{
    contract::condition::Condition, error::Result, model::token_usage::TokenUsage,
};
use serde_json::{Value, json};

use super::{
    driver::{Driver, Invocation, InvocationContext, get_string},
    errors::is_context_overflow,
    settings::{get_effort, get_endpoint, get_model},
};
use crate::harness::{
    keys::is_api_key_name,
    report::{HarnessEvents, RoundOutcome},
};

const MCP_FILE: &str = "mcp.json";
const USAGE_KEYS: [&str; 4] = [
    "inputOther",
    "output",
    "inputCacheRead",
    "inputCacheCreation",
];

pub struct Kimi;

impl Driver for Kimi {
    /// Kimi accepts an endpoint only together with a model name and an API key.
    fn find_unsupported_setting(&self, condition: &Condition) -> Option<String> {
        let has_api_key = condition.env.keys.iter().any(|name| is_api_key_name(name));
        let defines_model = get_model(condition).is_some() && has_api_key;
        if get_endpoint(condition).is_none() || defines_model {
            return None;
        }
        Some("model.endpoint without both a model and a key in env.keys".into())
    }

    fn build_invocation(&self, context: &InvocationContext) -> Result<Invocation> {
        let condition = context.condition;
        let mut invocation = Invocation::default();
        invocation.add_option("--session", context.session_id);
        invocation.add_arguments(&["-p", "--stdin", "--output-format", "stream-json"]);
        match context.api_key {
            Some(api_key) => {
                invocation.set_variable("KIMI_MODEL_NAME", get_model(condition));
                invocation.set_variable("KIMI_MODEL_API_KEY", Some(api_key.value));
                invocation.set_variable("KIMI_MODEL_BASE_URL", get_endpoint(condition));
            }
            None => invocation.add_option("--model", get_model(condition)),
        }
        invocation.set_variable("KIMI_MODEL_THINKING_EFFORT", get_effort(condition));

        if !context.servers.is_empty() {
            let home_file = (context.read_home_file)(MCP_FILE).unwrap_or_default();
            let config: Value = serde_json::from_slice(home_file).unwrap_or_default();
            let mut servers = config["mcpServers"]
                .as_object()
                .cloned()
                .unwrap_or_default();
            for (name, server) in context.servers {
                servers.insert(name.clone(), json!(server));
            }
            invocation.add_file(MCP_FILE, json!({"mcpServers": servers}).to_string());
        }
        Ok(invocation)
    }

    fn read_event(&self, event: &Value, events: &mut HarnessEvents) {
        if event["role"] == "assistant" {
            events.turns += 1;
            events.answer = get_string(&event["content"]);
            for call in event["tool_calls"].as_array().into_iter().flatten() {
                events.add_tool_call(&call["function"]["name"]);
            }
        } else if event["type"] == "session.resume_hint" {
            events.session_id = get_string(&event["session_id"]);
            events.outcome = Some(RoundOutcome::Completed);
        }
    }

    fn read_log_line(&self, line: &Value, events: &mut HarnessEvents) {
        if line["type"] == "usage.record" && line["usageScope"] != "session" {
            events.add_usage(TokenUsage::from_json(&line["usage"], USAGE_KEYS));
        }
    }

    fn is_infrastructure_fault(&self, stderr: &str) -> bool {
        stderr.contains("failed to run prompt: provider.") && !is_context_overflow(stderr)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::drivers::testing::*;

    #[test]
    fn invocation_applies_the_condition() {
        let cases = [
            (None, "-p --stdin --output-format stream-json"),
            (
                Some("s1"),
                "--session=s1 -p --stdin --output-format stream-json",
            ),
        ];
        for (session_id, expected) in cases {
            let invocation = build_invocation(&Kimi, "auto-approve", session_id);
            assert_eq!(invocation.arguments.join(" "), expected);
            assert_eq!(
                format_environment(&invocation),
                [
                    "KIMI_MODEL_NAME=m1",
                    "KIMI_MODEL_API_KEY=secret",
                    "KIMI_MODEL_BASE_URL=https://models.test",
                    "KIMI_MODEL_THINKING_EFFORT=high",
                ]
            );
        }
    }

    #[test]
    fn event_stream_determines_the_outcome() {
        let cases = [
            StreamCase {
                stream: r#"
                    {"role": "assistant", "tool_calls": [{"function": {"name": "Shell"}}]}
                    {"role": "tool", "content": "output"}
                    {"role": "assistant", "content": "done"}
                    {"type": "session.resume_hint", "session_id": "s1"}"#,
                outcome: Some(RoundOutcome::Completed),
                turn_count: 2,
                answer: Some("done"),
            },
            StreamCase {
                stream: r#"{"role": "assistant", "content": "partial"}"#,
                outcome: None,
                turn_count: 1,
                answer: Some("partial"),
            },
        ];
        check_streams(&Kimi, &cases);
    }
}
