//! What the subjects used, per cell and per success, paired by task.

use super::{
    interval::Moments,
    sample::{MIN_TASKS, Sample, iter_pairs, round_for_display},
    scored_cell::{ScoredCell, TaskCells},
};
use crate::{model::observed::UsageTotals, score::is_success};

const MEASURES: [Measure; 4] = [
    Measure::Tokens,
    Measure::Seconds,
    Measure::Cost,
    Measure::ToolCalls,
];

#[derive(Default)]
pub struct Spend {
    tasks: Vec<TaskSpend>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Tokens,
    Seconds,
    Cost,
    ToolCalls,
}

/// What one condition used of one measure.
#[derive(Clone, Debug, PartialEq)]
pub struct SpendRow {
    pub condition: String,
    pub measure: Measure,
    pub cells: u32,
    pub per_cell: f64,
    pub per_success: Option<f64>,
}

/// The difference between two conditions in one measure.
#[derive(Clone, Debug, PartialEq)]
pub struct SpendPair {
    pub a: String,
    pub b: String,
    pub measure: Measure,
    pub tasks: u32,
    pub per_cell: Estimate,
    pub per_success: Option<Estimate>,
}

/// A difference, with its interval if there is one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub difference: f64,
    pub lo: Option<f64>,
    pub hi: Option<f64>,
}

struct TaskSpend {
    cluster: usize,
    /// By condition, then in the order of [`MEASURES`].
    usage: Vec<[Option<MeanUsage>; MEASURES.len()]>,
}

/// Means over the cells of one task and condition that reported a measure.
#[derive(Clone, Copy)]
struct MeanUsage {
    cell_count: u32,
    amount: f64,
    success_rate: f64,
}

/// One task that reported a measure under both conditions of a pair.
struct PairedUsage {
    cluster: usize,
    a: MeanUsage,
    b: MeanUsage,
}

impl Spend {
    pub fn add_task(&mut self, task: &TaskCells) {
        let usage = task
            .cells
            .iter()
            .map(|cells| MEASURES.map(|measure| average_cells(cells, measure)))
            .collect();
        self.tasks.push(TaskSpend {
            cluster: task.cluster,
            usage,
        });
    }

    pub fn build_table(&self, conditions: &[&str]) -> Vec<SpendRow> {
        let mut rows = Vec::new();
        for (condition_index, condition) in conditions.iter().enumerate() {
            for (measure_index, measure) in MEASURES.into_iter().enumerate() {
                let tasks: Vec<MeanUsage> = self
                    .tasks
                    .iter()
                    .filter_map(|task| task.usage[condition_index][measure_index])
                    .collect();
                let Some(mean) = average_tasks(&tasks) else {
                    continue;
                };
                rows.push(SpendRow {
                    condition: (*condition).into(),
                    measure,
                    cells: mean.cell_count,
                    per_cell: round_for_display(mean.amount),
                    per_success: (mean.success_rate > 0.0)
                        .then(|| round_for_display(mean.amount / mean.success_rate)),
                });
            }
        }
        rows
    }

    pub fn compare_pairs(&self, conditions: &[&str]) -> Vec<SpendPair> {
        let mut pairs = Vec::new();
        for (a, b) in iter_pairs(conditions.len()) {
            for (measure_index, measure) in MEASURES.into_iter().enumerate() {
                let tasks = self.pair_tasks(a, b, measure_index);
                let differences: Vec<_> = tasks
                    .iter()
                    .map(|task| (task.cluster, task.a.amount - task.b.amount))
                    .collect();
                let Some(per_cell) = estimate_difference(&differences) else {
                    continue;
                };
                pairs.push(SpendPair {
                    a: conditions[a].into(),
                    b: conditions[b].into(),
                    measure,
                    tasks: tasks.len() as u32,
                    per_cell,
                    per_success: estimate_per_success(&tasks),
                });
            }
        }
        pairs
    }

    fn pair_tasks(&self, a: usize, b: usize, measure_index: usize) -> Vec<PairedUsage> {
        let pair_task = |task: &TaskSpend| {
            Some(PairedUsage {
                cluster: task.cluster,
                a: task.usage[a][measure_index]?,
                b: task.usage[b][measure_index]?,
            })
        };
        self.tasks.iter().filter_map(pair_task).collect()
    }
}

fn get_amount(spent: &UsageTotals, measure: Measure) -> Option<f64> {
    match measure {
        Measure::Tokens => spent.tokens,
        Measure::Seconds => spent.seconds,
        Measure::Cost => spent.cost,
        Measure::ToolCalls => spent.tool_calls,
    }
}

