//! A cell: one task under one condition, once. It holds everything that a listing shows.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

use super::observed::UsageTotals;
use crate::{
    clock::Millis,
    model::{cell_state::CellState, key::RunKey},
};

#[derive(Clone, Debug)]
pub struct Cell {
    pub run: RunKey,
    /// Its index in the run: by task, then condition, then rep.
    pub index: u32,
    pub id: String,
    pub task: String,
    pub condition: String,
    pub rep: u32,
    /// Its index in the seeded running order.
    pub position: u32,
    /// The number of the current attempt.
    pub attempt: u32,
    pub state: CellState,
    pub entered_at: Millis,
    /// `None` until the cell has ended.
    pub outcome: Option<Outcome>,
    /// `None` while the cell is open, and for a missing score.
    pub score: Option<f64>,
    pub summary: CellSummary,
}

/// The part of a cell's attempts and annotations that listings show.
#[derive(Clone, Debug, Default)]
pub struct CellSummary {
    /// Why it failed, or why it has no score. A model may read it.
    pub detail: Option<String>,
    pub checkpoints: Vec<String>,
    /// Counts by namespace, over all attempts.
    pub annotations: BTreeMap<String, u32>,
    pub last_annotation: Option<LastAnnotation>,
    pub rejections: u32,
    /// How many infrastructure retries it has used.
    pub retries: u32,
    pub session: Option<String>,
    /// The first files of the answer, each with its kind.
    pub files: Vec<AnswerFile>,
    pub files_total: u32,
    /// The people who have graded the current attempt.
    pub graders: Vec<String>,
    /// The current attempt's container.
    pub unit: Option<UnitRef>,
    /// What the current attempt's subject used.
    pub spent: UsageTotals,
}

/// A file of an answer.
#[derive(Clone, Debug)]
pub struct AnswerFile {
    pub name: String,
    /// The kind of its artifact.
    pub kind: String,
}

/// The container in which an attempt ran.
#[derive(Clone, Debug)]
pub struct UnitRef {
    /// The name of the container or pod, if it was recorded.
    pub resource: Option<String>,
    pub fingerprint: String,
}

/// The orchestrator's last annotation.
#[derive(Clone, Debug)]
pub struct LastAnnotation {
    pub kind: Option<String>,
    pub at: Millis,
    pub attempt: u32,
}

/// The coarse progress of a cell.
#[derive(Clone, Copy, Debug, PartialEq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Bucket {
    Ready,
    /// No matrix gives a cell a start time or a dependency, so this and `Blocked` stay empty.
    Scheduled,
    Blocked,
    Active,
    Done,
}

/// How a cell ended.
#[derive(Clone, Copy, Debug, PartialEq, EnumString, IntoStaticStr, Serialize, Deserialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Completed,
    Halted,
    Failed,
    Rejected,
    Timeout,
    Infrastructure,
    Cancelled,
}

impl Outcome {
    /// Whether the subject itself failed, so that the cell scores 0.
    pub fn is_subject_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Rejected | Self::Timeout)
    }

    /// Whether the subject finished, so that the cell is scored from its verdicts.
    pub fn is_answer(self) -> bool {
        matches!(self, Self::Completed | Self::Halted)
    }
}

impl Cell {
    pub fn bucket(&self) -> Bucket {
        match (self.outcome, &self.state) {
            (Some(_), _) => Bucket::Done,
            (None, CellState::Pending) => Bucket::Ready,
            (None, _) => Bucket::Active,
        }
    }

    /// Whether there is an answer to judge.
    pub fn has_answer(&self) -> bool {
        self.state.is_answered() && self.outcome.is_none_or(Outcome::is_answer)
    }

    /// Whether the subject has finished, or the cell has ended without an answer.
    pub fn is_finished(&self) -> bool {
        self.outcome.is_some() || self.state.is_answered()
    }

    /// The name by which an analysis cites the cell.
    pub fn format_handle(&self) -> String {
        format!("{} × {} × #{}", self.task, self.condition, self.rep)
    }
}
