//! The state that all jobs of this process share.

use std::sync::Arc;

use super::{registry::JobRegistry, setup::SetupLocks};
use crate::{
    design::{planner::Planner, visibility::Visibility},
    harness::host::Host,
};

/// The runner's dependencies and its in-memory state.
pub struct Runner {
    pub host: Arc<Host>,
    pub planner: Arc<Planner>,
    pub visibility: Arc<Visibility>,
    pub jobs: JobRegistry,
    pub setup_locks: SetupLocks,
}
