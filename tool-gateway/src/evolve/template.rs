//! The retry plugin that `abstract` generates.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::candidate::{Candidate, Constraints, Manifest, find_forbidden_term};

const ENTRY_FILE: &str = "plugin.js";
/// Leaves room for a prefix within the limit on a tool's name.
const MAX_STEM_BYTES: usize = 50;

/// Generates a plugin whose tool retries `target_tool` with exponential backoff.
pub fn generate_retry_plugin(target_tool: &str) -> Result<Candidate> {
    let stem = derive_name_stem(target_tool);
    let plugin_id = format!("retry-{stem}");
    let tool_name = format!("retry_{stem}");
    let target_assignment = format!("TARGET = {}", json!(target_tool));

    let source = include_str!("retry.js")
        .replacen("\"ID\"", &json!(plugin_id).to_string(), 1)
        .replacen("\"NAME\"", &json!(tool_name).to_string(), 1)
        .replacen("TARGET = \"\"", &target_assignment, 1);
    let manifest = Manifest {
        id: plugin_id,
        kind: "tool".into(),
        purpose: format!("Retries {target_tool} with growing pauses."),
        inject: vec!["tools".into()],
        entry: ENTRY_FILE.into(),
        constraints: Constraints::default(),
    };
    Candidate::new(manifest, BTreeMap::from([(ENTRY_FILE.into(), source)]))
}

/// Returns `tool_name` if it is valid inside a plugin id and a tool name, or else a hash of it.
fn derive_name_stem(tool_name: &str) -> String {
    if find_forbidden_term(tool_name).is_none()
        && tool_name.len() <= MAX_STEM_BYTES
        && !tool_name.contains('.')
    {
        return tool_name.to_owned();
    }
    hex::encode(&Sha256::digest(tool_name)[..4])
}
