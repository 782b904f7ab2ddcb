//! The driver of Codex.

use std::fmt::Display;

use dsh_eval_core::{
    error::{Error, Result},
    model::token_usage::TokenUsage,
    reason::Reason,
};
use serde_json::{Map, Value, json};

use super::{
    driver::{Driver, Invocation, InvocationContext, get_string},
    errors::{classify_api_error, format_reported_error},
    settings::{get_effort, get_endpoint, get_model},
};
use crate::harness::{
    content::McpServer,
    report::{HarnessEvents, RoundOutcome},
};

const CONFIG_FILE: &str = "config.toml";
const USAGE_KEYS: [&str; 4] = [
    "input_tokens",
    "output_tokens",
    "cached_input_tokens",
    "cache_write_input_tokens",
];
const TOOL_ITEM_TYPES: [&str; 5] = [
    "command_execution",
    "file_change",
    "mcp_tool_call",
    "web_search",
    "collab_tool_call",
];

pub struct Codex;

impl Driver for Codex {
    /// Settings are passed in the configuration file, since `exec resume` lacks some flags.
    fn build_invocation(&self, context: &InvocationContext) -> Result<Invocation> {
        let home_config = (context.read_home_file)(CONFIG_FILE).unwrap_or_default();
        let mut config: Value =
            toml::from_slice(home_config).map_err(|error| create_config_error(error.message()))?;
        merge_settings(&mut config, build_settings(context));
        let config = toml::to_string(&config).map_err(create_config_error)?;

        let mut invocation = Invocation::default();
        match context.session_id {
            None => invocation.add_arguments(&["exec", "--json", "--skip-git-repo-check", "-"]),
            Some(session_id) => {
                invocation.add_arguments(&["exec", "resume", "--json", "--skip-git-repo-check"]);
                invocation.add_arguments(&[session_id, "-"]);
            }
        }
        let openai_key = context.api_key.filter(|key| key.name == "OPENAI_API_KEY");
        invocation.set_variable("CODEX_API_KEY", openai_key.map(|key| key.value));
        invocation.add_file(CONFIG_FILE, config);
        Ok(invocation)
    }

    fn read_event(&self, event: &Value, events: &mut HarnessEvents) {
        let item = &event["item"];
        let is_tool = TOOL_ITEM_TYPES.iter().any(|kind| item["type"] == *kind);
        match event["type"].as_str().unwrap_or_default() {
            "thread.started" => events.session_id = get_string(&event["thread_id"]),
            // The stream does not delimit replies. A tool call that starts while no other is
            // running counts as a new reply.
            "item.started" if is_tool && events.reply_id.is_none() => {
                events.turns += 1;
                events.reply_id = get_string(&item["id"]);
            }
            "item.completed" if is_tool => {
                events.add_tool_call(item.get("tool").unwrap_or(&item["type"]));
                events.reply_id.take_if(|reply_id| item["id"] == *reply_id);
                events.pending_error = None;
            }
            "item.completed" if item["type"] == "agent_message" => {
                events.answer = get_string(&item["text"]);
                events.pending_error = None;
            }
            "error" => events.pending_error = Some(format_reported_error(&event["message"])),
            "turn.completed" => {
                events.turns += 1;
                events.outcome = Some(RoundOutcome::Completed);
            }
            "turn.failed" => {
                let message = format_reported_error(&event["error"]["message"]);
                events.outcome = Some(classify_api_error(message));
            }
            _ => {}
        }
    }

    fn read_log_line(&self, line: &Value, events: &mut HarnessEvents) {
        let counts = &line["payload"]["info"]["total_token_usage"];
        if let Some(total) = TokenUsage::from_json(counts, USAGE_KEYS) {
            events.usage = Some(total.without_cached_input());
        }
    }
}

fn create_config_error(cause: impl Display) -> Error {
    let message = format!("the {CONFIG_FILE} of the harness's home cannot be used: {cause}");
    Error::failed_precondition(Reason::HomeInvalid, message)
}

