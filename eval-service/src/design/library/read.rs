//! Looks up conditions, and resolves each with its lock.

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use dsh_eval_core::{
    contract::{
        diagnostic::Diagnostic, ids::require_condition_id, readiness::Readiness,
        resolved::ResolvedCondition,
    },
    error::{Error, Result},
    reason::Reason,
};

use crate::{
    harness::definition,
    store::{Db, format::hash_harness_definition, library::ConditionRecord},
};

/// Resolves conditions within one read transaction, each at most once.
pub struct Library<'a> {
    db: &'a Db,
    resolved: RefCell<HashMap<String, Arc<ResolvedCondition>>>,
}

impl<'a> Library<'a> {
    pub fn new(db: &'a Db) -> Self {
        Self {
            db,
            resolved: RefCell::default(),
        }
    }

    /// Resolves each of `ids`. A missing condition is a result with findings, not an error.
    pub fn resolve_all(&self, ids: &[impl AsRef<str>]) -> Result<Vec<Arc<ResolvedCondition>>> {
        ids.iter()
            .map(|id| self.resolve_condition(id.as_ref()))
            .collect()
    }

    fn resolve_condition(&self, id: &str) -> Result<Arc<ResolvedCondition>> {
        if let Some(resolved) = self.resolved.borrow().get(id) {
            return Ok(resolved.clone());
        }
        let resolved = Arc::new(match self.db.find_condition(id)? {
            Some(stored) => resolve_stored(self.db, &stored)?,
            None => ResolvedCondition::new(id, None, None),
        });
        self.resolved
            .borrow_mut()
            .insert(id.into(), resolved.clone());
        Ok(resolved)
    }
}

/// Resolves `stored`. Its lock is stale if its harness has been redefined since provisioning.
pub fn resolve_stored(db: &Db, stored: &ConditionRecord) -> Result<ResolvedCondition> {
    let id = &stored.id;
    let mut resolved =
        ResolvedCondition::new(id, Some(&stored.declaration), stored.lock.as_deref());
    if let Some(condition) = &resolved.condition
        && let Some(locked_hash) = &stored.locked_harness_hash
        && let Some(harness) = definition::find_harness(db, &condition.harness.name)?
        && hash_harness_definition(&harness) != *locked_hash
    {
        let name = &condition.harness.name;
        let message =
            format!("harness {name} has been redefined since condition {id} was provisioned");
        resolved
            .findings
            .warnings
            .push(Diagnostic::new("LOCK_STALE", message));
        resolved.status = Readiness::Unready;
    }
    Ok(resolved)
}

/// The stored condition `id`. Refuses an invalid or unknown id.
pub fn require_condition(db: &Db, id: &str) -> Result<ConditionRecord> {
    require_condition_id("the condition", id)?;
    db.find_condition(id)?.ok_or_else(|| {
        let message = format!(
            "the library has no condition {id}; eval_conditions, or `dsh-eval conditions list`, \
             lists them"
        );
        Error::not_found(Reason::ConditionNotFound, message)
    })
}
