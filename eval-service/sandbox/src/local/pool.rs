//! The slots that no sandbox is using. Clearing a slot waits for the disk, so it happens in the
//! background, and the next sandbox does not wait for it.

use std::{sync::Arc, time::Duration};

use parking_lot::{Condvar, Mutex};
use tokio::{runtime::Handle, task::JoinSet};

use super::slot::Slot;
use crate::interface::View;

/// Beyond this many idle slots, the least recently used one is destroyed.
const MAX_IDLE_SLOTS: usize = 64;
/// Beyond this many, the thread that returns a slot clears it, so that used slots cannot
/// accumulate.
const MAX_BACKGROUND_CLEARS: usize = 4;
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Pool {
    idle_slots: Mutex<Vec<Slot>>,
    /// How many slots are being cleared.
    clearing_count: Mutex<usize>,
    slot_cleared: Condvar,
    /// `None` outside a tokio runtime, where every slot is cleared in the foreground.
    runtime: Option<Handle>,
    tasks: Mutex<JoinSet<()>>,
}

/// Counts one slot as being cleared, until it is dropped.
struct ClearingGuard(Arc<Pool>);

impl Pool {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            idle_slots: Mutex::default(),
            clearing_count: Mutex::default(),
            slot_cleared: Condvar::new(),
            runtime: Handle::try_current().ok(),
            tasks: Mutex::default(),
        })
    }

    /// The most recently used idle slot that has this view.
    pub fn take_slot(&self, view: &View) -> Option<Slot> {
        let mut idle_slots = self.idle_slots.lock();
        let index = idle_slots.iter().rposition(|slot| slot.view == *view)?;
        Some(idle_slots.remove(index))
    }

    /// The slot's programs are gone when this returns.
    pub fn return_slot(self: &Arc<Self>, mut slot: Slot) {
        if slot.kill_all().is_err() {
            return;
        }

        let mut clearing_count = self.clearing_count.lock();
        let has_background_capacity = *clearing_count < MAX_BACKGROUND_CLEARS;
        *clearing_count += 1;
        drop(clearing_count);

        let guard = ClearingGuard(self.clone());
        if has_background_capacity && let Some(runtime) = &self.runtime {
            let mut tasks = self.tasks.lock();
            while tasks.try_join_next().is_some() {}
            tasks.spawn_blocking_on(move || guard.recycle_slot(slot), runtime);
        } else {
            guard.recycle_slot(slot);
        }
    }

    /// Destroys every slot that has been returned.
    pub fn release_idle_slots(&self) {
        // The wait is bounded, because a busy run may always have a slot that is being cleared.
        let mut clearing_count = self.clearing_count.lock();
        self.slot_cleared
            .wait_while_for(&mut clearing_count, |count| *count > 0, RELEASE_TIMEOUT);
        drop(clearing_count);

        let idle_slots = std::mem::take(&mut *self.idle_slots.lock());
        drop(idle_slots);
    }
}

impl ClearingGuard {
    fn recycle_slot(self, mut slot: Slot) {
        if slot.clear_areas().is_err() {
            return;
        }
        let mut idle_slots = self.0.idle_slots.lock();
        idle_slots.push(slot);
        let evicted = (idle_slots.len() > MAX_IDLE_SLOTS).then(|| idle_slots.remove(0));
        // Destroying a slot waits for a process, which must not happen under the lock.
        drop(idle_slots);
        drop(evicted);
    }
}

impl Drop for ClearingGuard {
    fn drop(&mut self) {
        *self.0.clearing_count.lock() -= 1;
        self.0.slot_cleared.notify_all();
    }
}
