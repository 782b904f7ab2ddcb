//! The classes of calls, each with its own limits, so that no class can starve another.
//!
//! The middleware stack admits a call if its class has a free permit, and sheds it otherwise. An
//! admitted call then waits for a thread of its class's quota of tokio's blocking pool. The quotas
//! add up to less than the pool, so the pool itself never has a queue: a cancel, an audit entry,
//! the drain at shutdown and the cleanup of sandboxes always find a thread.

use std::{sync::Arc, time::Duration};

use dsh_eval_transport::guard::RequestClass;
use tokio::sync::Semaphore;

const MAX_READS: usize = 2048;
const MAX_OPERATIONS: usize = 2048;
const MAX_TRANSFERS: usize = 64;
const MAX_CONTROL_CALLS: usize = 1024;
/// `/eval` is admitted as a control call, since its path does not show the command. Commands other
/// than `cancel` may hold only this many of those permits.
pub const MAX_ORDINARY_COMMANDS: usize = 256;

const READ_TIMEOUT: Duration = Duration::from_mins(2);

const READ_THREADS: usize = 128;
const OPERATION_THREADS: usize = 192;
const CONTROL_THREADS: usize = 32;
const AUDIT_THREADS: usize = 32;
/// tokio's default for `max_blocking_threads`.
const BLOCKING_POOL_THREADS: usize = 512;
/// The threads left for work that does not come from a call.
const RESERVED_THREADS: usize = 64;

const _: () = assert!(
    READ_THREADS + OPERATION_THREADS + MAX_TRANSFERS + CONTROL_THREADS + AUDIT_THREADS
        <= BLOCKING_POOL_THREADS - RESERVED_THREADS
);

/// The kind of work that a call does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallClass {
    /// A query. Only these have a deadline.
    Read,
    /// A write, a long operation or a watch.
    Operation,
    /// A stream that occupies a thread for as long as the client takes.
    Transfer,
    /// A call that may stop a run.
    Control,
    /// A request that needs no blocking thread, such as a health check. It is never shed.
    NonBlocking,
}

/// The shares of the blocking pool, with one permit per thread.
pub struct ThreadQuotas {
    pub audit: Arc<Semaphore>,
    read: Arc<Semaphore>,
    operation: Arc<Semaphore>,
    transfer: Arc<Semaphore>,
    control: Arc<Semaphore>,
}

impl CallClass {
    /// The limits that the middleware stack enforces.
    pub fn to_request_class(self) -> RequestClass {
        let (name, max_concurrency) = match self {
            Self::Read => ("read", MAX_READS),
            Self::Operation => ("operation", MAX_OPERATIONS),
            Self::Transfer => ("transfer", MAX_TRANSFERS),
            Self::Control => ("control", MAX_CONTROL_CALLS),
            Self::NonBlocking => return RequestClass::UNLIMITED,
        };
        RequestClass {
            name,
            max_concurrency,
            timeout: (self == Self::Read).then_some(READ_TIMEOUT),
        }
    }
}

impl Default for ThreadQuotas {
    fn default() -> Self {
        let create_quota = |thread_count| Arc::new(Semaphore::new(thread_count));
        Self {
            audit: create_quota(AUDIT_THREADS),
            read: create_quota(READ_THREADS),
            operation: create_quota(OPERATION_THREADS),
            transfer: create_quota(MAX_TRANSFERS),
            control: create_quota(CONTROL_THREADS),
        }
    }
}

impl ThreadQuotas {
    /// Returns the quota of the calls of `class`.
    pub fn get_quota(&self, class: CallClass) -> &Arc<Semaphore> {
        match class {
            CallClass::Read => &self.read,
            CallClass::Operation | CallClass::NonBlocking => &self.operation,
            CallClass::Transfer => &self.transfer,
            CallClass::Control => &self.control,
        }
    }
}
