//! The service-wide limit on cells in progress.

use dsh_eval_core::limits::MAX_CONCURRENCY;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::job_control::JobControl;

/// One permit for each cell that may be in progress, shared by all runs.
///
/// Permits are granted in FIFO order, and a worker releases its permit after every cell, so no
/// run can starve another.
pub struct CellSlots(Semaphore);

impl Default for CellSlots {
    fn default() -> Self {
        Self(Semaphore::new(MAX_CONCURRENCY as usize))
    }
}

impl CellSlots {
    /// Blocks until a slot is free. Returns `None` once the job is halted.
    pub fn acquire_slot(&self, control: &JobControl) -> Option<SemaphorePermit<'_>> {
        let acquired = control.block_on_unless_halted(self.0.acquire())?;
        Some(acquired.expect("the semaphore is never closed"))
    }
}

#[cfg(test)]
mod tests {
    use std::{
        pin::pin,
        task::{Context, Waker},
        thread,
    };

    use super::*;
    use crate::runner::job_control::Halt;

    #[test]
    fn limit_is_shared_by_all_jobs_and_a_halt_ends_the_wait() {
        let slots = CellSlots::default();
        let first_job = JobControl::default();
        let permits: Vec<_> = (0..MAX_CONCURRENCY)
            .map(|_| slots.acquire_slot(&first_job).unwrap())
            .collect();
        assert_eq!(slots.0.available_permits(), 0);

        for halt in [Halt::Drain, Halt::Cancel] {
            let second_job = JobControl::default();
            thread::scope(|scope| {
                let waiter = scope.spawn(|| slots.acquire_slot(&second_job).is_some());
                second_job.request_halt(halt);
                assert!(!waiter.join().unwrap());
            });
        }

        thread::scope(|scope| {
            let waiter = scope.spawn(|| slots.acquire_slot(&JobControl::default()).is_some());
            drop(permits);
            assert!(waiter.join().unwrap());
        });
    }

    #[test]
    fn released_slot_goes_to_the_earliest_waiter() {
        let slots = CellSlots(Semaphore::new(1));
        let permit = slots.acquire_slot(&JobControl::default()).unwrap();
        let mut context = Context::from_waker(Waker::noop());
        let mut earlier_waiter = pin!(slots.0.acquire());
        assert!(earlier_waiter.as_mut().poll(&mut context).is_pending());

        drop(permit);
        let mut later_waiter = pin!(slots.0.acquire());
        assert!(later_waiter.as_mut().poll(&mut context).is_pending());
        assert!(earlier_waiter.as_mut().poll(&mut context).is_ready());
    }
}
