//! The arguments of the design layer's operations.

use dsh_eval_core::contract::verdict::VerdictSource;

use crate::harness::content::ContentFiles;

/// The arguments of a draft, not yet validated. A blank string means that an argument is absent.
#[derive(Default)]
pub struct DraftRequest {
    pub name: String,
    pub question: String,
    pub expectation: String,
    pub answered_when: String,
    /// `<registration>/<set>`
    pub dataset: String,
    pub commit: String,
    pub items: Vec<String>,
    pub conditions: Vec<String>,
    pub new_conditions: Vec<NewCondition>,
    pub judge_conditions: Vec<String>,
    pub judge_samples: Option<i32>,
    pub reps: Option<i32>,
    pub stages: Vec<String>,
    pub seed: Option<i64>,
    pub interleave: Option<bool>,
    pub active_minutes: Option<f64>,
    pub turns: Option<i32>,
    pub expected_ns: Vec<VerdictSource>,
    pub retry_infrastructure: Option<i32>,
    pub unit_image: Option<String>,
    pub unit_network: String,
    pub unit_user: String,
    pub egress_command: Vec<String>,
    pub egress_timeout_ms: Option<f64>,
    pub exports: String,
    pub notes: String,
    /// The idempotency key.
    pub request_id: String,
    /// A hash of all arguments as they were received. It detects a reused `request_id`.
    pub request_hash: String,
}

/// A condition to create, with the fields that differ from its source.
#[derive(Default)]
pub struct NewCondition {
    pub id: String,
    /// The id of the condition to copy.
    pub from: String,
    pub harness: Option<String>,
    pub model: Option<String>,
    pub endpoint: Option<String>,
    pub reasoning: Option<String>,
    pub permissions: Option<String>,
    pub preset: Option<String>,
    pub scope: Option<String>,
}

/// A condition that a person creates.
#[derive(Default)]
pub struct ConditionRequest {
    pub condition: NewCondition,
    /// The variables to add to `env.keys`.
    pub env_keys: Vec<String>,
    pub content: ContentFiles,
    /// Whether to set a default `unit.scopedHome`.
    pub container: bool,
}

/// New values for a plan that has not been run. `None` keeps the current value.
#[derive(Default)]
pub struct PlanEdit {
    pub experiment: String,
    pub reps: Option<i32>,
    pub active_minutes: Option<f64>,
    pub turns: Option<i32>,
    pub judge_samples: Option<i32>,
}
