//! Scoring a trial from recorded calls.

use std::collections::HashMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use statrs::distribution::{DiscreteCDF, Hypergeometric};

use super::{
    refusal::create_refusal,
    score::{CallCounts, Metrics, Score, ScoreBasis},
    state::Trial,
};

/// The owner of an evolved tool is this prefix followed by its plugin's id.
pub const OWNER_PREFIX: &str = "evolved:";

const MAX_BASELINE_CALLS: usize = 200;
/// A call this soon after a failure of the same tool, in the same session, is a retry.
const RETRY_WINDOW_MILLIS: i64 = 300_000;
const SIGNIFICANCE_LEVEL: f64 = 0.05;

const UNVERIFIED_OUTPUT: &str = "it succeeded without a success of the tool that it stands in \
                                 for, so its answers are unchecked";
const NOT_SIGNIFICANT: &str = "the gain could be chance";

/// One top-level tool call, as a line of `calls.jsonl`.
#[derive(Serialize, Deserialize)]
pub struct CallRecord {
    /// When the call ended, in milliseconds since the Unix epoch.
    #[serde(rename = "at")]
    pub timestamp: i64,
    pub tool: String,
    /// The plugin that owns the tool. `None` for a host's tool, which no plugin can call.
    pub owner: Option<String>,
    pub ok: bool,
    pub session: Option<String>,
    /// The tools that succeeded inside the call.
    #[serde(rename = "through")]
    pub nested_calls: Vec<String>,
}

/// Counts the most recent calls to `target_tool`.
pub fn compute_baseline(records: &[CallRecord], target_tool: Option<&str>) -> CallCounts {
    let target_calls: Vec<_> = records
        .iter()
        .filter(|record| Some(record.tool.as_str()) == target_tool)
        .collect();
    let first_index = target_calls.len().saturating_sub(MAX_BASELINE_CALLS);
    count_calls(&target_calls[first_index..])
}

/// Scores the calls since `trial` was mounted. Each delta is the trial's count minus the count that
/// the baseline's rate predicts for as many calls.
pub fn measure_score(trial: &Trial, records: &[CallRecord]) -> Result<Score> {
    let baseline = trial.baseline;
    let Some(target_tool) = trial.target_tool().filter(|_| baseline.calls > 0) else {
        let message = format!(
            "no call for {} was recorded before the mount, so there is no baseline: \
             report the numbers instead",
            trial.point
        );
        return Err(create_refusal("NO_BASELINE", message));
    };

    // Matched by owner: if the tool's name was taken, another plugin has handled its calls.
    let trial_owner = format!("{OWNER_PREFIX}{}", trial.plugin_id);
    let mut plugin_calls = Vec::new();
    let mut target_calls = Vec::new();
    for record in records {
        if record.timestamp < trial.mounted_at {
            continue;
        }
        if record.owner.as_ref() == Some(&trial_owner) {
            plugin_calls.push(record);
        }
        if record.tool == target_tool {
            target_calls.push(record);
        }
    }

    // A plugin cannot wrap a host's tool, only assist it. So that tool's own calls must improve,
    // and they count only once the plugin has been used.
    let is_host_tool = records
        .iter()
        .any(|record| record.owner.is_none() && record.tool == target_tool);
    let counts = if is_host_tool && !plugin_calls.is_empty() {
        count_calls(&target_calls)
    } else {
        count_calls(&plugin_calls)
    };

    let bypasses_target = |record: &&CallRecord| {
        record.ok && !record.nested_calls.iter().any(|tool| tool == target_tool)
    };
    let confirmation_reason = if !is_host_tool && plugin_calls.iter().any(bypasses_target) {
        Some(UNVERIFIED_OUTPUT)
    } else if compute_p_value(counts, baseline) >= SIGNIFICANCE_LEVEL {
        Some(NOT_SIGNIFICANT)
    } else {
        None
    };

    let metrics = compare_counts(counts, baseline);
    Ok(Score::new(
        ScoreBasis::Measured,
        metrics,
        confirmation_reason,
    ))
}

fn count_calls(records: &[&CallRecord]) -> CallCounts {
    let mut counts = CallCounts::default();
    let mut latest_records = HashMap::new();
    for record in records {
        let previous_record = latest_records.insert((&record.tool, &record.session), record);
        let is_retry = previous_record.is_some_and(|previous| {
            !previous.ok && record.timestamp - previous.timestamp < RETRY_WINDOW_MILLIS
        });

        counts.calls += 1;
        counts.successes += u32::from(record.ok);
        counts.retries += u32::from(is_retry);
    }
    counts
}

fn compare_counts(trial: CallCounts, baseline: CallCounts) -> Metrics {
    let compute_delta = |trial_count: u32, baseline_count: u32| {
        let expected_count =
            f64::from(baseline_count) * f64::from(trial.calls) / f64::from(baseline.calls);
        let delta = f64::from(trial_count) - expected_count;
        (delta * 1000.0).round() / 1000.0
    };
    Metrics {
        samples: trial.calls,
        success_delta: compute_delta(trial.successes, baseline.successes),
        retry_delta: compute_delta(trial.retries, baseline.retries),
    }
}

