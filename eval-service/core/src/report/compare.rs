//! Comparing conditions task by task.

use statrs::distribution::{ContinuousCDF, Normal};

use super::{
    interval::{self, Interval, Moments},
    sample::{ALPHA, MIN_TASKS, POWER, Sample, iter_pairs, sum_by_cluster},
    significance::{adjust_holm, compute_p_value},
};

/// A smaller difference is rounding error.
const EPSILON: f64 = 1e-9;

/// The scores of one condition in one task.
#[derive(Clone, Copy, Debug, Default)]
pub struct CellScores {
    pub scored: u32,
    pub sum: f64,
    /// Cells with a score of 1.
    pub passed: u32,
    /// Cells without a score, whether or not they have ended.
    pub unscored: u32,
}

pub struct TaskScores {
    pub cluster: usize,
    /// By condition, in plan order.
    pub cells: Vec<CellScores>,
}

/// Which condition of a pair is better.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
    First,
    Second,
    Undecided(UndecidedReason),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UndecidedReason {
    Incomplete,
    TooFewTasks,
    NotSignificant,
    /// The lead would vanish if every missing cell were scored against the leader.
    MissingData,
}

pub struct Pair {
    pub first: usize,
    pub second: usize,
    /// How many tasks have a score under both conditions.
    pub task_count: usize,
    /// First minus second. `None` if no task has a score under both.
    pub difference: Option<Interval>,
    /// Adjusted for the number of pairs.
    pub p: f64,
    pub verdict: Comparison,
    /// About how many more tasks would confirm a difference of the observed size.
    pub more_tasks: Option<u32>,
}

impl CellScores {
    /// The mean score. Unscored cells count as `imputed_score`, or are omitted without one.
    pub fn compute_mean(self, imputed_score: Option<f64>) -> Option<f64> {
        let mut sum = self.sum;
        let mut count = self.scored;
        if let Some(score) = imputed_score {
            sum += score * f64::from(self.unscored);
            count += self.unscored;
        }
        (count > 0).then(|| sum / f64::from(count))
    }
}

/// Each task's mean under one condition.
pub fn list_task_means(tasks: &[TaskScores], condition: usize) -> Vec<(usize, f64)> {
    tasks
        .iter()
        .filter_map(|task| Some((task.cluster, task.cells[condition].compute_mean(None)?)))
        .collect()
}

/// Each task's difference, first minus second, over the scored cells.
pub(super) fn list_differences(
    tasks: &[TaskScores],
    first: usize,
    second: usize,
) -> Vec<(usize, f64)> {
    let compute_difference = |task: &TaskScores| {
        Some(task.cells[first].compute_mean(None)? - task.cells[second].compute_mean(None)?)
    };
    tasks
        .iter()
        .filter_map(|task| Some((task.cluster, compute_difference(task)?)))
        .collect()
}

/// Each task's difference if every unscored cell of `first` were 0, and every one of `second` 1.
pub(super) fn list_worst_case_differences(
    tasks: &[TaskScores],
    first: usize,
    second: usize,
) -> Vec<(usize, f64)> {
    let compute_difference = |task: &TaskScores| {
        Some(
            task.cells[first].compute_mean(Some(0.0))?
                - task.cells[second].compute_mean(Some(1.0))?,
        )
    };
    tasks
        .iter()
        .filter_map(|task| Some((task.cluster, compute_difference(task)?)))
        .collect()
}

/// The probabilities that `k` attempts at a task pass, averaged over the tasks.
#[derive(Clone, Copy)]
pub struct PassRates {
    /// pass@k: at least one attempt passes.
    pub any: f64,
    /// pass^k: every attempt passes.
    pub all: f64,
}

/// Only tasks with at least `k` scores count.
pub fn compute_pass_rates(tasks: &[TaskScores], condition: usize, k: u32) -> Option<PassRates> {
    let mut pass_any_sum = 0.0;
    let mut pass_all_sum = 0.0;
    let mut task_count = 0;
    for task in tasks {
        let CellScores { scored, passed, .. } = task.cells[condition];
        if scored >= k {
            pass_any_sum += 1.0 - compute_draw_probability(scored - passed, scored, k);
            pass_all_sum += compute_draw_probability(passed, scored, k);
            task_count += 1;
        }
    }
    let task_count = f64::from(task_count);
    (task_count > 0.0).then(|| PassRates {
        any: pass_any_sum / task_count,
        all: pass_all_sum / task_count,
    })
}

