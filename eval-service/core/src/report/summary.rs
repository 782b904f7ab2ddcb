//! The report's conclusions as sentences. Scores are given in points out of 100.

use super::{
    compare::{Comparison, Pair, UndecidedReason},
    sample::MIN_TASKS,
};
use crate::text::format_count;

const MAX_NAMED_WINNERS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PairVerdict {
    A,
    B,
    Undecided,
    Invalid,
}

/// The comparison of two conditions, as the report gives it.
#[derive(Clone, Debug, PartialEq)]
pub struct PairSummary {
    pub a: String,
    pub b: String,
    pub tasks: u32,
    pub difference: Option<f64>,
    pub lo: Option<f64>,
    pub hi: Option<f64>,
    pub p: f64,
    pub verdict: PairVerdict,
    pub reason: String,
    pub more_tasks: Option<u32>,
    pub factors: Vec<String>,
}

/// The conclusion of an entire run.
pub fn summarize_pairs(pairs: &[PairSummary]) -> String {
    let Some(first) = pairs.first() else {
        return "There is one condition, so there is nothing to compare.".into();
    };
    if pairs.iter().all(|pair| pair.reason == first.reason) {
        return first.reason.clone();
    }

    let wins: Vec<String> = pairs.iter().filter_map(describe_win).collect();
    let total = pairs.len();
    let count = wins.len();
    if count == 0 {
        format!("None of the {total} pairs has a winner; each pair says why.")
    } else if count <= MAX_NAMED_WINNERS {
        let named = wins.join("; ");
        format!("{count} of {total} pairs have a winner: {named}.")
    } else {
        let named = wins[..MAX_NAMED_WINNERS].join("; ");
        format!("{count} of {total} pairs have a winner, among them: {named}.")
    }
}

/// The conclusion of one pair, whose conditions have the ids `first` and `second`.
pub fn describe_pair(pair: &Pair, first: &str, second: &str) -> String {
    let Some(difference) = pair.difference else {
        return format!(
            "Nothing can be concluded: no task has a score under both {first} and {second}."
        );
    };
    let (leader, other, interval) = if difference.mean >= 0.0 {
        (
            first,
            second,
            [difference.mean, difference.lo, difference.hi],
        )
    } else {
        (
            second,
            first,
            [-difference.mean, -difference.hi, -difference.lo],
        )
    };
    let [lead, lo, hi] = interval.map(|value| value * 100.0);

    let ranking = if lead == 0.0 {
        format!("{leader} and {other} are level")
    } else {
        format!("{leader} leads {other} by {lead:.1} points")
    };
    let tasks = format_count(pair.task_count, "task");
    let observed = format!("{ranking} (95% interval {lo:.1} to {hi:.1}) over {tasks}");
    let advice = pair.more_tasks.map_or_default(|count| {
        let more_tasks = format_count(count, "more task");
        format!(" If the lead is real, about {more_tasks} would show it.")
    });

    let Comparison::Undecided(reason) = pair.verdict else {
        return format!("{leader} is better: {observed}.");
    };
    match reason {
        UndecidedReason::Incomplete => {
            format!("Undecided, because not every cell of the plan has run. So far {observed}.")
        }
        UndecidedReason::TooFewTasks => format!(
            "Undecided: a verdict needs at least {MIN_TASKS} independent tasks. {observed}.{advice}"
        ),
        UndecidedReason::MissingData => format!(
            "Undecided: {observed}, but the cells without a score could undo that. Resume or \
             rescore them."
        ),
        UndecidedReason::NotSignificant => format!(
            "Undecided: {observed}, which may be chance. It rules out that {leader} is better by \
             over {hi:.1} points, or {other} by over {:.1}.{advice}",
            (-lo).max(0.0)
        ),
    }
}

fn describe_win(pair: &PairSummary) -> Option<String> {
    let (winner, loser) = match pair.verdict {
        PairVerdict::A => (&pair.a, &pair.b),
        PairVerdict::B => (&pair.b, &pair.a),
        PairVerdict::Undecided | PairVerdict::Invalid => return None,
    };
    let points = pair.difference?.abs() * 100.0;
    Some(format!("{winner} beats {loser} by {points:.1} points"))
}
