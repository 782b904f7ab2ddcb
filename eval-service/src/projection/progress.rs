//! A run's counts and status, and the next step that follows from the status.

use dsh_eval_core::{
    clock,
    error::Result,
    model::{counts::CellCounts, run::Run, status},
};
use dsh_eval_proto::v1::{self as proto, ExperimentStatus};

use super::report_messages::to_status_message;
use crate::store::Db;

/// The state that every view of a run is based on.
pub struct RunProgress {
    pub counts: CellCounts,
    pub status: ExperimentStatus,
    pub stalled_minutes: Option<u32>,
    /// Why the run is paused or was refused.
    pub detail: Option<String>,
}

impl RunProgress {
    /// Reads the counts of `run`, and derives its status.
    pub fn load(db: &Db, run: &Run) -> Result<Self> {
        let counts = db.get_run_counts(run.key)?;
        let (status, stalled_minutes) = status::compute_run_status(
            run.closure.as_ref(),
            run.job.as_ref(),
            &counts,
            clock::get_current_time(),
        );
        Ok(Self {
            counts,
            status: to_status_message(status),
            stalled_minutes,
            detail: run.job.as_ref().and_then(|job| job.detail.clone()),
        })
    }

    pub fn to_message(&self) -> proto::Progress {
        proto::Progress {
            done: self.counts.finished,
            total: self.counts.total(),
        }
    }
}

/// Tells the agent who acts next, and how.
pub fn describe_next_step(
    status: ExperimentStatus,
    experiment_id: &str,
    run_id: Option<&str>,
) -> String {
    match (status, run_id) {
        (ExperimentStatus::Draft, _) => {
            "The plan cannot run as it is; eval_plan_validate says why.".into()
        }
        (ExperimentStatus::Running, _) => {
            "The cells are running; results are not final. Look again later.".into()
        }
        (ExperimentStatus::Judging, Some(run_id)) => format!(
            "You: read the results with eval_experiment_get and write the analysis. \
             Then a person gives the verdict with `dsh-eval close {run_id}`."
        ),
        (ExperimentStatus::Done, _) => "A person has closed this run; its results stand.".into(),
        (ExperimentStatus::Void, _) => {
            "A person withdrew this run: draw no conclusion from it.".into()
        }
        (ExperimentStatus::Stalled | ExperimentStatus::Cancelled, Some(run_id)) => {
            format!("A person can go on with it: `dsh-eval resume {run_id}`.")
        }
        (ExperimentStatus::Refused, _) => format!(
            "A person mends the cause in statusDetail, then starts it again: \
             `dsh-eval run {experiment_id}`."
        ),
        _ => format!("A person reviews and starts it: `dsh-eval run {experiment_id}`."),
    }
}
