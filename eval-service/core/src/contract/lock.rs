//! `dataseek.condition-lock/1`: the record that a person provisioned a condition.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ids::is_sha256, schema::Schema};

pub const SCHEMA_NAME: &str = "dataseek.condition-lock/1";

static SCHEMA: LazyLock<Schema> =
    LazyLock::new(|| Schema::from_builtin(include_str!("schemas/lock.json")));

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lock {
    pub schema: String,
    pub condition: String,
    pub sha: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub home: Option<Hashed>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provisioned: Option<Provisioned>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hashed {
    pub sha: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Provisioned {
    /// An integer, which a file may spell with a fraction or an exponent.
    pub at: serde_json::Number,
    pub cli_version: Option<String>,
    pub effective: Effective,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preset: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capabilities: Option<Capabilities>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Effective {
    pub model: Option<String>,
    pub reasoning_effort: Option<String>,
    pub permissions: Option<String>,
    pub endpoint: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Capabilities {
    pub sha: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preset: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Hashed>,
}

impl Lock {
    /// Reads a lock, or lists its schema violations.
    pub fn from_json(document: &Value) -> Result<Self, Vec<String>> {
        let violations = SCHEMA.check_value(document);
        if !violations.is_empty() {
            return Err(violations);
        }
        Self::deserialize(document).map_err(|error| vec![error.to_string()])
    }

    pub fn home_sha(&self) -> Option<&str> {
        self.home.as_ref().map(|home| home.sha.as_str())
    }

    /// `None` unless they were measured and their hash is well formed.
    pub fn capabilities(&self) -> Option<&Capabilities> {
        let capabilities = self.provisioned.as_ref()?.capabilities.as_ref()?;
        is_sha256(&capabilities.sha).then_some(capabilities)
    }
}

/// An endpoint as a lock records it: a URL is reduced to its host name.
pub fn to_endpoint_host(endpoint: &str) -> String {
    if let Ok(url) = endpoint.parse::<http::Uri>()
        && url.scheme().is_some()
        && let Some(host) = url.host()
    {
        return host.to_ascii_lowercase();
    }
    endpoint.to_owned()
}
