//! `dsh-eval host`: the settings with which an agent host connects. They name a token's file or
//! variable, and never contain the token.

mod credentials;
mod dsh;
mod mcp;

use std::path::Path;

use anyhow::Result;

use self::mcp::McpHost;
pub use self::{credentials::find_token_file, mcp::build_mcp_settings};
use crate::terminal::OutputFormat;

/// The subcommands of `dsh-eval host`.
#[derive(clap::Subcommand)]
pub enum HostCommand {
    /// Write a row and a patch for `dsh --patch`
    Dsh(dsh::DshOptions),
    /// Print a .mcp.json for Claude Code
    ClaudeCode,
    /// Print a section of config.toml for Codex
    Codex,
    /// Print the settings that most MCP hosts accept
    Mcp,
}

/// Runs a subcommand of `dsh-eval host`.
pub fn run_subcommand(
    command: HostCommand,
    home: &Path,
    service_url: &str,
    output: OutputFormat,
) -> Result<()> {
    let mcp_host = match command {
        HostCommand::Dsh(options) => return dsh::write_files(&options, home, service_url, output),
        HostCommand::ClaudeCode => McpHost::ClaudeCode,
        HostCommand::Codex => McpHost::Codex,
        HostCommand::Mcp => McpHost::Generic,
    };
    mcp::print_settings(mcp_host, home, service_url, output)
}