fn average_cells(cells: &[ScoredCell], measure: Measure) -> Option<MeanUsage> {
    let mut cell_count = 0;
    let mut amount_sum = 0.0;
    let mut success_count = 0.0;
    for cell in cells {
        if let Some(amount) = get_amount(&cell.attempt.observed.spent, measure) {
            cell_count += 1;
            amount_sum += amount;
            success_count += f64::from(is_success(cell.score));
        }
    }
    (cell_count > 0).then(|| MeanUsage {
        cell_count,
        amount: amount_sum / f64::from(cell_count),
        success_rate: success_count / f64::from(cell_count),
    })
}

/// Each task weighs the same, however many cells it has.
fn average_tasks(tasks: &[MeanUsage]) -> Option<MeanUsage> {
    let task_count = tasks.len() as f64;
    (!tasks.is_empty()).then(|| MeanUsage {
        cell_count: tasks.iter().map(|task| task.cell_count).sum(),
        amount: tasks.iter().map(|task| task.amount).sum::<f64>() / task_count,
        success_rate: tasks.iter().map(|task| task.success_rate).sum::<f64>() / task_count,
    })
}

/// An amount has no bounds from which to derive a minimum width, so values without variance get no
/// interval.
fn estimate_difference(sample: &Sample) -> Option<Estimate> {
    let moments = Moments::from_sample(sample)?;
    let half_width = moments.compute_half_width();
    let has_interval = moments.clusters >= MIN_TASKS as f64 && half_width > 1e-6;
    Some(Estimate {
        difference: round_for_display(moments.mean),
        lo: has_interval.then(|| round_for_display(moments.mean - half_width)),
        hi: has_interval.then(|| round_for_display(moments.mean + half_width)),
    })
}

/// A difference of two ratios of means. Its interval needs several successes on each side.
fn estimate_per_success(tasks: &[PairedUsage]) -> Option<Estimate> {
    let a: Vec<MeanUsage> = tasks.iter().map(|task| task.a).collect();
    let b: Vec<MeanUsage> = tasks.iter().map(|task| task.b).collect();
    let values = linearize_ratio(&a)?.into_iter().zip(linearize_ratio(&b)?);
    let differences: Vec<_> = tasks
        .iter()
        .zip(values)
        .map(|(task, (a, b))| (task.cluster, a - b))
        .collect();
    let estimate = estimate_difference(&differences)?;

    let count_solved =
        |side: &[MeanUsage]| side.iter().filter(|task| task.success_rate > 0.0).count();
    if count_solved(&a).min(count_solved(&b)) < MIN_TASKS {
        return Some(Estimate {
            lo: None,
            hi: None,
            ..estimate
        });
    }
    Some(estimate)
}

/// The delta method: one value for each task, whose mean is the amount per success.
fn linearize_ratio(tasks: &[MeanUsage]) -> Option<Vec<f64>> {
    let mean = average_tasks(tasks).filter(|mean| mean.success_rate > 0.0)?;
    let ratio = mean.amount / mean.success_rate;
    let linearize =
        |task: &MeanUsage| ratio + (task.amount - ratio * task.success_rate) / mean.success_rate;
    Some(tasks.iter().map(linearize).collect())
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::SmallRng};

    use super::*;

    /// One side uses 100 on average and passes half; the other uses 150 and passes 0.8.
    fn draw_task(generator: &mut SmallRng, cluster: usize) -> PairedUsage {
        let size = -(1.0 - generator.random::<f64>()).ln();
        let mut draw_usage = |mean_amount: f64, pass_rate: f64| MeanUsage {
            cell_count: 1,
            amount: mean_amount * size * generator.random_range(0.5..1.5),
            success_rate: f64::from(generator.random_bool(pass_rate)),
        };
        PairedUsage {
            cluster,
            a: draw_usage(100.0, 0.5),
            b: draw_usage(150.0, 0.8),
        }
    }

    #[test]
    fn per_success_interval_covers_the_true_difference() {
        let true_difference = 100.0 / 0.5 - 150.0 / 0.8;
        let generator = &mut SmallRng::seed_from_u64(4);
        let mut covered_count = 0;
        for _ in 0..1000 {
            let tasks: Vec<_> = (0..40)
                .map(|cluster| draw_task(generator, cluster))
                .collect();
            let estimate = estimate_per_success(&tasks).unwrap();
            if (estimate.lo.unwrap()..estimate.hi.unwrap()).contains(&true_difference) {
                covered_count += 1;
            }
        }
        assert!((930..995).contains(&covered_count), "{covered_count}");
    }
}