/// Fisher's exact test, one-sided, of whether `trial` has a higher success rate than `baseline`.
fn compute_p_value(trial: CallCounts, baseline: CallCounts) -> f64 {
    let population = u64::from(trial.calls + baseline.calls);
    let total_successes = u64::from(trial.successes + baseline.successes);
    match Hypergeometric::new(population, total_successes, trial.calls.into()) {
        // P(X >= k) is the survival function at k - 1.
        Ok(distribution) if trial.successes > 0 => distribution.sf((trial.successes - 1).into()),
        _ => 1.0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evolve::state::State;

    /// Three successes and six retries in ten calls.
    const POOR_BASELINE: &str = "--+--+--+-";
    const GATEWAY_TOOL: Option<&str> = Some("other");
    const HOST_TOOL: Option<&str> = None;

    /// Decodes one call:
    /// - `+` and `-`: the target tool succeeds or fails.
    /// - `W` and `E`: the trial's wrapper succeeds, with or without a success of the target.
    /// - `x`: the wrapper fails.
    /// - `O`: another plugin's tool with the wrapper's name succeeds.
    fn create_record(index: usize, symbol: char, target_owner: Option<&str>) -> CallRecord {
        let (tool, owner) = match symbol {
            '+' | '-' => ("target", target_owner),
            'O' => ("wrapper", Some("other")),
            _ => ("wrapper", Some("evolved:p")),
        };
        CallRecord {
            timestamp: index as i64,
            tool: tool.into(),
            owner: owner.map(str::to_owned),
            ok: !matches!(symbol, '-' | 'x'),
            session: None,
            nested_calls: match symbol {
                'W' => vec!["target".into()],
                _ => Vec::new(),
            },
        }
    }

    fn score_calls(before_mount: &str, after_mount: &str, target_owner: Option<&str>) -> Score {
        let symbols = before_mount.chars().chain(after_mount.chars());
        let records: Vec<_> = symbols
            .enumerate()
            .map(|(index, symbol)| create_record(index, symbol, target_owner))
            .collect();

        let mut trial = State::default()
            .stage_trial("p", "kind:target")
            .expect("no trial is in flight");
        trial.tools = vec!["wrapper".into()];
        trial.mounted_at = before_mount.len() as i64;
        trial.baseline = compute_baseline(&records[..before_mount.len()], Some("target"));
        measure_score(&trial, &records).expect("there is a baseline")
    }

    #[track_caller]
    fn assert_passes(score: &Score, success_delta: f64, retry_delta: f64) {
        assert!(score.passed);
        assert_eq!(score.success_delta, success_delta);
        assert_eq!(score.retry_delta, retry_delta);
    }

    #[test]
    fn significant_gain_passes_without_confirmation() {
        let score = score_calls(POOR_BASELINE, "WWWWWWWWWW", GATEWAY_TOOL);
        assert_passes(&score, 7.0, -6.0);
        assert_eq!(score.confirmation_reason, None);
    }

    #[test]
    fn success_without_the_target_needs_confirmation() {
        let score = score_calls(POOR_BASELINE, "EEEEEEEEEE", GATEWAY_TOOL);
        assert_passes(&score, 7.0, -6.0);
        assert_eq!(
            score.confirmation_reason.as_deref(),
            Some(UNVERIFIED_OUTPUT)
        );
    }

    #[test]
    fn insignificant_gain_needs_confirmation() {
        let score = score_calls("-++++++++-", "WWWWWWWWWx", GATEWAY_TOOL);
        assert_passes(&score, 1.0, -1.0);
        assert_eq!(score.confirmation_reason.as_deref(), Some(NOT_SIGNIFICANT));
    }

    #[test]
    fn other_owner_too_few_samples_or_no_gain_fails() {
        assert!(!score_calls(POOR_BASELINE, "OOOOOOOOOO", GATEWAY_TOOL).passed);
        assert!(!score_calls(POOR_BASELINE, "WWWWWWWWW", GATEWAY_TOOL).passed);
        assert!(!score_calls("+-+-", "WxWxWxWxxx", GATEWAY_TOOL).passed);
    }

    #[test]
    fn host_tool_is_scored_by_its_own_calls_once_the_plugin_is_used() {
        let score = score_calls(POOR_BASELINE, "E++++++++++", HOST_TOOL);
        assert_passes(&score, 7.0, -6.0);
        assert_eq!(score.confirmation_reason, None);

        assert!(!score_calls(POOR_BASELINE, "EEEEEEEEEE", HOST_TOOL).passed);
        assert!(!score_calls(POOR_BASELINE, "++++++++++", HOST_TOOL).passed);
    }

    #[test]
    fn fisher_exact_test_matches_reference_p_values() {
        let create_counts = |successes| CallCounts {
            calls: 4,
            successes,
            retries: 0,
        };
        let p_value = compute_p_value(create_counts(4), create_counts(0));
        assert!((p_value - 1.0 / 70.0).abs() < 1e-9);

        let p_value = compute_p_value(create_counts(3), create_counts(1));
        assert!((p_value - 17.0 / 70.0).abs() < 1e-9);
    }
}
