//! A candidate plugin's files, and the rules that can be checked without parsing its code.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, anyhow};
use dsh_eval_document as document;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::refusal::{create_refusal, validate_identifier};
use crate::script::{MAX_SOURCE_BYTES, Source};

const MANIFEST_FILE: &str = "manifest.json";
const MAX_TOTAL_BYTES: usize = 32 << 10;
const MAX_FILE_COUNT: usize = 16;
const FORBIDDEN_ID_TERMS: [&str; 5] = ["session", "loader", "agent-loop", "evolve", "controller"];

// The content of `manifest.json`. Doc comments in this type and the next are part of the schema of
// `evolve_stage`, which models read.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Manifest {
    /// Such as "retry-on-429".
    pub id: String,
    /// Must be "tool".
    pub kind: String,
    #[serde(default)]
    pub purpose: String,
    /// Only "tools".
    #[serde(default)]
    pub inject: Vec<String>,
    /// The plugin's file, such as "plugin.js".
    pub entry: String,
    #[serde(default)]
    pub constraints: Constraints,
}

/// Both must be false.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Constraints {
    network: bool,
    shell: bool,
}

/// A plugin that is proposed for a trial.
pub struct Candidate {
    pub manifest: Manifest,
    /// The content of each file by name, `manifest.json` included.
    pub files: BTreeMap<String, String>,
}

impl Candidate {
    /// Refuses only what cannot be stored as a flat directory. [`Self::list_violations`] checks
    /// the other rules.
    pub fn new(manifest: Manifest, mut files: BTreeMap<String, String>) -> Result<Self> {
        validate_identifier("the plugin's id", &manifest.id)?;
        for file_name in files.keys() {
            validate_identifier("a file's name", file_name)?;
        }
        if files.len() > MAX_FILE_COUNT || count_bytes(&files) > MAX_SOURCE_BYTES {
            return Err(create_size_refusal());
        }

        files.insert(MANIFEST_FILE.into(), format!("{:#}\n", json!(manifest)));
        Ok(Self { manifest, files })
    }

    /// Reads the files in `directory`, except hidden ones.
    pub fn from_directory(directory: &Path) -> Result<Self> {
        let mut files = BTreeMap::new();
        for entry in fs::read_dir(directory).context("read the candidate's directory")? {
            let entry = entry?;
            let file_name = entry.file_name().to_string_lossy().into_owned();
            if file_name.starts_with('.') {
                continue;
            }

            let metadata = entry.metadata()?;
            if !metadata.is_file() {
                let message =
                    format!("{file_name} is no plain file, and a candidate is a flat directory");
                return Err(create_refusal("CANDIDATE_INVALID", message));
            }
            if metadata.len() > MAX_SOURCE_BYTES as u64 || files.len() > MAX_FILE_COUNT {
                return Err(create_size_refusal());
            }

            let bytes = fs::read(entry.path())?;
            let content =
                document::decode_text(&bytes).map_err(|error| anyhow!("{file_name} {error}"))?;
            files.insert(file_name, content.into_owned());
        }

        let manifest_json = files
            .remove(MANIFEST_FILE)
            .with_context(|| format!("the candidate has no {MANIFEST_FILE}"))?;
        let manifest = serde_json::from_str(&manifest_json)
            .with_context(|| format!("read {MANIFEST_FILE}"))?;
        Self::new(manifest, files)
    }

    /// Reads the files in `directory`, and refuses them unless they have `expected_hash`.
    pub fn from_verified_directory(directory: &Path, expected_hash: &str) -> Result<Self> {
        match Self::from_directory(directory) {
            Ok(candidate) if candidate.compute_hash() == expected_hash => Ok(candidate),
            _ => Err(create_refusal(
                "CANDIDATE_CHANGED",
                "the plugin's files have changed since they were validated",
            )),
        }
    }

    /// Returns the SHA-256 of the files' names and contents.
    pub fn compute_hash(&self) -> String {
        hex::encode(Sha256::digest(json!(self.files).to_string()))
    }

    /// Returns the entry file, to be loaded with the strict checks.
    pub fn to_source(&self) -> Source {
        let file_name = self.manifest.entry.clone();
        Source {
            text: self.files.get(&file_name).cloned().unwrap_or_default(),
            file_name,
            config: json!({}),
            is_strict: true,
        }
    }

    /// Describes each rule that the manifest or the files violate.
    pub fn list_violations(&self) -> Vec<String> {
        let manifest = &self.manifest;
        let entry = &manifest.entry;
        let mut violations = Vec::new();

        if manifest.kind != "tool" {
            violations.push("its kind must be \"tool\"".into());
        }
        if manifest.inject.iter().any(|service| service != "tools") {
            violations.push("it may inject only \"tools\"".into());
        }
        if manifest.constraints.network || manifest.constraints.shell {
            violations.push("constraints.network and constraints.shell must be false".into());
        }

        let total_bytes = count_bytes(&self.files);
        if total_bytes > MAX_TOTAL_BYTES {
            violations.push(format!(
                "its files have {total_bytes} bytes, and the limit is {} KiB",
                MAX_TOTAL_BYTES >> 10
            ));
        }
        if let Some(term) = find_forbidden_term(&manifest.id) {
            violations.push(format!("its id contains the forbidden word {term:?}"));
        }
        if !self.files.contains_key(entry) {
            violations.push(format!("its entry {entry:.100?} is not among its files"));
        }

        let is_expected = |name: &str| name == entry || name == MANIFEST_FILE || is_document(name);
        if let Some(name) = self.files.keys().find(|name| !is_expected(name)) {
            violations.push(format!(
                "{name} is neither the entry, a README nor a LICENSE"
            ));
        }
        violations
    }
}

/// Returns the first term that `plugin_id` contains but may not.
pub fn find_forbidden_term(plugin_id: &str) -> Option<&'static str> {
    let normalized_id = plugin_id.to_lowercase().replace(['_', '.'], "-");
    FORBIDDEN_ID_TERMS
        .into_iter()
        .find(|term| normalized_id.contains(term))
}

fn is_document(file_name: &str) -> bool {
    let upper_case_name = file_name.to_uppercase();
    upper_case_name.starts_with("README") || upper_case_name.starts_with("LICENSE")
}

fn count_bytes(files: &BTreeMap<String, String>) -> usize {
    files.values().map(String::len).sum()
}

fn create_size_refusal() -> anyhow::Error {
    let message = format!(
        "a candidate is a few files, of at most {} KiB together",
        MAX_TOTAL_BYTES >> 10
    );
    create_refusal("LIMIT_EXCEEDED", message)
}
