//! A run's own record.

use serde::{Deserialize, Serialize};

use super::{
    confinement::Confinement,
    job::{Job, JobState},
    subject::Subject,
};
use crate::{
    clock::Millis,
    contract::{diagnostic::Diagnostic, verdict::VerdictSource},
    error::{Error, Result},
    model::key::{ExperimentKey, RunKey},
    reason::Reason,
    text::truncate_text,
};

const MAX_MODEL_BYTES: usize = 100;

#[derive(Clone, Debug)]
pub struct Run {
    pub key: RunKey,
    /// The sequence number of the run in this home.
    pub number: i64,
    pub id: String,

    pub experiment: ExperimentKey,
    pub meta: RunMeta,
    /// `None` when an external orchestrator drives it.
    pub job: Option<Job>,
    pub closure: Option<Closure>,
    /// Used by subjects and judges, as far as their harnesses report.
    pub tokens: u64,
    pub max_tokens: Option<u64>,
    /// Whether a person has archived it. It affects only lists.
    pub archived: bool,
}

/// What reads show of a run. It is small whatever the run's size.
#[derive(Clone, Debug)]
pub struct RunMeta {
    pub eval_version: String,
    pub plan_sha: String,
    pub template_name: Option<String>,
    pub started_at: Millis,
    pub conditions: Vec<ConditionSummary>,
    pub factors: Vec<String>,
    pub task_count: u32,
    pub reps: u32,
    pub seed: i64,
    /// The first cell ids of the running order.
    pub first_cell_ids: Vec<String>,
    pub active_minutes: f64,
    pub turns: i64,
    pub expected_sources: Vec<VerdictSource>,
    /// The first warnings at approval, and how many there were.
    pub warnings: Vec<Diagnostic>,
    pub warnings_total: u32,
    /// `None` when an external orchestrator drives it.
    pub confinement: Option<Confinement>,
    /// How many cells the full plan has.
    pub planned_cells: u32,
    /// The judges whose model is also a subject's.
    pub self_judges: Vec<String>,
    /// Whether it was imported without its rubrics.
    pub lacks_rubrics: bool,
    /// A hash of the record that it was imported from.
    pub imported: Option<String>,
}

#[derive(Clone, Debug)]
pub struct ConditionSummary {
    pub id: String,
    pub sha: String,
    pub harness: String,
    pub model: String,
}

impl From<&Subject> for ConditionSummary {
    fn from(subject: &Subject) -> Self {
        let harness = subject.harness.name.clone();
        let model = truncate_text(subject.condition.model(), MAX_MODEL_BYTES);
        Self {
            id: subject.id.clone(),
            sha: subject.sha.clone(),
            harness,
            model,
        }
    }
}

/// A person's final verdict on a run.
#[derive(Clone, Debug)]
pub struct Closure {
    pub exit: ClosureExit,
    pub reason: Option<String>,
    pub at: Millis,
    pub by: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ClosureExit {
    Final,
    Flagged,
    Unreviewed,
    Void,
}

impl Run {
    pub fn is_live(&self) -> bool {
        self.job.as_ref().is_some_and(|job| job.state.is_live())
    }

    /// Whether something other than this service ran its cells.
    pub fn is_external(&self) -> bool {
        self.meta.confinement.is_none() || self.meta.imported.is_some()
    }

    pub fn is_cancelled(&self) -> bool {
        self.job
            .as_ref()
            .is_some_and(|job| job.state == JobState::Killed)
    }

    pub fn is_void(&self) -> bool {
        self.closure
            .as_ref()
            .is_some_and(|closure| closure.exit == ClosureExit::Void)
    }

    /// Why no further cell may start, if the run has reached its token cap.
    pub fn describe_token_cap_breach(&self) -> Option<String> {
        let cap = self.max_tokens.filter(|cap| self.tokens >= *cap)?;
        Some(format!(
            "the run has used {} tokens, and its cap is {cap}: raise it with \
             `dsh-eval resume {} --max-tokens N`",
            self.tokens, self.id
        ))
    }

    pub fn require_open(&self) -> Result<()> {
        match self.closure {
            Some(_) => Err(Error::failed_precondition(
                Reason::RunClosed,
                format!(
                    "{} has been closed, so its cells and scores no longer change",
                    self.id
                ),
            )),
            None => Ok(()),
        }
    }
}

pub fn create_not_started_error(experiment: &str) -> Error {
    Error::failed_precondition(
        Reason::NotStarted,
        format!(
            "experiment {experiment} has no run yet; a person starts one with \
             `dsh-eval run {experiment}`"
        ),
    )
}
