//! A gate for CI: is a candidate no worse than a baseline, within a margin?

use super::{
    compare::{TaskScores, list_differences, list_worst_case_differences},
    interval::{Moments, compute_difference_interval},
    sample::MIN_TASKS,
};

pub struct GateRule {
    /// The index of a condition, as is `baseline`.
    pub candidate: usize,
    pub baseline: usize,
    pub margin: f64,
    pub max_missing: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Pass,
    Regression,
    Unusable,
}

/// The decision and its reason. A pass or a regression holds however the missing cells would score.
pub fn evaluate_gate(tasks: &[TaskScores], rule: &GateRule) -> (Decision, String) {
    let GateRule {
        candidate,
        baseline,
        margin,
        max_missing,
    } = *rule;
    let missing_count: u32 = tasks
        .iter()
        .map(|task| task.cells[candidate].unscored + task.cells[baseline].unscored)
        .sum();
    if missing_count > max_missing {
        let reason = format!("{missing_count} cells have no score, and at most {max_missing} may");
        return (Decision::Unusable, reason);
    }

    let moments = Moments::from_sample(&list_differences(tasks, candidate, baseline));
    let cluster_count = moments.map_or(0, |moments| moments.clusters as usize);
    if cluster_count < MIN_TASKS {
        let reason = format!(
            "only {cluster_count} independent tasks have a score under both, and {MIN_TASKS} are \
             needed"
        );
        return (Decision::Unusable, reason);
    }

    let lowest = compute_worst_case_bound(tasks, candidate, baseline);
    let highest = -compute_worst_case_bound(tasks, baseline, candidate);
    let (decision, conclusion) = if lowest >= -margin {
        (Decision::Pass, "so it is not worse by")
    } else if highest < -margin {
        (Decision::Regression, "so it is worse by")
    } else {
        (
            Decision::Unusable,
            "which neither shows nor rules out a loss of",
        )
    };
    let reason = format!(
        "the candidate minus the baseline is between {lowest:+.3} and {highest:+.3}, {conclusion} \
         more than {margin}"
    );
    (decision, reason)
}

/// The lower bound of `first` minus `second` when every missing cell is scored against `first`.
fn compute_worst_case_bound(tasks: &[TaskScores], first: usize, second: usize) -> f64 {
    let sample = list_worst_case_differences(tasks, first, second);
    compute_difference_interval(&sample).map_or(-1.0, |interval| interval.lo)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::compare::tests::create_tasks;

    #[test]
    fn gate_passes_only_with_sufficient_evidence() {
        let (tie, loss, missing) = (
            [Some(1.0), Some(1.0)],
            [Some(0.0), Some(1.0)],
            [None, Some(1.0)],
        );
        for (groups, max_missing, expected) in [
            (&[(40, tie)][..], 0, Decision::Pass),
            (&[(10, tie)], 0, Decision::Unusable),
            (&[(20, tie), (20, loss)], 0, Decision::Regression),
            (&[(99, tie), (1, missing)], 0, Decision::Unusable),
            (&[(99, tie), (1, missing)], 1, Decision::Pass),
            (&[(40, tie), (10, missing)], 10, Decision::Unusable),
        ] {
            assert_eq!(
                evaluate_gate(
                    &create_tasks(groups),
                    &GateRule {
                        candidate: 0,
                        baseline: 1,
                        margin: 0.1,
                        max_missing
                    }
                )
                .0,
                expected
            );
        }
    }
}
