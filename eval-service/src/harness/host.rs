//! The resources of the service's machine that are needed to run a program.

use std::sync::Arc;

use dsh_eval_sandbox::Sandboxes;

use crate::store::{Store, home::Home};

/// The home directory, the store and the sandbox provider.
pub struct Host {
    pub home: Arc<Home>,
    pub store: Arc<Store>,
    pub sandboxes: Arc<Sandboxes>,
}
