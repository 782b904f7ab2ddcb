//! The entry point to results, which are computed once per version of a run.

use std::sync::Arc;

use dsh_eval_core::{
    error::Result,
    model::{counts::CellCounts, key::RunKey, run::Run},
};
use dsh_eval_proto::{json::count_json_bytes, v1 as proto};
use quick_cache::sync::Cache;

use super::{
    compute::{self, RunResults},
    gate,
    tasks::TaskMeans,
};
use crate::{
    projection::{experiment_rows::to_run_row, progress::RunProgress},
    store::Db,
};

const MAX_CACHED_RUNS: usize = 1024;

// The limits of the brief results, which must fit in a tool's response.
const MAX_BRIEF_PAIRS: usize = 6;
const MAX_BRIEF_CONDITIONS: usize = 16;
const MAX_BRIEF_BYTES: usize = 10_000;
/// The numbers of rows per table to try, until the results fit.
const BRIEF_ROW_LIMITS: [usize; 3] = [12, 3, 0];

/// The results of recently read runs.
pub struct ResultsCache {
    entries: Cache<RunKey, Arc<CacheEntry>>,
}

struct CacheEntry {
    version: RunVersion,
    full: RunResults,
    brief: proto::Results,
}

/// Changes whenever a run's results may have changed.
#[derive(PartialEq)]
struct RunVersion {
    counts_revision: i64,
    is_cancelled: bool,
    is_void: bool,
}

impl Default for ResultsCache {
    fn default() -> Self {
        Self {
            entries: Cache::new(MAX_CACHED_RUNS),
        }
    }
}

impl ResultsCache {
    /// Returns the full results of `run`, with the decision of `gate_rule` if there is one.
    pub fn get_report(
        &self,
        db: &Db,
        run: &Run,
        gate_rule: Option<&proto::GateRule>,
    ) -> Result<proto::GetReportResponse> {
        let progress = RunProgress::load(db, run)?;
        let mut results = self
            .get_entry(db, run, &progress.counts)?
            .full
            .message
            .clone();
        if let Some(rule) = gate_rule {
            results.gate = Some(gate::evaluate_gate(db, run, &results, rule)?);
        }

        let experiment = db.get_experiment(run.experiment)?;
        Ok(proto::GetReportResponse {
            results: Some(results),
            run: Some(to_run_row(&experiment, run, &progress)),
        })
    }

    /// Returns the results of `run` with only the first rows of each table.
    pub fn get_brief_results(
        &self,
        db: &Db,
        run: &Run,
        counts: &CellCounts,
    ) -> Result<proto::Results> {
        Ok(self.get_entry(db, run, counts)?.brief.clone())
    }

    /// Returns the tasks on which the conditions' means differ most, largest difference first.
    pub fn list_divergent_tasks(&self, db: &Db, run: &Run) -> Result<Vec<TaskMeans>> {
        let counts = db.get_run_counts(run.key)?;
        Ok(self
            .get_entry(db, run, &counts)?
            .full
            .divergent_tasks
            .clone())
    }

    fn get_entry(&self, db: &Db, run: &Run, counts: &CellCounts) -> Result<Arc<CacheEntry>> {
        let version = RunVersion {
            counts_revision: counts.revision,
            is_cancelled: run.is_cancelled(),
            is_void: run.is_void(),
        };
        if let Some(entry) = self.entries.get(&run.key)
            && entry.version == version
        {
            return Ok(entry);
        }

        let full = compute::compute_results(db, run)?;
        let entry = Arc::new(CacheEntry {
            version,
            brief: truncate_results(full.message.clone()),
            full,
        });
        self.entries.insert(run.key, entry.clone());
        Ok(entry)
    }
}

fn truncate_results(mut results: proto::Results) -> proto::Results {
    let pair_limit = if results.conditions.len() > MAX_BRIEF_CONDITIONS {
        1
    } else {
        MAX_BRIEF_PAIRS
    };
    results.pairs.truncate(pair_limit);
    results.conditions.truncate(MAX_BRIEF_CONDITIONS);

    for row_limit in BRIEF_ROW_LIMITS {
        results.differences.truncate(row_limit);
        results.criteria.truncate(row_limit);
        results.defects.truncate(row_limit);
        results.agreement.truncate(row_limit);
        results.spend.truncate(row_limit);
        results.spend_pairs.truncate(row_limit);
        if count_json_bytes(&results) <= MAX_BRIEF_BYTES {
            break;
        }
    }
    results
}
