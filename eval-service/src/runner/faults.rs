//! The rules for infrastructure faults: which are retried, after what delay, and which pause a run.

use std::{
    collections::HashMap,
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use anyhow::anyhow;
use backon::{BackoffBuilder, ExponentialBuilder};
use dsh_eval_core::{
    error::{Error, Result},
    reason::Reason,
};

/// Consecutive infrastructure faults of one condition that pause the run.
pub const MAX_CONSECUTIVE_FAULTS: u32 = 5;
/// The last delay of a backoff.
pub const MAX_RETRY_DELAY: Duration = Duration::from_secs(16);
const MIN_RETRY_DELAY: Duration = Duration::from_millis(500);
const BACKOFF_RETRY_COUNT: usize = 6;

/// What an error affects.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FaultScope {
    /// One cell, permanently: the cause is in its files.
    Cell,
    /// Every cell, until an operator intervenes.
    Run,
    /// Possibly every cell, and possibly only briefly: an engine or sandbox error.
    Transient,
}

/// One failure to run a cell's probes.
#[derive(Clone, Copy, Debug)]
pub struct ProbeFault {
    pub scope: FaultScope,
    /// Whether the job is draining, paused or cancelled.
    pub is_halted: bool,
    /// `None` once the backoff is exhausted.
    pub retry_delay: Option<Duration>,
    /// Whether an empty sandbox worked after this failure and after every earlier one. The cause
    /// is then the cell's answer, for example one that kills its container.
    pub is_isolated: bool,
}

/// The response to a [`ProbeFault`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProbeFaultAction {
    RetryAfter(Duration),
    /// Store nothing. The next job of the run probes the cell.
    LeaveOpen,
    /// Store nothing, and pause the run.
    PauseRun,
    /// Store the failure, so that the cell's score is missing.
    EndCell,
}

/// The number of consecutive faults of each condition.
#[derive(Default)]
pub struct FaultCounter(HashMap<String, u32>);

/// Returns the delays between tries: 0.5 s, doubling to 16 s, 31.5 s in total.
pub fn create_backoff() -> impl Iterator<Item = Duration> {
    ExponentialBuilder::new()
        .with_min_delay(MIN_RETRY_DELAY)
        .with_max_delay(MAX_RETRY_DELAY)
        .with_max_times(BACKOFF_RETRY_COUNT)
        .build()
}

/// Classifies an error from a sandbox. An unrecognized error is transient, so that it never
/// becomes a cell's result without retries.
pub fn classify_error(error: &Error) -> FaultScope {
    match error.reason() {
        Reason::DiskFull => FaultScope::Run,
        Reason::ArchiveDamaged
        | Reason::WorkspaceTooLarge
        | Reason::PathNotAllowed
        | Reason::SetupFailed => FaultScope::Cell,
        _ if is_unwritable_path(error) => FaultScope::Cell,
        _ => FaultScope::Transient,
    }
}

/// Decides the response to a probe fault. Only a fault that is specific to the cell ends it.
pub fn decide_probe_fault(fault: ProbeFault) -> ProbeFaultAction {
    match (fault.scope, fault.retry_delay) {
        (FaultScope::Run, _) => ProbeFaultAction::PauseRun,
        _ if fault.is_halted => ProbeFaultAction::LeaveOpen,
        (FaultScope::Cell, _) => ProbeFaultAction::EndCell,
        (FaultScope::Transient, Some(delay)) => ProbeFaultAction::RetryAfter(delay),
        (FaultScope::Transient, None) if fault.is_isolated => ProbeFaultAction::EndCell,
        (FaultScope::Transient, None) => ProbeFaultAction::PauseRun,
    }
}

/// Converts a panic in `work` into an error that names `component`. The panic message is only
/// logged, since it may contain a local path.
pub fn catch_panic<T>(component: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result,
        Err(_) => Err(anyhow!("{component} panicked; see the service's log").into()),
    }
}

impl FaultCounter {
    /// Counts a fault of `condition`. Returns the cause for a pause once the limit is reached.
    pub fn add_fault(&mut self, condition: &str, description: &str) -> Option<String> {
        let fault_count = self.0.entry(condition.into()).or_default();
        *fault_count += 1;
        if *fault_count < MAX_CONSECUTIVE_FAULTS {
            return None;
        }
        Some(format!(
            "{condition} met {fault_count} faults in a row; the last time it {description}"
        ))
    }

