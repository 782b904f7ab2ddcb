//! What the orchestrator's notes report about an attempt, and the totals derived from them.
//!
//! The runner builds each [`Observation`] from typed values. A note from outside (`cell annotate`,
//! an import) is parsed into one on receipt.

use serde_json::Value;
use strum::{EnumString, IntoStaticStr};

use super::token_usage::TokenUsage;
use crate::text::truncate_text;

const MAX_MODELS: usize = 4;
const MAX_NAME_BYTES: usize = 100;
/// Upper bound of each total, so that an untrusted report cannot overflow a sum.
const MAX_AMOUNT: f64 = u32::MAX as f64;
const USAGE_KEYS: [&str; 4] = [
    "inputTokens",
    "outputTokens",
    "cacheReadTokens",
    "cacheWriteTokens",
];

/// The accumulated observations of one attempt.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AttemptObservations {
    pub spent: UsageTotals,
    /// The models that were served.
    pub models: Vec<String>,
    /// Whether a round ran with another effort than was declared.
    pub effort_mismatch: bool,
    /// The condition hash in the `cell` note.
    pub condition_sha: Option<String>,
    /// A hash of the starting files.
    pub materialization: Option<String>,
    /// A hash of the container's settings.
    pub fingerprint: Option<String>,
    /// The container's name.
    pub resource: Option<String>,
}

/// A subject's usage, summed over its rounds. An amount that no round reported is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct UsageTotals {
    pub tokens: Option<f64>,
    pub seconds: Option<f64>,
    /// In US dollars.
    pub cost: Option<f64>,
    pub tool_calls: Option<f64>,
}

/// The `kind` of a note, which is an annotation in the orchestrator's namespace.
#[derive(Clone, Copy, Debug, PartialEq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum NoteKind {
    /// The cell's task, condition and rep.
    Cell,
    /// The subject's container.
    Unit,
    #[strum(serialize = "delegation")]
    RoundCompleted,
    #[strum(serialize = "delegation-failed")]
    RoundFailed,
    SubmissionRejected,
    CellCancelled,
    /// The cell ended after its last infrastructure retry.
    CellSkipped,
    CellFailed,
    Probes,
    ProbesFailed,
    Judge,
    JudgeParseFailed,
    FinalizeRefused,
}

/// The content of a note that is accumulated in [`AttemptObservations`].
#[derive(Clone, Debug, PartialEq)]
pub enum Observation {
    Cell {
        condition_sha: Option<String>,
    },
    Unit {
        fingerprint: Option<String>,
        resource: Option<String>,
    },
    Round(RoundSummary),
}

/// One round of a subject. A value that the harness did not report is `None`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RoundSummary {
    pub session_id: Option<String>,
    pub usage: Option<TokenUsage>,
    pub duration_ms: Option<f64>,
    pub cost_usd: Option<f64>,
    pub tool_call_count: Option<f64>,
    pub served_model: Option<String>,
    /// Whether the round ran with another effort than was declared.
    pub effort_mismatch: bool,
}

/// Whether a note's payload describes a subject's round.
pub fn is_round_note(payload: &Value) -> bool {
    matches!(
        NoteKind::from_payload(payload),
        Some(NoteKind::RoundCompleted | NoteKind::RoundFailed)
    )
}

impl AttemptObservations {
    /// Accumulates one observation.
    pub fn add_observation(&mut self, observation: &Observation) {
        match observation {
            Observation::Cell { condition_sha } => {
                self.condition_sha = condition_sha.as_deref().map(truncate_name);
            }
            Observation::Unit {
                fingerprint,
                resource,
            } => {
                self.fingerprint = fingerprint.as_deref().map(truncate_name);
                self.resource = resource.as_deref().map(truncate_name);
            }
            Observation::Round(round) => self.add_round(round),
        }
    }

    fn add_round(&mut self, round: &RoundSummary) {
        let tokens = round.usage.map(|usage| usage.total() as f64);
        let seconds = round.duration_ms.map(|millis| millis / 1000.0);
        add_amount(&mut self.spent.tokens, tokens);
        add_amount(&mut self.spent.seconds, seconds);
        add_amount(&mut self.spent.cost, round.cost_usd);
        add_amount(&mut self.spent.tool_calls, round.tool_call_count);

        if let Some(model) = round.served_model.as_deref().map(truncate_name)
            && self.models.len() < MAX_MODELS
            && !self.models.contains(&model)
        {
            self.models.push(model);
        }
        self.effort_mismatch |= round.effort_mismatch;
    }
}

