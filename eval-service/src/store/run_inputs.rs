//! The inputs that approval freezes into a run: its spec and its task snapshots.

use std::collections::HashMap;

use dsh_eval_core::{
    dataset::rubric::Criterion,
    error::Result,
    model::{
        key::RunKey,
        snapshot::{RunSpec, TaskSnapshot},
    },
};

use super::{
    blob_references::BlobOwner,
    columns::Json,
    db::Db,
    format::{BlobReferences, StoredCriterion, StoredRunSpec, StoredTaskSnapshot, convert_each},
};

impl Db {
    pub fn get_run_spec(&self, run: RunKey) -> Result<RunSpec> {
        let sql = "SELECT spec FROM run_specs WHERE run = ?";
        let Json::<StoredRunSpec>(stored) = self.query_value(sql, [run.0])?;
        Ok(stored.into())
    }

    /// Adds `task` to a run that is not published yet.
    pub fn insert_task_snapshot(
        &self,
        run: RunKey,
        task: &str,
        snapshot: &TaskSnapshot,
    ) -> Result<()> {
        let stored = StoredTaskSnapshot::from(snapshot);
        let sql = "INSERT INTO run_items VALUES (?, ?, ?, ?)";
        self.execute_sql(sql, (run.0, task, &snapshot.cluster, Json(&stored)))?;
        self.add_blob_references(&BlobOwner::from_run_inputs(run), stored.list_blob_hashes())
    }

    pub fn get_task_snapshot(&self, run: RunKey, task: &str) -> Result<TaskSnapshot> {
        let sql = "SELECT kit FROM run_items WHERE run = ? AND task = ?";
        let Json::<StoredTaskSnapshot>(stored) = self.query_value(sql, (run.0, task))?;
        Ok(stored.into())
    }

    /// Lists the ids of the tasks of `run`, sorted.
    pub fn list_tasks(&self, run: RunKey) -> Result<Vec<String>> {
        let sql = "SELECT task FROM run_items WHERE run = ? ORDER BY task";
        self.query_column(sql, [run.0])
    }

    /// Lists the criteria of `task` without deserializing its file lists.
    pub fn list_criteria(&self, run: RunKey, task: &str) -> Result<Vec<Criterion>> {
        let sql = "SELECT kit -> 'criteria' FROM run_items WHERE run = ? AND task = ?";
        let Json::<Option<Vec<StoredCriterion>>>(stored) = self.query_value(sql, (run.0, task))?;
        Ok(convert_each(stored.unwrap_or_default()))
    }

    /// Returns the cluster of each task that has one, by task id.
    pub fn get_task_clusters(&self, run: RunKey) -> Result<HashMap<String, String>> {
        let sql = "SELECT task, cluster FROM run_items WHERE run = ? AND cluster IS NOT NULL";
        let entries = self.query_rows(sql, [run.0], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(HashMap::from_iter(entries))
    }

    pub(super) fn insert_run_spec(&self, run: RunKey, spec: &RunSpec) -> Result<()> {
        let stored = StoredRunSpec::from(spec);
        let sql = "INSERT INTO run_specs VALUES (?, ?)";
        self.execute_sql(sql, (run.0, Json(&stored)))?;
        self.add_blob_references(&BlobOwner::from_run_inputs(run), stored.list_blob_hashes())
    }
}