/// Compares every pair of conditions, in plan order.
pub fn compare_pairs(tasks: &[TaskScores], condition_count: usize, is_complete: bool) -> Vec<Pair> {
    let raw_p_values: Vec<f64> = iter_pairs(condition_count)
        .map(|(first, second)| compute_p_value(&list_differences(tasks, first, second)))
        .collect();
    let family = PairFamily {
        tasks,
        adjusted_p_values: adjust_holm(&raw_p_values),
        raw_p_values,
        is_complete,
    };
    iter_pairs(condition_count)
        .enumerate()
        .map(|(pair_index, (first, second))| family.compare_pair(pair_index, first, second))
        .collect()
}

/// All pairs of a run, whose tests are adjusted together.
struct PairFamily<'a> {
    tasks: &'a [TaskScores],
    raw_p_values: Vec<f64>,
    adjusted_p_values: Vec<f64>,
    is_complete: bool,
}

impl PairFamily<'_> {
    fn compare_pair(&self, pair_index: usize, first: usize, second: usize) -> Pair {
        let sample = list_differences(self.tasks, first, second);
        let difference = interval::compute_difference_interval(&sample);
        let moments = Moments::from_sample(&sample);
        let p = self.adjusted_p_values[pair_index];

        let has_enough_tasks = moments
            .as_ref()
            .is_some_and(|moments| moments.clusters >= MIN_TASKS as f64);
        let significant =
            difference.filter(|interval| p < ALPHA && (interval.lo > 0.0 || interval.hi < 0.0));
        let verdict = match significant {
            _ if !self.is_complete => Comparison::Undecided(UndecidedReason::Incomplete),
            _ if !has_enough_tasks => Comparison::Undecided(UndecidedReason::TooFewTasks),
            None => Comparison::Undecided(UndecidedReason::NotSignificant),
            Some(Interval { mean, .. })
                if mean > 0.0 && self.wins_worst_case(pair_index, first, second) =>
            {
                Comparison::First
            }
            Some(Interval { mean, .. })
                if mean < 0.0 && self.wins_worst_case(pair_index, second, first) =>
            {
                Comparison::Second
            }
            Some(_) => Comparison::Undecided(UndecidedReason::MissingData),
        };

        let needs_more_tasks = matches!(
            verdict,
            Comparison::Undecided(UndecidedReason::NotSignificant | UndecidedReason::TooFewTasks)
        );
        let more_tasks = moments
            .filter(|_| needs_more_tasks)
            .and_then(|moments| estimate_more_tasks(&moments, &sample, self.raw_p_values.len()));
        Pair {
            first,
            second,
            task_count: sample.len(),
            difference,
            p,
            verdict,
            more_tasks,
        }
    }

    /// Whether `leader` still wins when every missing cell is scored against it.
    fn wins_worst_case(&self, pair_index: usize, leader: usize, other: usize) -> bool {
        let sample = list_worst_case_differences(self.tasks, leader, other);
        let mut p_values = self.raw_p_values.clone();
        p_values[pair_index] = compute_p_value(&sample);
        let interval = interval::compute_difference_interval(&sample);
        adjust_holm(&p_values)[pair_index] < ALPHA
            && interval.is_some_and(|interval| interval.lo > 0.0)
    }
}

/// The probability that `draw_count` draws without replacement from `total` all fall in a subset.
fn compute_draw_probability(subset_size: u32, total: u32, draw_count: u32) -> f64 {
    (0..draw_count)
        .map(|drawn| f64::from(subset_size.saturating_sub(drawn)) / f64::from(total - drawn))
        .product()
}