impl NoteKind {
    /// `None` if `kind` is absent or is a name that only an external orchestrator uses.
    pub fn from_payload(payload: &Value) -> Option<Self> {
        payload["kind"].as_str()?.parse().ok()
    }
}

impl Observation {
    /// Parses a note from outside. A member of the wrong type counts as not reported.
    pub fn from_payload(payload: &Value) -> Option<Self> {
        match NoteKind::from_payload(payload)? {
            NoteKind::Cell => Some(Self::Cell {
                condition_sha: read_string(&payload["conditionSha"]),
            }),
            NoteKind::Unit => Some(Self::Unit {
                fingerprint: read_string(&payload["fingerprint"]),
                resource: read_string(&payload["resource"]),
            }),
            NoteKind::RoundCompleted | NoteKind::RoundFailed => {
                Some(Self::Round(RoundSummary::from_payload(payload)))
            }
            _ => None,
        }
    }
}

impl RoundSummary {
    fn from_payload(payload: &Value) -> Self {
        Self {
            session_id: read_string(&payload["childSessionId"]),
            usage: TokenUsage::from_json(&payload["usage"], USAGE_KEYS),
            duration_ms: payload["durationMs"].as_f64(),
            cost_usd: payload["costUsd"].as_f64(),
            tool_call_count: payload["toolCalls"]["count"].as_f64(),
            served_model: read_string(&payload["model"]["observed"]),
            effort_mismatch: payload["reasoning"]["status"] == "mismatch",
        }
    }
}

/// A non-finite `amount` is stored as JSON `null`, so it counts as not reported.
fn add_amount(total: &mut Option<f64>, amount: Option<f64>) {
    if let Some(amount) = amount
        && amount.is_finite()
    {
        *total = Some((total.unwrap_or(0.0) + amount).clamp(0.0, MAX_AMOUNT));
    }
}

fn read_string(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

fn truncate_name(name: &str) -> String {
    truncate_text(name, MAX_NAME_BYTES)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn accumulate_payloads(payloads: &[Value]) -> AttemptObservations {
        let mut observations = AttemptObservations::default();
        for observation in payloads.iter().filter_map(Observation::from_payload) {
            observations.add_observation(&observation);
        }
        observations
    }

    #[test]
    fn rounds_are_summed_and_unreported_amounts_stay_absent() {
        let totals = accumulate_payloads(&[
            json!({"kind": "cell", "conditionSha": "abc"}),
            json!({"kind": "unit", "fingerprint": "f", "resource": "pod"}),
            json!({
                "kind": "delegation",
                "usage": {"inputTokens": 10, "cacheReadTokens": 5},
                "durationMs": 1500,
                "model": {"observed": "m"},
            }),
            json!({
                "kind": "delegation-failed",
                "usage": null,
                "durationMs": 500,
                "costUsd": "not a number",
                "model": {"observed": "m"},
                "reasoning": {"status": "mismatch"},
            }),
            json!({"kind": "judge", "usage": {"inputTokens": 1000}}),
            json!({"kind": "custom", "durationMs": 1000}),
        ]);

        assert_eq!(totals.spent.tokens, Some(15.0));
        assert_eq!(totals.spent.seconds, Some(2.0));
        assert_eq!(totals.spent.cost, None);
        assert_eq!(totals.spent.tool_calls, None);
        assert_eq!(totals.models, ["m"]);
        assert!(totals.effort_mismatch);
        assert_eq!(totals.condition_sha.as_deref(), Some("abc"));
        assert_eq!(totals.fingerprint.as_deref(), Some("f"));
        assert_eq!(totals.resource.as_deref(), Some("pod"));
    }

    #[test]
    fn totals_are_clamped() {
        let round = json!({"kind": "delegation", "costUsd": 1e308, "durationMs": -1});
        let totals = accumulate_payloads(&[round.clone(), round]);
        assert_eq!(totals.spent.seconds, Some(0.0));
        assert_eq!(totals.spent.cost, Some(MAX_AMOUNT));
    }
}
