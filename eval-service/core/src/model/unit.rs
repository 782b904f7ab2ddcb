//! The container of an approved run.

use serde_json::json;

use crate::contract::hash::hash_document;

/// The home directory in a container, unless the condition names another.
pub const DEFAULT_HOME: &str = "/cell/home";

/// A container as an approved run specifies it.
#[derive(Clone, Debug, PartialEq)]
pub struct Unit {
    pub image: String,
    /// The digest that `image` resolved to at approval.
    pub digest: String,
    pub network: Option<String>,
    pub user: Option<String>,
    pub cpus: f64,
    pub memory_bytes: u64,
    pub egress_check: Option<EgressCheck>,
    pub home: String,
    /// After this many seconds, the engine may terminate the container.
    pub lifetime_seconds: u64,
    /// Whether a subject's container is retained for a person to inspect.
    pub is_retained: bool,
}

/// A command that must succeed before a subject starts.
#[derive(Clone, Debug, PartialEq)]
pub struct EgressCheck {
    pub argv: Vec<String>,
    pub timeout_millis: u64,
}

impl Unit {
    /// A hash of the settings that all conditions share, which excludes `home`.
    pub fn compute_fingerprint(&self) -> String {
        format!(
            "lab-env:{}",
            hash_document(&json!([
                self.digest,
                self.network,
                self.user,
                self.cpus,
                self.memory_bytes
            ]))
        )
    }
}
