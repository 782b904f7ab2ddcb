//! The jobs of this process: at most one for each experiment. The registry owns their threads.

use std::{
    collections::HashMap,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use dsh_eval_core::{
    error::{Error, ErrorKind, Result},
    model::key::ExperimentKey,
    reason::Reason,
};
use parking_lot::{Condvar, Mutex};
use tokio::sync::watch;

use super::{
    job_control::{Halt, JobControl},
    slots::CellSlots,
};

/// The claims, threads and cell slots of all jobs.
#[derive(Default)]
pub struct JobRegistry {
    pub(super) slots: CellSlots,
    claims: Mutex<ClaimTable>,
    claims_changed: Condvar,
    job_ended: watch::Sender<()>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

/// What a claim gives exclusive access to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum ClaimScope {
    Experiment(ExperimentKey),
    /// All experiments, for a prune.
    Service,
}

#[derive(Default)]
struct ClaimTable {
    controls: HashMap<ClaimScope, Arc<JobControl>>,
    is_draining: bool,
}

impl JobRegistry {
    /// The number of claims that are held.
    pub fn count_claims(&self) -> usize {
        self.claims.lock().controls.len()
    }

    /// Returns a receiver that is notified whenever a job ends.
    pub fn subscribe_to_job_ends(&self) -> watch::Receiver<()> {
        self.job_ended.subscribe()
    }

    /// Refuses new claims, lets running cells continue for `grace_period`, then kills their
    /// programs. Returns when every claim is released and every job thread is joined.
    pub fn drain_jobs(&self, grace_period: Duration) {
        let has_claims = |claims: &mut ClaimTable| !claims.controls.is_empty();

        let mut claims = self.claims.lock();
        claims.is_draining = true;
        for control in claims.controls.values() {
            control.request_halt(Halt::Drain);
        }
        self.claims_changed
            .wait_while_for(&mut claims, has_claims, grace_period);

        for control in claims.controls.values() {
            control.stop.cancel();
        }
        self.claims_changed.wait_while(&mut claims, has_claims);
        drop(claims);

        let threads = std::mem::take(&mut *self.threads.lock());
        join_threads(threads);
    }

    /// Registers a claim, which the caller must pass to [`Self::remove_claim`].
    pub(super) fn add_claim(&self, scope: ClaimScope) -> Result<Arc<JobControl>> {
        let mut claims = self.claims.lock();
        // The caller may have read a job's final state before that job released its claim.
        self.claims_changed
            .wait_while(&mut claims, |claims| claims.has_settling_job(scope));
        claims.require_available(scope)?;
        Ok(claims.controls.entry(scope).or_default().clone())
    }

    pub(super) fn remove_claim(&self, scope: ClaimScope) {
        self.claims.lock().controls.remove(&scope);
        self.claims_changed.notify_all();
        self.job_ended.send_replace(());
    }

    /// Marks a job as no longer settling, and wakes the callers that wait for its claim.
    pub(super) fn clear_settling(&self, control: &JobControl) {
        let _claims = self.claims.lock();
        control.set_settling(false);
        self.claims_changed.notify_all();
    }

    pub(super) fn find_control(&self, experiment: ExperimentKey) -> Option<Arc<JobControl>> {
        let scope = ClaimScope::Experiment(experiment);
        self.claims.lock().controls.get(&scope).cloned()
    }

    /// Blocks until the claim that has `control` is released.
    pub(super) fn wait_for_release(&self, control: &Arc<JobControl>) {
        let mut claims = self.claims.lock();
        self.claims_changed.wait_while(&mut claims, |claims| {
            let mut controls = claims.controls.values();
            controls.any(|other| Arc::ptr_eq(other, control))
        });
    }

    /// Runs `job` on a new thread, and joins the threads of the jobs that have finished.
    pub(super) fn spawn_thread(&self, job: impl FnOnce() + Send + 'static) -> Result<()> {
        // The lock is held across the spawn, so that a concurrent drain cannot miss the handle.
        let mut threads = self.threads.lock();
        join_threads(threads.extract_if(.., |thread| thread.is_finished()));
        threads.push(thread::Builder::new().name("job".into()).spawn(job)?);
        Ok(())
    }
}

impl ClaimTable {
    fn has_settling_job(&self, scope: ClaimScope) -> bool {
        self.controls.iter().any(|(held_scope, control)| {
            (scope == ClaimScope::Service || scope == *held_scope) && control.is_settling()
        })
    }

    fn require_available(&self, scope: ClaimScope) -> Result<()> {
        if self.is_draining {
            return Err(Error::Refused {
                kind: ErrorKind::Unavailable,
                reason: Reason::ShuttingDown,
                message: "the service is shutting down: try again when it is back".into(),
            });
        }

        if self.controls.contains_key(&scope) {
            return Err(Error::aborted(
                Reason::AlreadyRunning,
                "this experiment is running: wait for it to end, or cancel it",
            ));
        }

        let has_conflict = match scope {
            ClaimScope::Service => !self.controls.is_empty(),
            ClaimScope::Experiment(_) => self.controls.contains_key(&ClaimScope::Service),
        };
        if has_conflict {
            return Err(Error::aborted(
                Reason::Busy,
                "a prune and a run cannot be under way together: \
                 try again when the other has ended",
            ));
        }
        Ok(())
    }
}

fn join_threads(threads: impl IntoIterator<Item = JoinHandle<()>>) {
    for thread in threads {
        if thread.join().is_err() {
            tracing::error!("a job thread panicked while releasing its claim");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: ClaimScope = ClaimScope::Experiment(ExperimentKey(1));
    const SECOND: ClaimScope = ClaimScope::Experiment(ExperimentKey(2));

    /// Tries to claim `scope`, and returns the reason if that is refused.
    fn get_refusal(registry: &JobRegistry, scope: ClaimScope) -> Option<Reason> {
        registry.add_claim(scope).err().map(|error| error.reason())
    }

    #[test]
    fn experiment_has_at_most_one_claim() {
        let registry = JobRegistry::default();
        assert_eq!(get_refusal(&registry, FIRST), None);
        assert_eq!(get_refusal(&registry, FIRST), Some(Reason::AlreadyRunning));
        assert_eq!(get_refusal(&registry, SECOND), None);

        registry.remove_claim(FIRST);
        assert_eq!(get_refusal(&registry, FIRST), None);
    }

    #[test]
    fn service_claim_and_experiment_claims_exclude_each_other() {
        let registry = JobRegistry::default();
        registry.add_claim(FIRST).unwrap();
        assert_eq!(
            get_refusal(&registry, ClaimScope::Service),
            Some(Reason::Busy)
        );

        registry.remove_claim(FIRST);
        registry.add_claim(ClaimScope::Service).unwrap();
        assert_eq!(get_refusal(&registry, FIRST), Some(Reason::Busy));
    }

    #[test]
    fn claim_waits_for_a_settling_job() {
        let registry = JobRegistry::default();
        registry.add_claim(FIRST).unwrap().set_settling(true);

        thread::scope(|scope| {
            let waiter = scope.spawn(|| get_refusal(&registry, FIRST));
            thread::sleep(Duration::from_millis(20));
            registry.remove_claim(FIRST);
            assert_eq!(waiter.join().unwrap(), None);
        });
    }

    #[test]
    fn drain_stops_jobs_after_the_grace_period_and_joins_their_threads() {
        let registry = Arc::new(JobRegistry::default());
        let control = registry.add_claim(FIRST).unwrap();
        let job_registry = registry.clone();
        let job_control = control.clone();
        let job = move || {
            while !job_control.stop.is_cancelled() {
                thread::sleep(Duration::from_millis(1));
            }
            job_registry.remove_claim(FIRST);
            thread::sleep(Duration::from_millis(20));
        };
        registry.spawn_thread(job).unwrap();

        registry.drain_jobs(Duration::from_millis(10));

        assert_eq!(control.get_halt(), Some(Halt::Drain));
        assert_eq!(Arc::strong_count(&registry), 1, "the job is still running");
        assert_eq!(get_refusal(&registry, FIRST), Some(Reason::ShuttingDown));
    }

    #[test]
    fn drain_does_not_stop_a_job_that_ends_within_the_grace_period() {
        let registry = JobRegistry::default();
        let control = registry.add_claim(FIRST).unwrap();

        thread::scope(|scope| {
            scope.spawn(|| registry.drain_jobs(Duration::from_secs(600)));
            control.sleep_unless_halted(Duration::from_secs(600));
            registry.remove_claim(FIRST);
        });
        assert!(!control.stop.is_cancelled());
    }

    #[test]
    fn finished_threads_are_joined_at_the_next_spawn() {
        let registry = JobRegistry::default();
        registry.spawn_thread(|| {}).unwrap();
        while !registry.threads.lock()[0].is_finished() {
            thread::sleep(Duration::from_millis(1));
        }

        registry.spawn_thread(|| {}).unwrap();
        assert_eq!(registry.threads.lock().len(), 1);
        registry.drain_jobs(Duration::ZERO);
    }
}
