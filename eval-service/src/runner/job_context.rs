//! The state that one job's workers share.

use std::sync::Arc;

use dsh_eval_core::model::{run::Run, snapshot::RunSpec};
use parking_lot::{Mutex, RwLock};

use super::{
    faults::FaultCounter,
    job_control::{Halt, JobControl},
    resources::RunResources,
    setup::SetupLocks,
};
use crate::harness::{host::Host, report::RoundOutcome};

/// One job's run, resources and synchronization.
pub struct JobContext<'a> {
    pub host: &'a Host,
    pub setup_locks: &'a SetupLocks,
    pub control: &'a JobControl,
    pub run: &'a Run,
    pub spec: Arc<RunSpec>,
    pub resources: RunResources,
    /// An exclusive stage holds the write lock. Every other stage holds a read lock.
    pub stage_lock: RwLock<()>,
    pub fault_counter: Mutex<FaultCounter>,
}

impl JobContext<'_> {
    /// Pauses the run if a round's `outcome` shows that further cells would fail too: after
    /// consecutive faults, or when another model was served.
    pub fn track_round_outcome(&self, condition: &str, outcome: &RoundOutcome) {
        if let RoundOutcome::Fault(description) = outcome {
            self.count_fault(condition, description);
            return;
        }

        self.fault_counter.lock().reset_count(condition);
        if let RoundOutcome::Misattributed(description) = outcome {
            let cause = format!("{condition} {description}");
            self.control.request_halt(Halt::Pause(cause));
        }
    }

    /// Counts a fault of `condition`, and pauses the run at the limit of consecutive faults.
    pub fn count_fault(&self, condition: &str, description: &str) {
        let mut fault_counter = self.fault_counter.lock();
        if let Some(cause) = fault_counter.add_fault(condition, description) {
            self.control.pause_for_fault(cause);
        }
    }
}
