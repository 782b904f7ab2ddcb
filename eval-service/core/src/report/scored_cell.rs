//! What a report reads of each scored cell.

use crate::{
    dataset::rubric::Criterion,
    model::{attempt::Retry, cell::Outcome, observed::AttemptObservations},
    score::Evidence,
};

/// A cell that has a score.
pub struct ScoredCell {
    pub condition: String,
    pub score: f64,
    pub outcome: Outcome,
    pub attempt: AttemptSummary,
    /// The stages that a halt skipped.
    pub unreached_stages: Vec<String>,
}

/// The part of an attempt's record that a report reads.
#[derive(Default)]
pub struct AttemptSummary {
    pub retry: Option<Retry>,
    pub evidence: Evidence,
    pub observed: AttemptObservations,
}

/// One task, with its scored cells by condition, in plan order.
pub struct TaskCells<'a> {
    pub id: &'a str,
    pub cluster: usize,
    pub criteria: &'a [Criterion],
    pub cells: &'a [Vec<ScoredCell>],
}