    pub fn reset_count(&mut self, condition: &str) {
        self.0.remove(condition);
    }
}

/// Whether a file name is too long for the file system, or collides with another.
fn is_unwritable_path(error: &Error) -> bool {
    let Error::Fault(cause) = error else {
        return false;
    };
    matches!(
        cause.downcast_ref::<io::Error>().map(io::Error::kind),
        Some(io::ErrorKind::InvalidFilename | io::ErrorKind::AlreadyExists)
    )
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;

    use super::{
        FaultScope::{Cell, Run, Transient},
        ProbeFaultAction::{EndCell, LeaveOpen, PauseRun, RetryAfter},
        *,
    };

    const ENGINE_FAULT: ProbeFault = ProbeFault {
        scope: Transient,
        is_halted: false,
        retry_delay: Some(MIN_RETRY_DELAY),
        is_isolated: false,
    };

    #[test]
    fn backoff_doubles_for_about_thirty_seconds() {
        let delays: Vec<u128> = create_backoff().map(|delay| delay.as_millis()).collect();
        assert_eq!(delays, [500, 1000, 2000, 4000, 8000, 16000]);
    }

    #[test]
    fn errors_are_classified_by_reason_and_errno() {
        let from_reason = |reason| Error::failed_precondition(reason, "message");
        let from_errno = |errno: Errno| Error::from(io::Error::from(errno));
        let cases = [
            (from_reason(Reason::UnitFailed), Transient),
            (from_reason(Reason::UnitUnavailable), Transient),
            (from_errno(Errno::MFILE), Transient),
            (from_errno(Errno::NOSPC), Run),
            (from_errno(Errno::NAMETOOLONG), Cell),
            (from_reason(Reason::ArchiveDamaged), Cell),
            (from_reason(Reason::WorkspaceTooLarge), Cell),
            (from_reason(Reason::PathNotAllowed), Cell),
        ];
        for (error, expected) in cases {
            assert_eq!(classify_error(&error), expected, "{error:?}");
        }
    }

    #[test]
    fn engine_fault_is_retried_and_then_pauses_the_run() {
        let mut fault = ENGINE_FAULT;
        assert_eq!(decide_probe_fault(fault), RetryAfter(MIN_RETRY_DELAY));

        fault.retry_delay = None;
        assert_eq!(decide_probe_fault(fault), PauseRun);
    }

    #[test]
    fn fault_in_a_halted_job_leaves_the_cell_open() {
        for retry_delay in [Some(MIN_RETRY_DELAY), None] {
            let fault = ProbeFault {
                is_halted: true,
                is_isolated: true,
                retry_delay,
                ..ENGINE_FAULT
            };
            assert_eq!(decide_probe_fault(fault), LeaveOpen);
        }
    }

    #[test]
    fn permanent_fault_is_not_retried() {
        let mut fault = ENGINE_FAULT;
        fault.scope = Cell;
        assert_eq!(decide_probe_fault(fault), EndCell);

        fault.scope = Run;
        assert_eq!(decide_probe_fault(fault), PauseRun);
    }

    #[test]
    fn isolated_fault_ends_the_cell_only_after_all_retries() {
        let mut fault = ENGINE_FAULT;
        fault.is_isolated = true;
        assert_eq!(decide_probe_fault(fault), RetryAfter(MIN_RETRY_DELAY));

        fault.retry_delay = None;
        assert_eq!(decide_probe_fault(fault), EndCell);
    }

    #[test]
    fn consecutive_faults_are_counted_per_condition() {
        let mut counter = FaultCounter::default();
        for _ in 1..MAX_CONSECUTIVE_FAULTS {
            assert_eq!(counter.add_fault("a", "got HTTP 401"), None);
            assert_eq!(counter.add_fault("b", "got HTTP 401"), None);
        }

        counter.reset_count("b");
        assert_eq!(counter.add_fault("b", "got HTTP 401"), None);
        assert_eq!(
            counter.add_fault("a", "got HTTP 401").as_deref(),
            Some("a met 5 faults in a row; the last time it got HTTP 401")
        );
    }
}
