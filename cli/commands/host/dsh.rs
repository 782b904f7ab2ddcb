//! `dsh-eval host dsh`: the row and the patch for DeepSeek Harness.

use std::{
    fs::{self, OpenOptions},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow};
use dsh_eval_transport::{
    client::DEFAULT_GATEWAY_URL,
    token::{Role, TokenSource},
};
use serde_json::{Value, json};
use url::Url;

use super::credentials::{find_ca_file, find_token_file};
use crate::terminal::{self, OutputFormat};

const PERSONA_PREFIX: &str =
    "You help a person to find out which agent setup does better on their tasks.";

/// The indentation of `{rows}` in `dsh-preset.yml.in`.
const PRESET_ROW_INDENT: usize = 10;

/// The arguments of `dsh-eval host dsh`.
#[derive(clap::Args)]
pub struct DshOptions {
    /// The directory to write
    #[arg(long = "out", value_name = "DIR")]
    output_directory: PathBuf,
    /// Give the tools to every session, not only to the eval preset. Headless dsh needs this
    #[arg(long)]
    global: bool,
    /// The gateway's URL
    #[arg(long, value_name = "URL", env = "DSH_EVAL_GATEWAY_URL")]
    #[arg(default_value = DEFAULT_GATEWAY_URL)]
    gateway: String,
}

/// Writes the row's module and the patch that loads it, and prints how to start dsh.
pub fn write_files(
    options: &DshOptions,
    home: &Path,
    service_url: &str,
    output: OutputFormat,
) -> Result<()> {
    let directory = &options.output_directory;
    fs::create_dir_all(directory).with_context(|| format!("create {}", directory.display()))?;
    let directory = directory.canonicalize()?;

    let config = json!({
        "gateway": options.gateway.trim_end_matches('/'),
        "service": service_url.trim_end_matches('/'),
        "tokenFile": prepare_agent_token_file(home, &directory)?,
        "operatorTokenFile": choose_operator_token_file(home)?,
        "caFile": find_ca_file()?,
    });
    let module_path = directory.join("row.mjs");
    let module_url = Url::from_file_path(&module_path)
        .map_err(|()| anyhow!("{} has no file URL", module_path.display()))?;
    fs::write(&module_path, tool_gateway::DSH_ROW)?;
    let eval_row = json!({"id": "eval-tool", "name": module_url.as_str(), "config": config});

    let patch = if options.global {
        format!("- insert:\n    - {eval_row}\n")
    } else {
        write_preset(&directory, eval_row)?
    };
    let patch_path = directory.join("cordis.patch.yml");
    fs::write(&patch_path, patch)?;

    let patch_path = patch_path.to_string_lossy();
    let profile = if options.global { "headless" } else { "web" };
    let mut text =
        format!("With `dsh-eval up` running, start: dsh --profile {profile} --patch {patch_path}");
    if !options.global {
        text += "\nThen choose the preset eval for a session.";
    }
    output.print_result(&json!({"patch": patch_path}), &text);
    Ok(())
}

/// The row reads tokens only from files, so an agent token from a variable is written to a private
/// file in `output_directory`.
fn prepare_agent_token_file(home: &Path, output_directory: &Path) -> Result<PathBuf> {
    if let Some(path) = find_token_file(Role::Agent, home)? {
        return Ok(path);
    }

    let path = output_directory.join(Role::Agent.file_name());
    let mut file = OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(&path)?;
    writeln!(
        file,
        "{}",
        TokenSource::from_environment(Role::Agent, home).read_token()?
    )?;
    Ok(path)
}

/// An operator token from a variable is never written to disk. The user is told where to put it.
fn choose_operator_token_file(home: &Path) -> Result<PathBuf> {
    if let Some(path) = find_token_file(Role::Operator, home)? {
        return Ok(path);
    }

    let path = home.join(Role::Operator.file_name());
    terminal::eprint_line(&format!(
        "/eval reads the operator token from {}: put it there, or set {}_FILE instead.",
        path.display(),
        Role::Operator.variable_name()
    ));
    Ok(path)
}

/// Writes the preset `eval` into `output_directory`, and returns the patch that adds it.
fn write_preset(output_directory: &Path, eval_row: Value) -> Result<String> {
    let rows = [
        json!({
            "id": "persona",
            "name": "@deepseek-ai/dsh-persona",
            "config": {"prefix": PERSONA_PREFIX},
        }),
        json!({"id": "tool-ask-user", "name": "@deepseek-ai/dsh-tool-ask-user"}),
        eval_row,
    ];

    let presets_directory = output_directory.join("presets");
    fs::create_dir_all(presets_directory.join("eval"))?;
    fs::write(
        presets_directory.join("eval/agent.cordis.yml"),
        format_yaml_list(&rows, 0),
    )?;

    Ok(format!(
        include_str!("dsh-preset.yml.in"),
        rows = format_yaml_list(&rows, PRESET_ROW_INDENT),
        directory = json!(presets_directory)
    ))
}

fn format_yaml_list(items: &[Value], indent_width: usize) -> String {
    let indent = " ".repeat(indent_width);
    items
        .iter()
        .map(|item| format!("{indent}- {item}\n"))
        .collect()
}
