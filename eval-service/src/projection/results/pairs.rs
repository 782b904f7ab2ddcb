//! The verdict on a pair of conditions, with its explanation.

use dsh_eval_core::{
    contract::diff,
    model::snapshot::RunSpec,
    report::{
        compare::{Comparison, Pair},
        sample::round_for_display,
        summary::{self, PairSummary, PairVerdict},
    },
};
use serde_json::Value;

/// Summarizes `pair`. With an `invalid_reason`, the verdict is `Invalid` regardless of the scores.
pub fn summarize_pair(spec: &RunSpec, pair: &Pair, invalid_reason: Option<String>) -> PairSummary {
    let first = &spec.subjects[pair.first];
    let second = &spec.subjects[pair.second];
    let factors = list_factors(&first.document, &second.document);

    let verdict = match pair.verdict {
        _ if invalid_reason.is_some() => PairVerdict::Invalid,
        Comparison::First => PairVerdict::A,
        Comparison::Second => PairVerdict::B,
        Comparison::Undecided(_) => PairVerdict::Undecided,
    };
    let reason = match invalid_reason {
        Some(reason) => format!("Nothing can be concluded: {reason}."),
        None => {
            summary::describe_pair(pair, &first.id, &second.id)
                + describe_factors(factors.as_deref())
        }
    };

    PairSummary {
        a: first.id.clone(),
        b: second.id.clone(),
        tasks: pair.task_count as u32,
        difference: pair
            .difference
            .map(|estimate| round_for_display(estimate.mean)),
        lo: pair
            .difference
            .map(|estimate| round_for_display(estimate.lo)),
        hi: pair
            .difference
            .map(|estimate| round_for_display(estimate.hi)),
        // Rounded up, so that it is never displayed as 0.
        p: (pair.p * 1e6).ceil() / 1e6,
        verdict,
        reason,
        more_tasks: pair.more_tasks,
        factors: factors.unwrap_or_default(),
    }
}

/// Returns the fields in which two conditions differ, or `None` if a document was not recorded.
fn list_factors(first_document: &Value, second_document: &Value) -> Option<Vec<String>> {
    if first_document.is_null() || second_document.is_null() {
        return None;
    }

    let mut factors = diff::list_factors(&[first_document, second_document]);
    // Another harness or scope implies another home and version, so those are not separate factors.
    if factors
        .iter()
        .any(|path| path == "harness.name" || path == "scope")
    {
        factors.retain(|path| path != "home.sha" && path != "harness.version");
    }
    Some(factors)
}

fn describe_factors(factors: Option<&[String]>) -> &'static str {
    match factors {
        None => " What they differ in was not recorded.",
        Some([]) => " The two are the same setup, so this only measures noise.",
        Some([_]) => "",
        Some(_) => " They differ in several fields, so a difference cannot be put down to one.",
    }
}
