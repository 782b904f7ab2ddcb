//! The exclusive right to work on an experiment.

use std::sync::Arc;

use dsh_eval_core::{error::Result, model::key::ExperimentKey};

use super::{job_control::JobControl, registry::ClaimScope, state::Runner};

/// An entry in the job registry. Dropping the claim removes it.
pub struct Claim {
    pub(super) runner: Arc<Runner>,
    pub(super) control: Arc<JobControl>,
    scope: ClaimScope,
}

impl Claim {
    /// Claims all experiments, so that no job can start.
    pub fn acquire_all(runner: &Arc<Runner>) -> Result<Self> {
        Self::acquire_scope(runner, ClaimScope::Service)
    }

    pub(super) fn acquire_experiment(
        runner: &Arc<Runner>,
        experiment: ExperimentKey,
    ) -> Result<Self> {
        Self::acquire_scope(runner, ClaimScope::Experiment(experiment))
    }

    fn acquire_scope(runner: &Arc<Runner>, scope: ClaimScope) -> Result<Self> {
        Ok(Self {
            control: runner.jobs.add_claim(scope)?,
            runner: runner.clone(),
            scope,
        })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // An idle service keeps no pooled sandboxes.
        let is_last_claim = self.runner.jobs.count_claims() == 1;
        if is_last_claim {
            self.runner.host.sandboxes.local().release_idle_slots();
        }
        self.runner.jobs.remove_claim(self.scope);
    }
}
