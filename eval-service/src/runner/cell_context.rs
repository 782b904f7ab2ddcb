//! The cell that a worker is processing, and its asynchronous writes to the ledger.

use std::sync::Arc;

use dsh_eval_core::{
    error::Result,
    model::{
        cell::{Cell, Outcome},
        snapshot::{RunSpec, TaskSnapshot},
    },
};
use dsh_eval_sandbox::{Labels, Role};

use super::job_context::JobContext;
use crate::{
    harness::launcher::Launcher,
    ledger::transaction::{CellTransaction, change_cell},
    metrics,
    scoring::probes::ProbeContext,
    store::PendingWrite,
};

const RUNNER_AUTHOR: &str = "eval-orchestrator";

/// One cell of a job.
pub struct CellContext<'a> {
    pub job: &'a JobContext<'a>,
    /// The cell as it was when the worker loaded it.
    pub cell: Cell,
    pub snapshot: Arc<TaskSnapshot>,
    /// The launcher of the cell's subject.
    pub launcher: &'a Launcher,
}

/// A change to a cell that is queued for the store's writer.
#[must_use = "only `wait` reports whether the change was stored"]
pub struct PendingChange<T = ()>(PendingWrite<AppliedChange<T>>);

struct AppliedChange<T> {
    value: T,
    /// The cell's outcome, if this change ended the cell.
    new_outcome: Option<Outcome>,
}

impl<'a> CellContext<'a> {
    pub fn load(job: &'a JobContext<'a>, index: u32) -> Result<Self> {
        job.host.store.read(|db| {
            let cell = db.get_cell(job.run.key, index)?;
            Ok(Self {
                job,
                snapshot: Arc::new(db.get_task_snapshot(cell.run, &cell.task)?),
                launcher: job.resources.get_launcher(&cell.condition)?,
                cell,
            })
        })
    }

    /// Queues a change without waiting for its commit. Changes are applied in submission order.
    pub fn submit_change<T: Send + 'static>(
        &self,
        apply: impl FnOnce(&mut CellTransaction, &RunSpec, &TaskSnapshot) -> Result<T> + Send + 'static,
    ) -> PendingChange<T> {
        let run = self.cell.run;
        let index = self.cell.index;
        let spec = self.job.spec.clone();
        let snapshot = self.snapshot.clone();

        PendingChange(self.job.host.store.submit_write(move |db| {
            change_cell(db, run, index, RUNNER_AUTHOR, |transaction| {
                let was_open = transaction.cell.outcome.is_none();
                let value = apply(transaction, &spec, &snapshot)?;
                let new_outcome = transaction.cell.outcome.filter(|_| was_open);
                Ok(AppliedChange { value, new_outcome })
            })
        }))
    }

    /// The context in which the dataset's own programs run for this cell.
    pub fn create_probe_context(&self, role: Role) -> ProbeContext<'_> {
        ProbeContext {
            scrubber: &self.launcher.scrubber,
            labels: self.create_labels(role),
            stop: &self.job.control.stop,
        }
    }

    /// The labels of a sandbox that is created for this cell.
    pub fn create_labels(&self, role: Role) -> Labels {
        Labels {
            role,
            run_id: Some(self.job.run.id.clone()),
            cell_id: Some(self.cell.id.clone()),
        }
    }
}

impl<T> PendingChange<T> {
    /// Blocks until the change is on disk.
    pub fn wait(self) -> Result<T> {
        let change = self.0.wait()?;
        if let Some(outcome) = change.new_outcome {
            metrics::count_cell(outcome);
        }
        Ok(change.value)
    }
}
