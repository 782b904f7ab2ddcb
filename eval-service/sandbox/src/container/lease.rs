//! Ownership of one container.

use std::{collections::HashSet, sync::Arc};

use dsh_eval_core::text;
use dsh_eval_engines::engine::Engine;
use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::OwnedSemaphorePermit};

/// An engine, with the names of the containers that this process is using on it.
pub(super) struct Connection {
    pub engine: Arc<dyn Engine>,
    pub runtime: Handle,
    /// The sweep spares these.
    pub leased_names: Mutex<HashSet<String>>,
}

/// A container that is removed when this is dropped, unless it is retained.
pub(super) struct Lease {
    pub connection: Arc<Connection>,
    pub name: String,
    pub is_retained: bool,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Lease {
    /// Reserves a new name. The container is created afterwards, so that even a partly created one
    /// is removed.
    pub fn new(connection: Arc<Connection>, permit: Option<OwnedSemaphorePermit>) -> Self {
        let name = format!("dsh-eval-{}", text::generate_random_text(text::BASE36, 16));
        connection.leased_names.lock().insert(name.clone());
        Self {
            connection,
            name,
            is_retained: false,
            _permit: permit,
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Connection {
            engine,
            runtime,
            leased_names,
        } = &*self.connection;
        if !self.is_retained {
            // After a failure, the next sweep removes it.
            let _ = runtime.block_on(engine.remove_container(&self.name));
        }
        leased_names.lock().remove(&self.name);
    }
}
