//! A plan that has passed its checks, with every field typed.

use serde_json::Value;

use super::{hash::hash_document, plan::PlanDocument, verdict::VerdictSource};
use crate::text::trim_non_blank;

const DEFAULT_RETRY_COUNT: u32 = 1;

#[derive(Clone, Debug, Default)]
pub struct ValidPlan {
    /// The hash of the canonical document.
    pub hash: String,
    pub items: Vec<String>,
    /// The ids of the conditions under comparison.
    pub subjects: Vec<String>,
    /// How many samples each judge gives. It is 0 for a plan without judges.
    pub judge_samples: u32,
    pub stages: Vec<String>,
    pub expected_sources: Vec<VerdictSource>,
    pub reps: u32,
    pub seed: i64,
    pub interleave: bool,
    pub active_minutes: f64,
    pub turns: i64,
    /// How often a cell is retried after an infrastructure fault.
    pub retry_count: u32,
    pub unit: Option<UnitRequest>,
}

/// The container that a plan asks for, before the operator's rules are applied.
#[derive(Clone, Debug, Default)]
pub struct UnitRequest {
    pub image: String,
    pub network: Option<String>,
    pub user: Option<String>,
    pub egress_command: Option<Vec<String>>,
    pub egress_timeout_millis: Option<f64>,
    /// As the plan spells it, such as `1.5`.
    pub cpus: Option<String>,
    /// As the plan spells it, such as `512m`.
    pub memory: Option<String>,
}

impl ValidPlan {
    /// `None` if a required field is absent or has the wrong type, which the plan's own check reports.
    pub fn from_plan(plan: &PlanDocument) -> Option<Self> {
        let to_strings = |names: Vec<&str>| names.into_iter().map(str::to_owned).collect();
        Some(Self {
            hash: hash_document(&plan.0),
            items: to_strings(plan.items()),
            subjects: to_strings(plan.subjects()),
            judge_samples: plan.judge_samples().map_or(Ok(0), u32::try_from).ok()?,
            stages: to_strings(plan.stages()),
            expected_sources: plan.expected_sources(),
            reps: plan.reps()?.try_into().ok()?,
            seed: plan.seed().unwrap_or_default(),
            interleave: plan.interleave() == Some(true),
            active_minutes: plan.active_minutes()?,
            turns: plan.turns()?,
            retry_count: plan
                .retries()
                .map_or(Ok(DEFAULT_RETRY_COUNT), u32::try_from)
                .ok()?,
            unit: UnitRequest::from_plan(plan),
        })
    }

    pub fn count_cells(&self) -> u64 {
        (self.items.len() * self.subjects.len()) as u64 * u64::from(self.reps)
    }
}

impl UnitRequest {
    /// `None` if the plan names no image.
    pub fn from_plan(plan: &PlanDocument) -> Option<Self> {
        let unit = plan.0.get("unit")?;
        let read_text = |key: &str| {
            unit[key]
                .as_str()
                .and_then(trim_non_blank)
                .map(str::to_owned)
        };
        let read_resource = |key: &str| match unit["resources"].get(key)? {
            Value::String(text) => Some(text.clone()),
            other => Some(other.to_string()),
        };
        let egress_check = &unit["egressCheck"];
        Some(Self {
            image: read_text("image")?,
            network: read_text("network"),
            user: read_text("user"),
            egress_command: serde_json::from_value(egress_check["command"].clone()).ok(),
            egress_timeout_millis: egress_check["timeoutMs"].as_f64(),
            cpus: read_resource("cpus"),
            memory: read_resource("memory"),
        })
    }
}
