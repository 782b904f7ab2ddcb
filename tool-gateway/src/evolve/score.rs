//! A trial's score, and the thresholds that it must pass.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::refusal::create_refusal;

const MIN_SAMPLE_COUNT: u32 = 10;

/// Totals over a sequence of calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallCounts {
    pub calls: u32,
    pub successes: u32,
    pub retries: u32,
}

/// The metrics that a caller reports: all three, or none for a measured score.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct ReportedMetrics {
    /// How many calls were made
    #[arg(long, value_name = "N")]
    pub samples: Option<u32>,
    /// How many more of them succeeded than would have before
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    #[serde(alias = "successDelta")]
    pub success_delta: Option<f64>,
    /// How many more of them were retries than would have been before
    #[arg(long, value_name = "Y", allow_negative_numbers = true)]
    #[serde(alias = "retryDelta")]
    pub retry_delta: Option<f64>,
}

/// A trial's calls, compared with the baseline.
pub struct Metrics {
    pub samples: u32,
    pub success_delta: f64,
    pub retry_delta: f64,
}

/// A trial's metrics, and whether they pass.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Score {
    pub basis: ScoreBasis,
    pub samples: u32,
    pub success_delta: f64,
    pub retry_delta: f64,
    pub passed: bool,
    /// Why the score did not pass.
    pub reasons: Vec<String>,
    /// Why a person must confirm before the plugin is solidified.
    #[serde(rename = "doubt")]
    pub confirmation_reason: Option<String>,
}

/// Where a score's metrics came from.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ScoreBasis {
    #[default]
    Measured,
    Reported,
}

impl Score {
    /// Checks `metrics` against the thresholds.
    pub(super) fn new(
        basis: ScoreBasis,
        metrics: Metrics,
        confirmation_reason: Option<&str>,
    ) -> Self {
        let mut reasons = Vec::new();
        if metrics.samples < MIN_SAMPLE_COUNT {
            reasons.push(format!(
                "it has {} samples, and needs {MIN_SAMPLE_COUNT}",
                metrics.samples
            ));
        }
        if metrics.success_delta <= 0.0 {
            reasons.push("success is not up".into());
        }
        if metrics.retry_delta > 0.0 {
            reasons.push("retries are up".into());
        }

        Self {
            basis,
            samples: metrics.samples,
            success_delta: metrics.success_delta,
            retry_delta: metrics.retry_delta,
            passed: reasons.is_empty(),
            reasons,
            confirmation_reason: confirmation_reason.map(str::to_owned),
        }
    }
}

impl ReportedMetrics {
    /// Returns the reported score, or `None` if no metric is set.
    pub(super) fn to_score(self) -> Result<Option<Score>> {
        match (self.samples, self.success_delta, self.retry_delta) {
            (None, None, None) => Ok(None),
            (Some(samples), Some(success_delta), Some(retry_delta))
                if success_delta.is_finite() && retry_delta.is_finite() =>
            {
                let metrics = Metrics {
                    samples,
                    success_delta,
                    retry_delta,
                };
                let reason = "the score was reported, not measured";
                let score = Score::new(ScoreBasis::Reported, metrics, Some(reason));
                Ok(Some(score))
            }
            _ => Err(create_refusal(
                "ARGUMENT_INVALID",
                "give the samples and both deltas as numbers, or none of them for a measured score",
            )),
        }
    }
}
