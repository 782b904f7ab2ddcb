//! The one thread that writes. Queued changes share a transaction, and so one disk flush.

use std::{
    io, iter,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::mpsc::{Receiver, SyncSender, sync_channel},
    thread::{self, JoinHandle},
};

use anyhow::anyhow;
use dsh_eval_core::{
    error::{Error, Result},
    reason::Reason,
};

use super::db::Db;

/// When this many changes are queued, further callers block.
const QUEUE_CAPACITY: usize = 256;

/// The result of a submitted change.
#[must_use = "only waiting shows whether the change was committed"]
pub struct PendingWrite<T>(Receiver<Result<T>>);

impl<T> PendingWrite<T> {
    /// Blocks until the change is durable or has failed.
    pub fn wait(self) -> Result<T> {
        self.0
            .recv()
            .map_err(|_| anyhow!("the store could not begin or finish a change"))?
    }
}

/// The owner of the writer thread. Dropping it drains the queue and joins the thread.
pub struct Writer {
    // Fields drop in this order: closing the queue ends the thread, which is then joined.
    queue: SyncSender<Change>,
    _thread: JoinOnDrop,
}

type Change = Box<dyn FnOnce(&Db) -> AppliedChange + Send>;

/// Sends a change's result to its caller, given the result of the commit.
type Reply = Box<dyn FnOnce(Result<()>)>;

/// A change that has run but is not committed yet.
struct AppliedChange {
    succeeded: bool,
    reply: Reply,
}

struct JoinOnDrop(Option<JoinHandle<()>>);

impl Writer {
    pub fn spawn(db: Db) -> io::Result<Self> {
        let (queue, changes) = sync_channel(QUEUE_CAPACITY);
        let thread = thread::Builder::new()
            .name("store-writer".into())
            .spawn(move || process_changes(&db, &changes))?;
        Ok(Self {
            queue,
            _thread: JoinOnDrop(Some(thread)),
        })
    }

    pub fn submit_change<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Db) -> Result<T> + Send + 'static,
    ) -> PendingWrite<T> {
        let (sender, receiver) = sync_channel(1);
        let change: Change = Box::new(move |db| {
            let result = change(db);
            AppliedChange {
                succeeded: result.is_ok(),
                // A refusal may depend on earlier changes of its batch, so a failed commit
                // overrides it too.
                reply: Box::new(move |commit_result| {
                    let _ = sender.send(commit_result.and(result));
                }),
            }
        });

        // If the thread has stopped, the change is dropped and `wait` fails.
        let _ = self.queue.send(change);
        PendingWrite(receiver)
    }
}

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        // A change can hold the last reference to the store, and a thread cannot join itself.
        if let Some(handle) = self.0.take()
            && handle.thread().id() != thread::current().id()
            && handle.join().is_err()
        {
            tracing::error!("the store's writer thread panicked");
        }
    }
}

fn process_changes(db: &Db, changes: &Receiver<Change>) {
    while let Ok(first_change) = changes.recv() {
        let batch = iter::once(first_change).chain(changes.try_iter().take(QUEUE_CAPACITY));
        let mut replies = Vec::new();
        let commit_result = commit_batch(db, batch, &mut replies);
        if !db.connection.is_autocommit() {
            let _ = db.execute_sql("ROLLBACK", []);
        }

        for reply in replies {
            match &commit_result {
                Ok(()) => reply(Ok(())),
                Err(error) => reply(Err(copy_error(error))),
            }
        }
    }
}

/// Applies each change in its own savepoint, so that a failure rolls back only that change.
fn commit_batch(
    db: &Db,
    batch: impl Iterator<Item = Change>,
    replies: &mut Vec<Reply>,
) -> Result<()> {
    db.execute_sql("BEGIN IMMEDIATE", [])?;
    for change in batch {
        db.execute_sql("SAVEPOINT change", [])?;
        let succeeded = match catch_unwind(AssertUnwindSafe(|| change(db))) {
            Ok(applied) => {
                replies.push(applied.reply);
                applied.succeeded
            }
            // Unwinding dropped the result's sender, so the caller's `wait` fails.
            Err(_) => false,
        };

        if db.connection.is_autocommit() {
            // SQLite rolls back the entire transaction when it cannot write to the disk.
            return Err(Error::disk_full());
        }
        if !succeeded {
            db.execute_sql("ROLLBACK TO change", [])?;
        }
        db.execute_sql("RELEASE change", [])?;
    }
    db.execute_sql("COMMIT", [])?;
    Ok(())
}

fn copy_error(error: &Error) -> Error {
    match error.reason() {
        Reason::DiskFull => Error::disk_full(),
        _ => anyhow!("{error}").into(),
    }
}
