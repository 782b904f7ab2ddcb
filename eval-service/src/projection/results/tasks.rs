//! A run's scores per task, and the tasks on which its conditions differ.

use std::collections::HashMap;

use dsh_eval_core::{
    error::Result,
    model::{counts::CellCounts, run::Run},
    report::{
        compare::{CellScores, TaskScores},
        sample::round_for_display,
    },
};
use dsh_eval_proto::v1::results;

use crate::store::Db;

const MAX_DIVERGENT_TASKS: usize = 24;
const MAX_DIFFERENCE_ROWS: usize = 10;

/// A task's mean score under each condition, in plan order.
#[derive(Clone)]
pub struct TaskMeans {
    pub task: String,
    pub means: Vec<Option<f64>>,
}

/// A run's tasks, sorted by id, so that sums do not depend on the order of the ledger.
#[derive(Default)]
pub(super) struct TaskTable {
    pub ids: Vec<String>,
    /// The scores of each of `ids`.
    pub scores: Vec<TaskScores>,
}

impl TaskTable {
    pub fn load(db: &Db, run: &Run) -> Result<Self> {
        let all_counts = db.list_all_task_counts(run.key)?;
        let cluster_names = db.get_task_clusters(run.key)?;

        // A cluster is identified by the index of its first task.
        let mut cluster_indexes: HashMap<&str, usize> = HashMap::new();
        let mut table = Self::default();
        let counts_by_task = all_counts.chunk_by(|left, right| left.task == right.task);
        for (index, task_counts) in counts_by_task.enumerate() {
            let id = &task_counts[0].task;
            let cluster = match cluster_names.get(id) {
                Some(name) => *cluster_indexes.entry(name).or_insert(index),
                None => index,
            };
            let conditions = run.meta.conditions.iter();
            let cells = conditions.map(|condition| summarize_cells(task_counts, &condition.id));

            table.ids.push(id.clone());
            table.scores.push(TaskScores {
                cluster,
                cells: cells.collect(),
            });
        }
        Ok(table)
    }

    /// Returns the tasks with the largest difference between two conditions' means, largest first.
    pub fn list_divergent_tasks(&self) -> Vec<TaskMeans> {
        let mut tasks_with_spread = Vec::new();
        for (id, task) in self.ids.iter().zip(&self.scores) {
            let means: Vec<_> = task
                .cells
                .iter()
                .map(|cells| cells.compute_mean(None).map(round_for_display))
                .collect();
            if let Some(spread) = compute_spread(&means) {
                tasks_with_spread.push((
                    spread,
                    TaskMeans {
                        task: id.clone(),
                        means,
                    },
                ));
            }
        }

        tasks_with_spread.sort_by(|(left, _), (right, _)| right.total_cmp(left));
        tasks_with_spread.truncate(MAX_DIVERGENT_TASKS);
        tasks_with_spread
            .into_iter()
            .map(|(_, task)| task)
            .collect()
    }
}

/// The best and the worst condition of each of `tasks` on which they differ.
pub(super) fn to_difference_messages(
    condition_ids: &[&str],
    tasks: &[TaskMeans],
) -> Vec<results::Task> {
    tasks
        .iter()
        .filter_map(|task| to_difference_message(condition_ids, task))
        .take(MAX_DIFFERENCE_ROWS)
        .collect()
}

fn to_difference_message(condition_ids: &[&str], task: &TaskMeans) -> Option<results::Task> {
    let scored_conditions = condition_ids
        .iter()
        .zip(&task.means)
        .filter_map(|(id, mean)| Some((*id, (*mean)?)));
    let compare_means = |(_, left): &(&str, f64), (_, right): &(&str, f64)| left.total_cmp(right);

    let (best, high) = scored_conditions.clone().max_by(compare_means)?;
    let (worst, low) = scored_conditions.min_by(compare_means)?;
    (high > low).then(|| results::Task {
        task: task.task.clone(),
        best: best.into(),
        high,
        worst: worst.into(),
        low,
    })
}

fn summarize_cells(task_counts: &[CellCounts], condition_id: &str) -> CellScores {
    let counts = task_counts
        .iter()
        .find(|counts| counts.condition == condition_id);
    counts.map_or_default(|counts| CellScores {
        scored: counts.scored,
        sum: counts.score_sum,
        passed: counts.passed,
        unscored: counts.total() - counts.scored,
    })
}

/// The highest mean minus the lowest, or `None` if there is no mean.
fn compute_spread(means: &[Option<f64>]) -> Option<f64> {
    let values = means.iter().flatten().copied();
    let highest = values.clone().reduce(f64::max)?;
    let lowest = values.reduce(f64::min)?;
    Some(highest - lowest)
}
