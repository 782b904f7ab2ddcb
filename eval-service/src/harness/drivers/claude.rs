//! The driver of Claude Code.

use dsh_eval_core::{
    contract::condition::Condition, error::Result, model::token_usage::TokenUsage,
};
use serde_json::{Value, json};

use super::{
    driver::{Driver, Invocation, InvocationContext, get_string},
    errors::{classify_api_error, format_reported_error},
    settings::{get_effort, get_endpoint, get_model},
};
use crate::harness::report::{HarnessEvents, RoundOutcome};

const EFFORTS: [&str; 5] = ["low", "medium", "high", "xhigh", "max"];
const USAGE_KEYS: [&str; 4] = [
    "input_tokens",
    "output_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
];
const MCP_FILE: &str = "dsh-eval-mcp.json";

pub struct Claude;

impl Driver for Claude {
    fn find_unsupported_setting(&self, condition: &Condition) -> Option<String> {
        if EFFORTS.contains(&get_effort(condition)?) {
            return None;
        }
        Some(format!(
            "reasoning.effort to other than {}",
            EFFORTS.join(", ")
        ))
    }

    fn build_invocation(&self, context: &InvocationContext) -> Result<Invocation> {
        let condition = context.condition;
        let permission_mode = if condition.permissions == "skip" {
            "bypassPermissions"
        } else {
            "acceptEdits"
        };
        let mut invocation = Invocation::default();
        invocation.add_arguments(&["-p", "--output-format", "stream-json", "--verbose"]);
        invocation.add_arguments(&["--permission-mode", permission_mode]);
        invocation.add_option("--model", get_model(condition));
        invocation.add_option("--effort", get_effort(condition));
        invocation.add_option("--resume", context.session_id);

        if !context.servers.is_empty() {
            let server_names = context.servers.keys();
            let tools: Vec<String> = server_names.map(|name| format!("mcp__{name}")).collect();
            invocation.add_option(
                "--mcp-config",
                Some(&format!("{}/{MCP_FILE}", context.home)),
            );
            invocation.add_option("--allowedTools", Some(&tools.join(",")));
            invocation.add_file(MCP_FILE, json!({"mcpServers": context.servers}).to_string());
        }

        invocation.set_variable("ANTHROPIC_BASE_URL", get_endpoint(condition));
        // Without this variable, it refuses to bypass permissions as root.
        invocation.set_variable("IS_SANDBOX", context.is_confined.then_some("1"));
        Ok(invocation)
    }

    fn read_event(&self, event: &Value, events: &mut HarnessEvents) {
        if let Some(session_id) = get_string(&event["session_id"]) {
            events.session_id = Some(session_id);
        }
        match (event["type"].as_str(), event["subtype"].as_str()) {
            (Some("system"), Some("init")) => {
                let mut servers = event["mcp_servers"].as_array().into_iter().flatten();
                if let Some(server) = servers.find(|server| server["status"] == "failed") {
                    let message = format!("could not start the MCP server {}", server["name"]);
                    events.outcome = Some(RoundOutcome::Fault(message));
                }
            }
            (Some("system"), Some("api_retry")) => {
                events.pending_error = Some(format_reported_error(&event["error"]));
            }
            (Some("assistant"), _) if event["message"]["model"] != "<synthetic>" => {
                read_reply(event, events);
            }
            (Some("result"), _) => {
                events.usage = TokenUsage::from_json(&event["usage"], USAGE_KEYS).or(events.usage);
                events.cost_usd = event["total_cost_usd"].as_f64();
                events.answer = get_string(&event["result"]);
                events.outcome.get_or_insert_with(|| parse_outcome(event));
            }
            _ => {}
        }
    }
}

fn parse_outcome(result: &Value) -> RoundOutcome {
    if result["is_error"] == false {
        return RoundOutcome::Completed;
    }
    let message = format_reported_error(&result["result"]);
    if result["subtype"] != "success" || result["api_error"] == "max_output_tokens" {
        RoundOutcome::Failed(message)
    } else {
        classify_api_error(message)
    }
}

/// Records one event of a reply. A reply arrives as one event for each content block.
fn read_reply(event: &Value, events: &mut HarnessEvents) {
    let message = &event["message"];
    events.pending_error = None;
    for block in message["content"].as_array().into_iter().flatten() {
        if block["type"] == "tool_use" || block["type"] == "server_tool_use" {
            events.add_tool_call(&block["name"]);
        }
    }

    // A subagent may use another model, and its replies do not count as turns.
    let is_subagent = !event["parent_tool_use_id"].is_null();
    let reply_id = get_string(&message["id"]);
    if is_subagent || events.reply_id == reply_id {
        return;
    }
    events.reply_id = reply_id;
    events.turns += 1;

    let served_model = get_string(&message["model"]);
    if events.model.is_none() {
        events.model = served_model;
    } else if events.later_model.is_none() && served_model != events.model {
        events.later_model = served_model;
    }
    // This sum is used if the round is interrupted before its `result` event.
    events.add_usage(TokenUsage::from_json(&message["usage"], USAGE_KEYS));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::drivers::testing::*;

    #[test]
    fn invocation_applies_the_condition() {
        let cases = [
            ("skip", None, "bypassPermissions --model=m1 --effort=high"),
            (
                "normal",
                Some("s1"),
                "acceptEdits --model=m1 --effort=high --resume=s1",
            ),
        ];
        for (permissions, session_id, expected) in cases {
            let invocation = build_invocation(&Claude, permissions, session_id);
            assert_eq!(
                invocation.arguments.join(" "),
                format!("-p --output-format stream-json --verbose --permission-mode {expected}")
            );
            assert_eq!(
                format_environment(&invocation),
                ["ANTHROPIC_BASE_URL=https://models.test", "IS_SANDBOX=1"]
            );
        }
    }

    #[test]
    fn event_stream_determines_the_outcome() {
        let cases = [
            StreamCase {
                stream: r#"
                    {"type": "assistant", "message": {"id": "a"}}
                    {"type": "assistant", "message": {"id": "a"}}
                    {"type": "assistant", "message": {"id": "b"}, "parent_tool_use_id": "t"}
                    {"type": "assistant", "message": {"id": "c"}}
                    {"type": "result", "is_error": false, "result": "done"}"#,
                outcome: Some(RoundOutcome::Completed),
                turn_count: 2,
                answer: Some("done"),
            },
            StreamCase {
                stream: r#"{"type": "result", "subtype": "success", "result": "HTTP 529"}"#,
                outcome: Some(RoundOutcome::Fault("reported: HTTP 529".into())),
                turn_count: 0,
                answer: Some("HTTP 529"),
            },
            StreamCase {
                stream: r#"{"type": "result", "subtype": "error_max_turns", "is_error": true}"#,
                outcome: Some(RoundOutcome::Failed("reported: an error".into())),
                turn_count: 0,
                answer: None,
            },
        ];
        check_streams(&Claude, &cases);
    }
}
