//! Substring search over the task ids of a run.

use std::sync::Arc;

use dsh_eval_core::{error::Result, model::key::RunKey};
use gix::bstr::Finder;
use quick_cache::sync::Cache;

use crate::store::{Db, counts::TaskFilter};

const MAX_CACHED_RUNS: usize = 16;
/// How many matching ids one query checks against the filter.
const BATCH_SIZE: usize = 64;

/// The search indexes of recently searched runs. A run's task ids never change.
pub struct TaskSearch {
    indexes: Cache<RunKey, Arc<Index>>,
}

/// A run's sorted task ids. One search of their concatenation is much faster than one per row.
struct Index {
    ids: Vec<String>,
    /// The ids in lower case, one per line.
    text: String,
    /// The offset of each id in `text`.
    line_offsets: Vec<usize>,
}

impl Default for TaskSearch {
    fn default() -> Self {
        Self {
            indexes: Cache::new(MAX_CACHED_RUNS),
        }
    }
}

impl TaskSearch {
    /// Returns the first `limit` task ids after `after_id` that contain `substring`, ignoring
    /// ASCII case, and pass `filter`.
    pub(super) fn find_tasks(
        &self,
        db: &Db,
        run: RunKey,
        substring: &str,
        after_id: &str,
        filter: TaskFilter,
        limit: usize,
    ) -> Result<Vec<String>> {
        if substring.is_empty() {
            return db.list_tasks_after(run, after_id, filter, limit);
        }

        let index = self.get_index(db, run)?;
        let substring = substring.to_ascii_lowercase();
        let mut matches = index.find_matches(&substring, after_id);

        let mut task_ids = Vec::new();
        while task_ids.len() < limit {
            let batch: Vec<&str> = matches.by_ref().take(BATCH_SIZE).collect();
            if batch.is_empty() {
                break;
            }
            task_ids.extend(db.filter_tasks(run, &batch, filter)?);
        }
        task_ids.truncate(limit);
        Ok(task_ids)
    }

    fn get_index(&self, db: &Db, run: RunKey) -> Result<Arc<Index>> {
        self.indexes
            .get_or_insert_with(&run, || Ok(Arc::new(Index::new(db.list_tasks(run)?))))
    }
}

impl Index {
    fn new(ids: Vec<String>) -> Self {
        let mut line_offsets = Vec::with_capacity(ids.len());
        let mut offset = 0;
        for id in &ids {
            line_offsets.push(offset);
            offset += id.len() + 1;
        }

        Self {
            text: ids.join("\n").to_ascii_lowercase(),
            line_offsets,
            ids,
        }
    }

    fn find_matches(&self, substring: &str, after_id: &str) -> impl Iterator<Item = &str> {
        let finder = Finder::new(substring);
        // A line break would match across two ids.
        let mut next_line = if substring.contains('\n') {
            self.ids.len()
        } else {
            self.ids.partition_point(|id| id.as_str() <= after_id)
        };

        std::iter::from_fn(move || {
            let start = *self.line_offsets.get(next_line)?;
            let match_offset = start + finder.find(&self.text[start..])?;
            next_line = self
                .line_offsets
                .partition_point(|offset| *offset <= match_offset);
            Some(self.ids[next_line - 1].as_str())
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::btree_set, prelude::*, test_runner::RngSeed};

    use super::Index;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn index_search_matches_linear_scan(
            ids in btree_set("[abA]{1,4}", 0..12),
            substring in "[ab\n]{1,3}",
            after_id in "[abA]{0,2}",
        ) {
            let index = Index::new(ids.iter().cloned().collect());
            let actual: Vec<_> = index.find_matches(&substring, &after_id).collect();

            let expected: Vec<_> = ids
                .iter()
                .filter(|id| **id > after_id && id.to_lowercase().contains(&substring))
                .collect();
            prop_assert_eq!(actual, expected);
        }
    }
}
