//! Counts of a run's cells.

use super::cell::Bucket;
use crate::clock::Millis;

/// The counts of one condition, in one task or in the entire run.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CellCounts {
    /// Empty for the counts of the entire run.
    pub task: String,
    pub condition: String,
    pub ready: u32,
    pub active: u32,
    pub done: u32,
    /// Cells whose subject has finished, or that have ended in another way.
    pub finished: u32,
    pub scored: u32,
    /// Scored cells that the subject's own failure made 0.
    pub failed: u32,
    /// Cells with a score of 1.
    pub passed: u32,
    pub score_sum: f64,
    /// What the scored cells used.
    pub spent: SpendAmounts,
    /// Grows whenever a cell changes.
    pub revision: i64,
    pub changed_at: Millis,
}

/// Resource usage. An amount that no harness reported is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SpendAmounts {
    pub tokens: f64,
    pub seconds: f64,
    pub dollars: f64,
}

impl SpendAmounts {
    /// Returns the mean usage of one of `cell_count` cells.
    pub fn to_mean(self, cell_count: u32) -> Self {
        let divisor = f64::from(cell_count);
        Self {
            tokens: self.tokens / divisor,
            seconds: self.seconds / divisor,
            dollars: self.dollars / divisor,
        }
    }
}

impl CellCounts {
    pub fn total(&self) -> u32 {
        self.ready + self.active + self.done
    }

    pub fn count_in_bucket(&self, bucket: Bucket) -> u32 {
        match bucket {
            Bucket::Ready => self.ready,
            Bucket::Active => self.active,
            Bucket::Done => self.done,
            Bucket::Scheduled | Bucket::Blocked => 0,
        }
    }

    /// Adds up counts. The sum names no task and no condition.
    pub fn from_parts<'a>(parts: impl IntoIterator<Item = &'a CellCounts>) -> Self {
        let mut sum = Self::default();
        for part in parts {
            sum.ready += part.ready;
            sum.active += part.active;
            sum.done += part.done;
            sum.finished += part.finished;
            sum.scored += part.scored;
            sum.failed += part.failed;
            sum.passed += part.passed;
            sum.score_sum += part.score_sum;
            sum.spent.tokens += part.spent.tokens;
            sum.spent.seconds += part.spent.seconds;
            sum.spent.dollars += part.spent.dollars;
            sum.revision += part.revision;
            sum.changed_at = sum.changed_at.max(part.changed_at);
        }
        sum
    }
}
