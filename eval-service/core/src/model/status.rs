//! The status of an experiment or a run.

use super::{
    counts::CellCounts,
    job::{Job, JobState},
    run::{Closure, ClosureExit},
};
use crate::clock::Millis;

const MILLIS_PER_MINUTE: Millis = 60_000;
/// A run without a live job is stalled once no cell has changed for this long.
const STALL_TIMEOUT: Millis = 10 * MILLIS_PER_MINUTE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExperimentStatus {
    Draft,
    PendingApproval,
    Running,
    Judging,
    Done,
    Void,
    Stalled,
    Refused,
    Cancelled,
}

/// The status of an experiment that has no run. `start` is its last start, if any.
pub fn compute_draft_status(start: Option<&Job>, is_valid: bool) -> ExperimentStatus {
    match start.and_then(get_job_status) {
        Some(status) => status,
        None if is_valid => ExperimentStatus::PendingApproval,
        None => ExperimentStatus::Draft,
    }
}

/// The status of a run and, if it is stalled, for how many full minutes no cell has changed.
pub fn compute_run_status(
    closure: Option<&Closure>,
    job: Option<&Job>,
    counts: &CellCounts,
    now: Millis,
) -> (ExperimentStatus, Option<u32>) {
    let idle_millis = (now - counts.changed_at).max(0);
    let is_finished = counts.total() > 0 && counts.finished == counts.total();
    let status = match (closure, job.and_then(get_job_status)) {
        (Some(closure), _) if closure.exit == ClosureExit::Void => ExperimentStatus::Void,
        (Some(_), _) => ExperimentStatus::Done,
        (None, Some(status)) => status,
        (None, None) if is_finished => ExperimentStatus::Judging,
        (None, None) if idle_millis > STALL_TIMEOUT => ExperimentStatus::Stalled,
        (None, None) => ExperimentStatus::Running,
    };

    let idle_minutes = (idle_millis / MILLIS_PER_MINUTE) as u32;
    (
        status,
        (status == ExperimentStatus::Stalled).then_some(idle_minutes),
    )
}

/// `None` if the job leaves the status to the cells.
fn get_job_status(job: &Job) -> Option<ExperimentStatus> {
    match job.state {
        JobState::Killed => Some(ExperimentStatus::Cancelled),
        JobState::Failed => Some(ExperimentStatus::Refused),
        JobState::Running | JobState::Stopping => Some(ExperimentStatus::Running),
        JobState::Paused => Some(ExperimentStatus::Stalled),
        JobState::Completed => None,
    }
}

#[cfg(test)]
mod tests {
    use ExperimentStatus::*;

    use super::*;

    #[test]
    fn closure_then_job_then_counts_decide_the_status() {
        let closure = |exit| Closure {
            exit,
            reason: None,
            at: 0,
            by: "cli".into(),
        };
        let (open, finished) = (
            CellCounts {
                active: 2,
                finished: 1,
                ..CellCounts::default()
            },
            CellCounts {
                done: 2,
                finished: 2,
                ..CellCounts::default()
            },
        );
        let after_timeout = STALL_TIMEOUT + 1;
        for (exit, job, counts, now, expected) in [
            (
                Some(ClosureExit::Void),
                Some(JobState::Killed),
                &open,
                0,
                (Void, None),
            ),
            (
                Some(ClosureExit::Flagged),
                Some(JobState::Killed),
                &open,
                0,
                (Done, None),
            ),
            (
                None,
                Some(JobState::Killed),
                &finished,
                0,
                (Cancelled, None),
            ),
            (
                None,
                Some(JobState::Running),
                &open,
                after_timeout,
                (Running, None),
            ),
            (None, Some(JobState::Paused), &open, 0, (Stalled, Some(0))),
            (
                None,
                Some(JobState::Completed),
                &finished,
                after_timeout,
                (Judging, None),
            ),
            (None, None, &open, STALL_TIMEOUT, (Running, None)),
            (None, None, &open, after_timeout, (Stalled, Some(10))),
        ] {
            assert_eq!(
                compute_run_status(
                    exit.map(closure).as_ref(),
                    job.map(Job::from).as_ref(),
                    counts,
                    now
                ),
                expected
            );
        }
        assert_eq!(
            [
                compute_draft_status(None, true),
                compute_draft_status(None, false),
                compute_draft_status(Some(&JobState::Failed.into()), true)
            ],
            [PendingApproval, Draft, Refused]
        );
    }
}
