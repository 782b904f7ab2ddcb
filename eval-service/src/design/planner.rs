//! The resources that drafting and reviewing a plan need.

use std::sync::Arc;

use dsh_eval_sandbox::Sandboxes;

use super::plan_cache::PlanCache;
use crate::{dataset::catalog::Catalog, store::Store};

/// The store, the datasets, the sandbox provider and the cache of checked plans.
pub struct Planner {
    pub store: Arc<Store>,
    pub catalog: Arc<Catalog>,
    pub sandboxes: Arc<Sandboxes>,
    pub plans: PlanCache,
}
