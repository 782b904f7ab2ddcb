//! `tool-gateway status`: the presets, rows and tools of a running gateway.

use anyhow::{Result, anyhow};
use dsh_eval_proto::{
    gateway::{GetStatusRequest, GetStatusResponse, Row, tool_gateway_client::ToolGatewayClient},
    json::{JsonEnum, to_json},
};
use dsh_eval_transport::{client, token::TokenSource};

// The arguments of `tool-gateway status`.
#[derive(clap::Args)]
pub struct Options {
    /// Where the gateway is
    #[arg(
        long,
        value_name = "URL",
        env = "DSH_EVAL_GATEWAY_URL",
        default_value = client::DEFAULT_GATEWAY_URL
    )]
    gateway: String,
    /// Print one JSON value
    #[arg(long)]
    json: bool,
}

/// Fetches the gateway's status, and returns the text to print.
pub async fn run_command(options: Options, agent_token: &TokenSource) -> Result<String> {
    let unreachable_message = format!(
        "no gateway answers at {}: start one, or set DSH_EVAL_GATEWAY_URL",
        options.gateway
    );
    let channel = client::connect_channel(&options.gateway, &unreachable_message).await?;
    let channel = client::authorize_channel(channel, &agent_token.read_token()?)?;

    let status = ToolGatewayClient::new(channel)
        .get_status(GetStatusRequest {})
        .await
        .map_err(|error| anyhow!("{}", error.message()))?
        .into_inner();
    if options.json {
        return Ok(format!("{:#}", to_json(&status)));
    }
    Ok(format_status(&status))
}

fn format_status(status: &GetStatusResponse) -> String {
    let mut lines = Vec::new();
    if let Some(error) = &status.reload_error {
        lines.push(format!("The last edit was not taken: {error}"));
    }

    lines.push("root".to_owned());
    lines.extend(format_rows(&status.rows, None));

    for preset in &status.presets {
        let detail = preset.detail.as_deref();
        let state = format_state(preset.state(), detail);
        let mut heading = format!("preset {}: {state}", preset.id);
        if !preset.reachable {
            heading.push_str(" (it names no token, so it is closed to the network)");
        }

        lines.push(heading);
        lines.extend(format_rows(&status.rows, Some(&preset.id)));
        for tool in &preset.tools {
            lines.push(format!("  tool {} from {}", tool.name, tool.owner));
        }
    }
    lines.join("\n")
}

/// Formats the rows of `preset`, or of the root if it is `None`.
fn format_rows(rows: &[Row], preset: Option<&str>) -> Vec<String> {
    let mut lines = Vec::new();
    for row in rows.iter().filter(|row| row.preset.as_deref() == preset) {
        let state = format_state(row.state(), row.detail.as_deref());
        lines.push(format!("  row  {} ({}): {state}", row.id, row.name));
    }
    lines
}

fn format_state(state: impl JsonEnum, detail: Option<&str>) -> String {
    let state_name = state.to_json_name();
    let Some(detail) = detail else {
        return state_name.to_owned();
    };
    // The detail may quote a plugin's error, so control characters are escaped.
    let escaped_detail = escape_control_characters(detail);
    format!("{state_name}, {escaped_detail}")
}

fn escape_control_characters(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        match character {
            '"' | '\'' => escaped.push(character),
            _ => escaped.extend(character.escape_debug()),
        }
    }
    escaped
}
