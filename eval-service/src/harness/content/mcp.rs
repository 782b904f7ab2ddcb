//! The configuration of a condition's MCP servers.

use std::collections::BTreeMap;

use dsh_eval_core::{
    contract::{
        ids::is_id,
        secrets::{has_credentials, is_secret_name},
    },
    text::quote_text,
};
use dsh_eval_document as document;
use serde::{Deserialize, Serialize};

/// One entry of `mcpServers`, in the format that most hosts read.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct McpServer {
    #[serde(rename = "type", default, skip_serializing_if = "Option::is_none")]
    transport: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
}

/// Parses and validates a configuration file. An error message can follow `file_name`.
pub fn parse_servers(file_name: &str, bytes: &[u8]) -> Result<BTreeMap<String, McpServer>, String> {
    let config = document::parse_file(file_name, bytes)?;
    let mut servers: BTreeMap<String, McpServer> =
        serde_path_to_error::deserialize(&config["mcpServers"]).map_err(|error| {
            format!("needs `mcpServers`, each with `command` or `url`: {error}")
        })?;

    for (name, server) in &mut servers {
        let expected_transport = if server.url.is_some() {
            "http"
        } else {
            "stdio"
        };
        let transport = server
            .transport
            .get_or_insert_with(|| expected_transport.into());
        let has_one_target = server.command.is_some() != server.url.is_some();
        if !is_id(name) || !has_one_target || transport != expected_transport {
            return Err(format!(
                "has a bad server {}: it needs a plain name, and either `command` (stdio) or \
                 `url` (http)",
                quote_text(name)
            ));
        }
        if let Some(setting) = server.find_literal_secret() {
            return Err(format!(
                "gives {setting} a value, which would be stored: write \"${{NAME}}\" there, and \
                 pass --env NAME"
            ));
        }
    }
    Ok(servers)
}

impl McpServer {
    /// Replaces `${name}` with `value` in the arguments, variables, headers and URL.
    pub(super) fn expand_variable(&mut self, name: &str, value: &str) {
        let placeholder = format!("${{{name}}}");
        let settings = self
            .args
            .iter_mut()
            .chain(self.env.values_mut())
            .chain(self.headers.values_mut())
            .chain(&mut self.url);
        for setting in settings {
            *setting = setting.replace(&placeholder, value);
        }
    }

    /// Names the first setting that holds a secret itself, instead of a `${NAME}` placeholder.
    fn find_literal_secret(&self) -> Option<&str> {
        let is_literal = |value: &str| !value.contains("${");
        for (name, value) in self.env.iter().chain(&self.headers) {
            if is_secret_name(name) && is_literal(value) {
                return Some(name);
            }
        }
        let url = self.url.as_deref()?;
        (has_credentials(url) && is_literal(url)).then_some("a secret in a url")
    }
}
