//! What Docker and Kubernetes each provide: creating and removing containers, and running commands.

use std::collections::BTreeMap;

use bytes::Bytes;
use dsh_eval_core::{
    error::{Error, Result},
    model::{stream::Stream, unit::Unit},
    reason::Reason,
    text::truncate_text,
};
use tokio::sync::mpsc;

pub const LABEL_PREFIX: &str = "dsh-eval/";
pub const OWNER_LABEL: &str = "dsh-eval/home";
pub const RETAINED_LABEL: &str = "dsh-eval/kept";
pub const WORKSPACE: &str = "/workspace";
pub const SCRATCH: &str = "/cell/scratch";
pub const TMP: &str = "/tmp";
/// A first process that only reaps the others.
pub const IDLE_SCRIPT: &str = "while :; do sleep 3600; done";
const MAX_FAULT_BYTES: usize = 400;

/// A container to create.
pub struct CreateRequest<'a> {
    pub name: &'a str,
    pub labels: BTreeMap<String, String>,
    pub unit: &'a Unit,
    pub keys: &'a [(String, String)],
}

/// A command's streams. Its input ends when the sender is dropped.
pub struct Pipes {
    pub input: mpsc::Receiver<Bytes>,
    pub output: mpsc::Sender<(Stream, Bytes)>,
}

/// A container of this home.
pub struct ContainerInfo {
    pub name: String,
    pub labels: BTreeMap<String, String>,
}

impl ContainerInfo {
    pub fn get_label(&self, name: &str) -> String {
        self.labels
            .get(&format!("{LABEL_PREFIX}{name}"))
            .cloned()
            .unwrap_or_default()
    }
}

#[async_trait::async_trait]
pub trait Engine: Send + Sync {
    /// Whether the keys of a request are in the environment of every command.
    fn injects_keys(&self) -> bool;
    /// Fetches an image if the engine can do that by itself, and gives its digest.
    async fn resolve_digest(&self, image: &str) -> Result<Option<String>>;
    /// Returns the digest of the image, once the container runs.
    async fn create_container(&self, request: &CreateRequest<'_>) -> Result<String>;
    async fn exec_command(&self, name: &str, argv: Vec<String>, pipes: Pipes) -> Result<i32>;
    /// Fails, with the cause, if the container no longer runs.
    async fn require_running(&self, name: &str) -> Result<()>;
    /// Succeeds if the container is gone already.
    async fn remove_container(&self, name: &str) -> Result<()>;
    async fn list_containers(&self, owner: &str) -> Result<Vec<ContainerInfo>>;
}

pub fn create_engine_error(cause: impl AsRef<str>) -> Error {
    Error::failed_precondition(
        Reason::UnitFailed,
        truncate_text(cause.as_ref(), MAX_FAULT_BYTES),
    )
}

/// The only directories that can be written.
pub(crate) fn list_writable_directories(unit: &Unit) -> [&str; 4] {
    [WORKSPACE, &unit.home, TMP, SCRATCH]
}

impl Pipes {
    /// The command gets no input, and its output is discarded.
    pub fn new_closed() -> Self {
        Self {
            input: mpsc::channel(1).1,
            output: mpsc::channel(1).0,
        }
    }
}
