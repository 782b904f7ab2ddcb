//! The paths of the plain HTTP routes.

use strum::EnumString;

/// `/eval`, for a host that has no gRPC library.
pub const COMMAND_PATH: &str = "/command";
pub const METRICS_PATH: &str = "/metrics";
pub const EXPERIMENT_LIST_PATH: &str = "/";
pub const NEW_EXPERIMENT_PATH: &str = "/lab/new";
pub const SIGN_IN_PATH: &str = "/lab/sign-in";
const EXPERIMENT_PATH_PREFIX: &str = "/lab/experiments/";

/// The segments of `/lab/experiments/{id}/{resource}`, still percent-encoded.
pub struct ExperimentPath<'a> {
    pub id: &'a str,
    /// Empty for the experiment itself.
    pub resource: &'a str,
}

/// The resources of an experiment that forms post to.
#[derive(Clone, Copy, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum FormAction {
    Approve,
    Archive,
    Cancel,
    Close,
    Edit,
    Grade,
    Provision,
    Resume,
    Retry,
}

/// The resources of an experiment that are streamed.
#[derive(Clone, Copy, EnumString)]
pub enum Download {
    #[strum(serialize = "artifact")]
    Artifact,
    #[strum(serialize = "bundle.tar")]
    Bundle,
}

/// Whether `path` belongs to the lab, which authenticates its requests itself.
pub fn is_lab_path(path: &str) -> bool {
    path == EXPERIMENT_LIST_PATH || path.starts_with("/lab/")
}

/// Returns the lab's path for an experiment id or a run id.
pub fn format_experiment_path(id: &str) -> String {
    format!("{EXPERIMENT_PATH_PREFIX}{}", encode_component(id))
}

/// Splits the path of an experiment, or of one of its resources.
pub fn parse_experiment_path(path: &str) -> Option<ExperimentPath<'_>> {
    let segments = path.strip_prefix(EXPERIMENT_PATH_PREFIX)?;
    let (id, resource) = segments.split_once('/').unwrap_or((segments, ""));
    Some(ExperimentPath { id, resource })
}

/// Percent-encodes `text` as a path segment or a query value.
pub fn encode_component(text: &str) -> String {
    let encoded: String = form_urlencoded::byte_serialize(text.as_bytes()).collect();
    encoded.replace('+', "%20")
}
