//! The settings of hosts that use MCP.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::Result;
use dsh_eval_transport::{client::CA_VARIABLE, token::Role};
use serde_json::{Value, json};

use super::credentials::{find_ca_file, find_token_file};
use crate::{
    program::Program,
    terminal::{self, OutputFormat},
};

/// The host for which settings are formatted.
pub enum McpHost {
    ClaudeCode,
    Codex,
    Generic,
}

/// Prints the settings for `host`, and on stderr where to put them.
pub fn print_settings(
    host: McpHost,
    home: &Path,
    service_url: &str,
    output: OutputFormat,
) -> Result<()> {
    let settings = build_mcp_settings(home, service_url)?;
    let text = match host {
        McpHost::Codex => format_codex_settings(settings["mcpServers"]["eval"].clone())?,
        McpHost::ClaudeCode | McpHost::Generic => format!("{settings:#}"),
    };
    output.print_result(&settings, &text);

    if output == OutputFormat::Text {
        terminal::eprint_line(match host {
            McpHost::ClaudeCode => {
                "Save this as .mcp.json, or pass it to `claude --mcp-config FILE`."
            }
            McpHost::Codex => "Add this to config.toml in ~/.codex.",
            McpHost::Generic => "Paste this into your host's MCP settings.",
        });
    }
    Ok(())
}

/// Builds the settings of a gateway on stdio. The host starts that gateway itself, so it keeps
/// running when the service restarts.
pub fn build_mcp_settings(home: &Path, service_url: &str) -> Result<Value> {
    let token_variable = Role::Agent.variable_name();
    let mut environment = match find_token_file(Role::Agent, home)? {
        Some(path) => json!({format!("{token_variable}_FILE"): path}),
        None => json!({token_variable: format!("${{{token_variable}}}")}),
    };
    if let Some(path) = find_ca_file()? {
        environment[CA_VARIABLE] = json!(path);
    }

    let server = json!({
        "command": find_gateway_program(),
        "args": ["--service", service_url, "--stdio"],
        "env": environment,
    });
    Ok(json!({"mcpServers": {"eval": server}}))
}

/// Returns the gateway executable beside this one, or else its bare name for a `PATH` search.
fn find_gateway_program() -> PathBuf {
    let name = Program::Gateway.name();
    if let Ok(current_program) = env::current_exe() {
        let sibling_program = current_program.with_file_name(name);
        if sibling_program.exists() {
            return sibling_program;
        }
    }
    name.into()
}

fn format_codex_settings(mut server: Value) -> Result<String> {
    // Codex does not expand variables in values. It forwards those that `env_vars` names.
    let token_variable = Role::Agent.variable_name();
    if let Some(environment) = server["env"].as_object_mut()
        && environment.remove(token_variable).is_some()
    {
        server["env_vars"] = json!([token_variable]);
    }

    // Without these, `codex exec` may start before the tools are listed, and it cancels each call.
    // Approving the calls is safe, because no tool can start a run.
    server["required"] = json!(true);
    server["default_tools_approval_mode"] = json!("approve");
    Ok(toml::to_string(&json!({"mcp_servers": {"eval": server}}))?)
}
