//! Halting a job, and the waits that a halt interrupts.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
    time::Duration,
};

use parking_lot::{Condvar, Mutex};
use tokio_util::sync::CancellationToken;

/// Why a job ends while it has open cells.
#[derive(Clone, Debug, PartialEq)]
pub enum Halt {
    /// The service is shutting down. The run continues at the next start.
    Drain,
    /// The run waits for `resume`. The string is the cause that its status shows.
    Pause(String),
    Cancel,
}

/// The signals between one job's threads and the rest of the service.
#[derive(Default)]
pub struct JobControl {
    /// Cancelled to kill the job's running programs.
    pub stop: CancellationToken,
    halt: Mutex<Option<Halt>>,
    /// The first halt wakes sleeping threads through the condition variable, and futures through
    /// the token.
    halt_condvar: Condvar,
    halt_token: CancellationToken,
    is_settling: AtomicBool,
}

impl Halt {
    fn get_precedence(&self) -> u8 {
        match self {
            Self::Drain => 0,
            Self::Pause(_) => 1,
            Self::Cancel => 2,
        }
    }
}

impl JobControl {
    /// Prevents further cells from starting. Running cells continue. `halt` replaces an earlier
    /// one only if it has higher precedence, so the cause of the first pause is retained.
    pub fn request_halt(&self, halt: Halt) {
        let mut current_halt = self.halt.lock();
        let is_overriding = current_halt
            .as_ref()
            .is_none_or(|current| current.get_precedence() < halt.get_precedence());
        if is_overriding {
            *current_halt = Some(halt);
        }
        drop(current_halt);

        self.halt_condvar.notify_all();
        self.halt_token.cancel();
    }

    /// Pauses the run, unless the job is draining. A shutdown causes faults of its own, such as
    /// revoked credentials, and these must not keep the run from continuing at the next start.
    pub fn pause_for_fault(&self, cause: String) {
        if self.get_halt() == Some(Halt::Drain) {
            tracing::warn!("fault while draining: {cause}");
        } else {
            self.request_halt(Halt::Pause(cause));
        }
    }

    /// Halts the job as cancelled, and kills its running programs.
    pub fn cancel_job(&self) {
        self.request_halt(Halt::Cancel);
        self.stop.cancel();
    }

    pub fn get_halt(&self) -> Option<Halt> {
        self.halt.lock().clone()
    }

    pub fn is_halted(&self) -> bool {
        self.halt.lock().is_some()
    }

    /// Sleeps for `delay`. Returns false, without waiting further, once the job is halted.
    pub fn sleep_unless_halted(&self, delay: Duration) -> bool {
        let mut halt = self.halt.lock();
        self.halt_condvar
            .wait_while_for(&mut halt, |halt| halt.is_none(), delay);
        halt.is_none()
    }

    /// Blocks this thread on `future`, which must not need a runtime. Returns `None` once the job
    /// is halted.
    pub fn block_on_unless_halted<F: Future>(&self, future: F) -> Option<F::Output> {
        let mut future = pin!(self.halt_token.run_until_cancelled(future));
        let waker = Waker::from(Arc::new(ThreadWaker(thread::current())));
        let mut context = Context::from_waker(&waker);
        loop {
            match future.as_mut().poll(&mut context) {
                Poll::Ready(output) => return output,
                Poll::Pending => thread::park(),
            }
        }
    }

    /// Whether the job is storing its final state, and so is about to release its claim.
    pub(super) fn is_settling(&self) -> bool {
        self.is_settling.load(Ordering::SeqCst)
    }

    pub(super) fn set_settling(&self, is_settling: bool) {
        self.is_settling.store(is_settling, Ordering::SeqCst);
    }
}

struct ThreadWaker(Thread);

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_pause(cause: &str) -> Halt {
        Halt::Pause(cause.into())
    }

    #[test]
    fn cancel_overrides_pause_and_pause_overrides_drain() {
        let cases = [
            (Halt::Drain, create_pause("a"), create_pause("a")),
            (create_pause("a"), Halt::Drain, create_pause("a")),
            (create_pause("a"), create_pause("b"), create_pause("a")),
            (create_pause("a"), Halt::Cancel, Halt::Cancel),
            (Halt::Cancel, create_pause("a"), Halt::Cancel),
            (Halt::Cancel, Halt::Drain, Halt::Cancel),
        ];
        for (first, second, expected) in cases {
            let control = JobControl::default();
            control.request_halt(first);
            control.request_halt(second);
            assert_eq!(control.get_halt(), Some(expected));
            assert!(!control.stop.is_cancelled());
        }
    }

    #[test]
    fn fault_pauses_a_running_job_but_not_a_draining_one() {
        let running = JobControl::default();
        running.pause_for_fault("Unauthorized".into());
        assert_eq!(running.get_halt(), Some(create_pause("Unauthorized")));

        let draining = JobControl::default();
        draining.request_halt(Halt::Drain);
        draining.pause_for_fault("Unauthorized".into());
        assert_eq!(draining.get_halt(), Some(Halt::Drain));
    }

    #[test]
    fn halt_interrupts_a_sleep() {
        let control = JobControl::default();
        assert!(control.sleep_unless_halted(Duration::from_millis(1)));

        thread::scope(|scope| {
            let sleeper = scope.spawn(|| control.sleep_unless_halted(Duration::from_secs(600)));
            control.request_halt(Halt::Drain);
            assert!(!sleeper.join().unwrap());
        });
    }
}