/// How many more tasks would give a verdict with [`POWER`], if the observed difference is real.
fn estimate_more_tasks(moments: &Moments, sample: &Sample, pair_count: usize) -> Option<u32> {
    if moments.mean.abs() <= EPSILON {
        return None;
    }
    let level = ALPHA / pair_count as f64;
    let level_quantile = Normal::standard().inverse_cdf(1.0 - level / 2.0);
    let power_quantile = Normal::standard().inverse_cdf(POWER);
    let clusters_for_variance =
        ((level_quantile + power_quantile) * moments.compute_deviation() / moments.mean).powi(2);

    // The sign test needs a minimum number of clusters that differ, and only some of them do.
    let differing_count = sum_by_cluster(sample, 0.0)
        .iter()
        .filter(|sum| sum.abs() > EPSILON)
        .count();
    let differing_share = differing_count as f64 / moments.clusters;
    let min_differing = (2.0 / level).log2().floor() + 1.0;
    let margin = power_quantile * (min_differing * (1.0 - differing_share)).sqrt();
    let clusters_for_sign_test = (min_differing + margin) / differing_share;

    // The interval's minimum width follows the rule of three.
    let clusters_for_interval = 3.0 / moments.mean.abs();

    let clusters = clusters_for_variance
        .max(clusters_for_sign_test)
        .max(clusters_for_interval);
    let more_tasks = ((clusters / moments.clusters - 1.0) * sample.len() as f64).ceil();
    Some(more_tasks.max(1.0) as u32)
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// Tasks with one cell for each condition. `None` is a missing score.
    pub fn create_tasks(groups: &[(usize, [Option<f64>; 2])]) -> Vec<TaskScores> {
        let to_cells = |score: Option<f64>| CellScores {
            scored: score.is_some().into(),
            sum: score.unwrap_or(0.0),
            passed: (score == Some(1.0)).into(),
            unscored: score.is_none().into(),
        };
        let scores = groups
            .iter()
            .flat_map(|(count, scores)| std::iter::repeat_n(scores, *count));
        scores
            .enumerate()
            .map(|(cluster, scores)| TaskScores {
                cluster,
                cells: scores.map(to_cells).into(),
            })
            .collect()
    }

    #[test]
    fn winner_needs_enough_tasks_a_complete_run_and_a_worst_case_lead() {
        let (win, loss) = ([Some(1.0), Some(0.0)], [Some(0.0), Some(1.0)]);
        for (groups, is_complete, expected) in [
            (&[(12, win)][..], true, Comparison::First),
            (
                &[(12, loss), (1, [Some(0.0), None])],
                true,
                Comparison::Second,
            ),
            (
                &[(12, win)],
                false,
                Comparison::Undecided(UndecidedReason::Incomplete),
            ),
            (
                &[(5, win)],
                true,
                Comparison::Undecided(UndecidedReason::TooFewTasks),
            ),
            (
                &[(8, win), (4, loss)],
                true,
                Comparison::Undecided(UndecidedReason::NotSignificant),
            ),
            (
                &[(12, win), (8, [None, Some(1.0)])],
                true,
                Comparison::Undecided(UndecidedReason::MissingData),
            ),
        ] {
            assert_eq!(
                compare_pairs(&create_tasks(groups), 2, is_complete)[0].verdict,
                expected
            );
        }
    }

    #[test]
    fn pass_rates_match_the_unbiased_estimators() {
        let task = TaskScores {
            cluster: 0,
            cells: vec![CellScores {
                scored: 4,
                sum: 2.0,
                passed: 2,
                unscored: 0,
            }],
        };
        let PassRates { any, all } = compute_pass_rates(&[task], 0, 2).unwrap();
        assert!((any - 5.0 / 6.0).abs() < 1e-12 && (all - 1.0 / 6.0).abs() < 1e-12);
    }

    #[test]
    fn task_estimate_matches_millers_example() {
        let observed = Moments {
            mean: 0.03,
            clusters: 1.0,
            standard_error: 1.0 / 3.0,
            skewness: 0.0,
        };
        assert_eq!(
            estimate_more_tasks(&observed, &[(0, 0.03)], 1),
            Some(969 - 1)
        );
    }

    #[test]
    fn estimated_tasks_give_a_winner_when_half_of_them_tie() {
        let to_cells = |score| CellScores {
            scored: 1,
            sum: score,
            ..CellScores::default()
        };
        let create_tasks = |count: usize| -> Vec<TaskScores> {
            (0..count)
                .map(|cluster| TaskScores {
                    cluster,
                    cells: [1.0, (cluster % 2) as f64, 1.0].map(to_cells).into(),
                })
                .collect()
        };
        let more = compare_pairs(&create_tasks(8), 3, true)[0]
            .more_tasks
            .unwrap() as usize;
        assert!((8..=12).contains(&more), "{more}");
        assert_eq!(
            compare_pairs(&create_tasks(8 + more), 3, true)[0].verdict,
            Comparison::First
        );
    }
}
