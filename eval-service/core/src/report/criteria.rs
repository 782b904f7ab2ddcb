//! How far each criterion, and each defect, holds under each condition.

use std::collections::BTreeMap;

use super::{sample::round_for_display, scored_cell::TaskCells};
use crate::text::truncate_text;

const MAX_ID_BYTES: usize = 100;

#[derive(Default)]
pub struct Criteria(BTreeMap<CriterionKey, CriterionTotals>);

/// One criterion across the tasks that have it.
#[derive(Clone, Debug, PartialEq)]
pub struct CriterionRow {
    pub id: String,
    pub task: String,
    pub tasks: u32,
    pub conditions: Vec<Share>,
}

/// A criterion's mean credit under one condition.
#[derive(Clone, Debug, PartialEq)]
pub struct Share {
    pub condition: String,
    pub mean: f64,
    pub answers: u32,
}

/// Rubrics reuse ids, so two criteria are the same only if their statements are too.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CriterionKey {
    id: String,
    statement_hash: String,
    is_defect: bool,
}

struct CriterionTotals {
    first_task: String,
    task_count: u32,
    /// By condition.
    credits: Vec<Credit>,
}

#[derive(Clone, Copy, Default)]
struct Credit {
    /// How many answers have a verdict.
    answer_count: u32,
    sum: f64,
}

impl Criteria {
    pub fn add_task(&mut self, task: &TaskCells) {
        for (id, credits) in sum_credits(task) {
            let Some(key) = find_key(task, id) else {
                continue;
            };
            let totals = self.0.entry(key).or_insert_with(|| CriterionTotals {
                first_task: task.id.into(),
                task_count: 0,
                credits: vec![Credit::default(); credits.len()],
            });
            totals.task_count += 1;
            for (total, credit) in totals.credits.iter_mut().zip(credits) {
                total.answer_count += credit.answer_count;
                total.sum += credit.sum;
            }
        }
    }

    /// The criteria, or with `of_defects` the defects that were found. The largest gap comes first.
    pub fn build_table(&self, conditions: &[&str], of_defects: bool) -> Vec<CriterionRow> {
        let mut rows = Vec::new();
        for (key, totals) in &self.0 {
            let is_absent_defect =
                key.is_defect && totals.credits.iter().all(|credit| credit.sum <= 0.0);
            if key.is_defect == of_defects && !is_absent_defect {
                rows.push(build_row(key, totals, conditions));
            }
        }
        rows.sort_by(|a, b| {
            let by_gap = compute_weighted_gap(b).total_cmp(&compute_weighted_gap(a));
            by_gap.then_with(|| (&a.id, &a.task).cmp(&(&b.id, &b.task)))
        });
        rows
    }
}

/// By criterion id, then by condition.
fn sum_credits<'a>(task: &TaskCells<'a>) -> BTreeMap<&'a str, Vec<Credit>> {
    let mut credits_by_id = BTreeMap::new();
    for (condition, cells) in task.cells.iter().enumerate() {
        for (id, result) in cells
            .iter()
            .flat_map(|cell| cell.attempt.evidence.compute_results())
        {
            let credits = credits_by_id
                .entry(id)
                .or_insert_with(|| vec![Credit::default(); task.cells.len()]);
            credits[condition].answer_count += 1;
            credits[condition].sum += result.credit();
        }
    }
    credits_by_id
}

/// `None` for a criterion that is out of scope, and so did not count.
fn find_key(task: &TaskCells, id: &str) -> Option<CriterionKey> {
    let criterion = task.criteria.iter().find(|criterion| criterion.id == id);
    if criterion.is_none() && !task.criteria.is_empty() {
        return None;
    }
    Some(CriterionKey {
        id: id.into(),
        statement_hash: criterion.map_or_default(|criterion| criterion.statement_hash()),
        is_defect: criterion.is_some_and(|criterion| criterion.is_defect()),
    })
}

fn build_row(key: &CriterionKey, totals: &CriterionTotals, conditions: &[&str]) -> CriterionRow {
    let mut shares = Vec::new();
    for (condition, credit) in conditions.iter().zip(&totals.credits) {
        if credit.answer_count > 0 {
            shares.push(Share {
                condition: (*condition).into(),
                mean: round_for_display(credit.sum / f64::from(credit.answer_count)),
                answers: credit.answer_count,
            });
        }
    }
    CriterionRow {
        id: truncate_text(&key.id, MAX_ID_BYTES),
        task: totals.first_task.clone(),
        tasks: totals.task_count,
        conditions: shares,
    }
}

/// The gap between the best and the worst condition, times the number of tasks that show it.
fn compute_weighted_gap(row: &CriterionRow) -> f64 {
    let means = row.conditions.iter().map(|share| share.mean);
    let gap = means.clone().fold(0.0, f64::max) - means.fold(1.0, f64::min);
    gap * f64::from(row.tasks)
}