fn build_settings(context: &InvocationContext) -> Value {
    let condition = context.condition;
    let provider = get_endpoint(condition).map(|url| {
        json!({
            "name": "dsh-eval",
            "base_url": url,
            "wire_api": "responses",
            "env_key": context.api_key.map(|key| key.name),
        })
    });
    let servers: Map<String, Value> = context
        .servers
        .iter()
        .map(|(name, server)| (name.clone(), build_server_settings(server)))
        .collect();
    json!({
        "model": get_model(condition),
        "model_reasoning_effort": get_effort(condition),
        "sandbox_mode": condition.permissions,
        "approval_policy": "never",
        "model_provider": provider.as_ref().map(|_| "dsh-eval"),
        "model_providers": {"dsh-eval": provider},
        "mcp_servers": servers,
        "check_for_update_on_startup": false,
        "analytics": {"enabled": false},
        "features": {
            "plugins": false,
            "apps": false,
            "daemon_auto_start": false,
            "daemon_updates": false,
        },
    })
}

fn build_server_settings(server: &McpServer) -> Value {
    let mut settings = match &server.url {
        Some(url) => json!({"url": url, "http_headers": server.headers}),
        None => json!({"command": server.command, "args": server.args, "env": server.env}),
    };
    // By default, Codex skips a server that fails to start, and cancels unapproved calls.
    settings["required"] = true.into();
    settings["default_tools_approval_mode"] = "approve".into();
    settings
}

/// Merges `settings` into `config` recursively. A null setting keeps the existing value.
fn merge_settings(config: &mut Value, settings: Value) {
    let Value::Object(settings) = settings else {
        *config = settings;
        return;
    };
    if !config.is_object() {
        *config = json!({});
    }
    for (key, setting) in settings {
        if !setting.is_null() {
            merge_settings(&mut config[key], setting);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::drivers::testing::*;

    #[test]
    fn invocation_applies_the_condition() {
        let cases = [
            (None, "exec --json --skip-git-repo-check -"),
            (Some("s1"), "exec resume --json --skip-git-repo-check s1 -"),
        ];
        for (session_id, expected) in cases {
            let invocation = build_invocation(&Codex, "read-only", session_id);
            assert_eq!(invocation.arguments.join(" "), expected);
            assert_eq!(format_environment(&invocation), ["CODEX_API_KEY=secret"]);

            let config: Value = toml::from_str(&invocation.files[0].content).unwrap();
            assert_eq!(config["model"], "m1");
            assert_eq!(config["model_reasoning_effort"], "high");
            assert_eq!(config["sandbox_mode"], "read-only");
            let provider = &config["model_providers"]["dsh-eval"];
            assert_eq!(provider["base_url"], "https://models.test");
            assert_eq!(provider["env_key"], "OPENAI_API_KEY");
        }
    }

    #[test]
    fn event_stream_determines_the_outcome() {
        let cases = [
            StreamCase {
                stream: r#"
                    {"type": "item.started", "item": {"id": "a", "type": "file_change"}}
                    {"type": "item.started", "item": {"id": "b", "type": "web_search"}}
                    {"type": "item.completed", "item": {"id": "a", "type": "file_change"}}
                    {"type": "item.completed", "item": {"type": "agent_message", "text": "done"}}
                    {"type": "turn.completed"}"#,
                outcome: Some(RoundOutcome::Completed),
                turn_count: 2,
                answer: Some("done"),
            },
            StreamCase {
                stream: r#"{"type": "turn.failed", "error": {"message": "status 503"}}"#,
                outcome: Some(RoundOutcome::Fault("reported: status 503".into())),
                turn_count: 0,
                answer: None,
            },
            StreamCase {
                stream: r#"{"type": "turn.failed", "error": {"message": "context window"}}"#,
                outcome: Some(RoundOutcome::Failed("reported: context window".into())),
                turn_count: 0,
                answer: None,
            },
        ];
        check_streams(&Codex, &cases);
    }
}
