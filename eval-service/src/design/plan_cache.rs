//! Caches the checks that depend only on a plan and its set, since they examine every task.

use std::{
    hash::{Hash, Hasher},
    sync::{Arc, Weak},
};

use dsh_eval_core::{
    contract::{
        diagnostic::{Diagnostic, Findings},
        hash::hash_bytes,
        plan::{PlanDocument, parse_plan},
        valid_plan::ValidPlan,
    },
    dataset::set::Set,
    error::Result,
    validation::{
        blockers::{count_clusters, list_set_blockers},
        plan::check_against_set,
    },
};
use quick_cache::sync::Cache;

const CACHED_PLANS: usize = 8;

/// A plan, with the results of checking it alone and against its set.
pub struct CheckedPlan {
    pub plan: Arc<PlanDocument>,
    /// `None` if `plan_findings` has errors.
    pub valid_plan: Option<Arc<ValidPlan>>,
    /// The hash of the plan file's bytes.
    pub file_sha: String,
    pub plan_findings: Findings,
    pub set_findings: Findings,
    pub blockers: Vec<Diagnostic>,
    /// The number of statistically independent groups of tasks.
    pub cluster_count: usize,
}

impl CheckedPlan {
    /// Returns `plan_findings` followed by `set_findings`.
    pub fn collect_findings(&self) -> Findings {
        let mut findings = self.plan_findings.clone();
        findings.add_all(self.set_findings.clone());
        findings
    }
}

/// The most recently used [`CheckedPlan`]s.
pub struct PlanCache(Cache<PlanKey, Arc<CheckedPlan>>);

/// A plan file and one loaded version of a set.
struct PlanKey {
    file: Vec<u8>,
    /// Compared by address. The weak reference prevents reuse of the address.
    set: Weak<Set>,
}

impl PlanCache {
    /// Parses the plan `file` and checks it against `set`, unless the result is cached.
    pub fn check_file(&self, file: Vec<u8>, set: &Arc<Set>) -> Result<Arc<CheckedPlan>> {
        let key = PlanKey {
            file,
            set: Arc::downgrade(set),
        };
        if let Some(checked) = self.0.get(&key) {
            return Ok(checked);
        }
        let plan = parse_plan("plan.json", &key.file)?;
        Ok(self.check_document(plan, key.file, set))
    }

    /// Checks a new `plan` against `set`, and caches the result for the review that follows.
    /// `file` must be the serialized form of `plan`.
    pub fn check_document(
        &self,
        plan: PlanDocument,
        file: Vec<u8>,
        set: &Arc<Set>,
    ) -> Arc<CheckedPlan> {
        let plan_findings = plan.check_fields();
        let set_findings = check_against_set(&plan, set);
        let valid_plan = if plan_findings.errors.is_empty() {
            ValidPlan::from_plan(&plan).map(Arc::new)
        } else {
            None
        };
        let checked = Arc::new(CheckedPlan {
            valid_plan,
            file_sha: hash_bytes(&file),
            blockers: list_set_blockers(&plan, set, &set_findings),
            cluster_count: count_clusters(&plan, set),
            plan: Arc::new(plan),
            plan_findings,
            set_findings,
        });
        let key = PlanKey {
            file,
            set: Arc::downgrade(set),
        };
        self.0.insert(key, checked.clone());
        checked
    }
}

impl Default for PlanCache {
    fn default() -> Self {
        Self(Cache::new(CACHED_PLANS))
    }
}

impl PartialEq for PlanKey {
    fn eq(&self, other: &Self) -> bool {
        self.set.ptr_eq(&other.set) && self.file == other.file
    }
}

impl Eq for PlanKey {}

impl Hash for PlanKey {
    /// A file can have megabytes and the cache has few entries, so comparing beats hashing it all.
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.set.as_ptr().hash(state);
        self.file.len().hash(state);
    }
}
