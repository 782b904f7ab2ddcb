//! The driver of DeepSeek Harness, in its headless profile.

use dsh_eval_core::{error::Result, model::token_usage::TokenUsage};
use serde_json::{Value, json};

use super::{
    driver::{Driver, Invocation, InvocationContext, get_string},
    errors::{classify_api_error, format_reported_error},
    settings::{get_effort, get_endpoint, get_model},
};
use crate::harness::{
    content::McpServer,
    report::{HarnessEvents, RoundOutcome},
};

const PROVIDER: &str = "deepseek-official";
const PATCH_FILE: &str = "dsh-eval.patch.yml";
/// These rows make an extra model request, or add the log and the plugin list to each request.
const DISABLED_ROWS: [&str; 3] = [
    "session-title-llm",
    "session-log-deepseek",
    "plugin-package-inventory-deepseek",
];
const USAGE_KEYS: [&str; 4] = [
    "inputTokens",
    "outputTokens",
    "cacheReadTokens",
    "cacheWriteTokens",
];

pub struct Dsh;

impl Driver for Dsh {
    fn build_invocation(&self, context: &InvocationContext) -> Result<Invocation> {
        let patch_path = format!("{}/{PATCH_FILE}", context.home);
        let mut invocation = Invocation::default();
        invocation.add_file(PATCH_FILE, build_patch(context).to_string());
        invocation.add_arguments(&["--profile", "headless", "--patch", &patch_path]);
        invocation.add_option("--session-id", context.session_id);
        invocation.add_arguments(&["--json", "-"]);
        invocation.set_variable("DSH_PERMISSION_MODE", Some("danger-full-access"));
        invocation.set_variable("DEEPSEEK_BASE_URL", get_endpoint(context.condition));
        Ok(invocation)
    }

    fn read_event(&self, event: &Value, events: &mut HarnessEvents) {
        let event_type = event["type"].as_str().unwrap_or_default();
        match (event_type, event["phase"].as_str()) {
            ("session", _) => events.session_id = get_string(&event["sessionId"]),
            ("status", Some("step_start")) => events.turns += 1,
            ("status", Some("turn_end")) => events.outcome = Some(parse_outcome(&event["reason"])),
            ("tool_call", _) => events.add_tool_call(&event["tool"]),
            ("final", _) => events.answer = get_string(&event["text"]),
            _ => {}
        }
    }

    fn read_log_line(&self, line: &Value, events: &mut HarnessEvents) {
        if line["type"] == "assistant/message" {
            events.add_usage(TokenUsage::from_json(&line["data"]["usage"], USAGE_KEYS));
        }
    }

    fn is_infrastructure_fault(&self, stderr: &str) -> bool {
        ["AUTH", "MISSING_CREDENTIAL", "TRANSPORT"]
            .iter()
            .any(|code| stderr.contains(&format!("dsh: {code}:")))
    }
}

/// Builds the patch that applies the condition to the headless profile.
fn build_patch(context: &InvocationContext) -> Value {
    let mut patch = vec![json!({
        "id": "session-persistence-jsonl",
        "config": {"root": format!("{}/sessions", context.home), "compression": "none"},
    })];
    patch.extend(DISABLED_ROWS.map(|id| json!({"id": id, "disabled": true})));
    if let Some(model) = get_model(context.condition) {
        let model = model.trim_prefix(&format!("{PROVIDER}/"));
        patch.push(json!({
            "id": "agent-default-model",
            "config": {"provider": PROVIDER, "model": model},
        }));
    }
    if let Some(effort) = get_effort(context.condition) {
        patch.push(json!({"id": "llm-deepseek", "config": {"reasoningEffort": effort}}));
    }
    for (name, server) in context.servers {
        patch.push(json!({"insert": [build_server_row(name, server)]}));
    }
    patch.into()
}

fn build_server_row(name: &str, server: &McpServer) -> Value {
    let mut config = match &server.url {
        Some(url) => json!({"transport": "streamable-http", "url": url, "headers": server.headers}),
        None => json!({
            "transport": "stdio",
            "command": server.command,
            "args": server.args,
            "env": server.env,
        }),
    };
    config["serverName"] = name.into();
    config["failOnStartupError"] = true.into();
    json!({
        "id": format!("dsh-eval-mcp-{name}"),
        "name": "@deepseek-ai/dsh-mcp-client",
        "config": config,
    })
}

fn parse_outcome(reason: &Value) -> RoundOutcome {
    match reason["kind"].as_str().unwrap_or_default() {
        "completed" => RoundOutcome::Completed,
        "error" => {
            let message = format_reported_error(&reason["error"]["message"]);
            classify_api_error(format!("{message} ({})", reason["error"]["code"]))
        }
        kind => RoundOutcome::Failed(format!("ended its turn with {kind:.40}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::drivers::testing::*;

    #[test]
    fn invocation_applies_the_condition() {
        for (session_id, expected) in [(None, "--json -"), (Some("s1"), "--session-id=s1 --json -")]
        {
            let invocation = build_invocation(&Dsh, "unrestricted", session_id);
            assert_eq!(
                invocation.arguments.join(" "),
                format!("--profile headless --patch /home/dsh-eval.patch.yml {expected}")
            );
            assert_eq!(
                format_environment(&invocation),
                [
                    "DSH_PERMISSION_MODE=danger-full-access",
                    "DEEPSEEK_BASE_URL=https://models.test"
                ]
            );

            let patch: Vec<Value> = serde_json::from_str(&invocation.files[0].content).unwrap();
            let sets = |key: &str, value: &str| patch.iter().any(|row| row["config"][key] == value);
            assert!(sets("root", "/home/sessions"));
            assert!(sets("model", "m1"));
            assert!(sets("reasoningEffort", "high"));
        }
    }

    #[test]
    fn event_stream_determines_the_outcome() {
        let cases = [
            StreamCase {
                stream: r#"
                    {"type": "status", "phase": "step_start"}
                    {"type": "tool_call", "tool": "bash"}
                    {"type": "status", "phase": "step_start"}
                    {"type": "status", "phase": "turn_end", "reason": {"kind": "completed"}}
                    {"type": "final", "text": "done"}"#,
                outcome: Some(RoundOutcome::Completed),
                turn_count: 2,
                answer: Some("done"),
            },
            StreamCase {
                stream: r#"
                    {"type": "status", "phase": "turn_end",
                     "reason": {"kind": "error", "error": {"message": "denied", "code": "AUTH"}}}"#,
                outcome: Some(RoundOutcome::Fault(r#"reported: denied ("AUTH")"#.into())),
                turn_count: 0,
                answer: None,
            },
            StreamCase {
                stream: r#"{"type": "status", "phase": "turn_end", "reason": {"kind": "length"}}"#,
                outcome: Some(RoundOutcome::Failed("ended its turn with length".into())),
                turn_count: 0,
                answer: None,
            },
        ];
        check_streams(&Dsh, &cases);
    }
}
