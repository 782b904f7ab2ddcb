//! The rows of runs, and their closures.

use dsh_eval_core::{
    clock::Millis,
    error::Result,
    model::{
        job::Job,
        key::{ExperimentKey, RunKey},
        run::{Closure, Run, RunMeta},
        snapshot::RunSpec,
    },
};
use rusqlite::Row;

use super::{
    columns::{EnumName, Json, read_job, read_json},
    db::{Db, to_sql_limit},
    format::{StoredClosure, StoredRunMeta},
};

/// The columns that [`read_run`] reads.
pub const SELECT_RUNS: &str = "SELECT key, number, id, experiment, meta, job, job_detail, \
                               closure, tokens, max_tokens, archived FROM runs";
/// The tables in which an unpublished run can have rows, by their column `run`.
const RUN_TABLES: [&str; 7] = [
    "cells",
    "attempts",
    "annotations",
    "run_notes",
    "tallies",
    "run_items",
    "run_specs",
];

/// The identifiers of a run, which are readable even if its metadata is damaged.
pub struct RunIdentity {
    pub key: RunKey,
    pub id: String,
}

impl Db {
    /// Returns the published run with `id`.
    pub fn find_run(&self, id: &str) -> Result<Option<Run>> {
        let sql = format!("{SELECT_RUNS} WHERE id = ? AND number IS NOT NULL");
        self.query_optional(&sql, [id], read_run)
    }

    /// Lists the runs of `experiment`, newest first.
    pub fn list_experiment_runs(
        &self,
        experiment: ExperimentKey,
        limit: usize,
    ) -> Result<Vec<Run>> {
        let sql = format!(
            "{SELECT_RUNS} WHERE experiment = ? AND number IS NOT NULL
             ORDER BY number DESC LIMIT ?"
        );
        self.query_rows(&sql, (experiment.0, to_sql_limit(limit)), read_run)
    }

    /// Lists the ids of the runs of `experiment`, newest first.
    pub fn list_experiment_run_ids(
        &self,
        experiment: ExperimentKey,
        limit: usize,
    ) -> Result<Vec<String>> {
        let sql = "SELECT id FROM runs WHERE experiment = ? AND number IS NOT NULL
                   ORDER BY number DESC LIMIT ?";
        self.query_column(sql, (experiment.0, to_sql_limit(limit)))
    }

    /// Lists the runs whose job is running or stopping.
    pub fn list_live_runs(&self) -> Result<Vec<Run>> {
        let sql =
            format!("{SELECT_RUNS} WHERE job IN ('running', 'stopping') AND number IS NOT NULL");
        self.query_rows(&sql, [], read_run)
    }

    /// Lists the runs that were closed at or before `cutoff`. A damaged closure never matches.
    pub fn list_runs_closed_before(&self, cutoff: Millis) -> Result<Vec<RunIdentity>> {
        let sql = "SELECT key, id FROM runs WHERE number IS NOT NULL
                   AND CASE WHEN json_valid(closure) THEN closure ->> 'at' <= ? END";
        self.query_rows(sql, [cutoff], |row| {
            Ok(RunIdentity {
                key: RunKey(row.get(0)?),
                id: row.get(1)?,
            })
        })
    }

    /// Inserts a run and returns its key. No reader sees the run until [`Self::publish_run`].
    pub fn begin_run(
        &self,
        id: &str,
        experiment: ExperimentKey,
        meta: &RunMeta,
        spec: &RunSpec,
    ) -> Result<RunKey> {
        let stored_meta = StoredRunMeta::from(meta);
        self.execute_sql(
            "INSERT INTO runs (id, experiment, meta, started_at) VALUES (?, ?, ?, ?)",
            (id, experiment.0, Json(stored_meta), meta.started_at),
        )?;

        let run = RunKey(self.connection.last_insert_rowid());
        self.insert_run_spec(run, spec)?;
        Ok(run)
    }

    /// Gives a run the next number, which makes it visible.
    pub fn publish_run(
        &self,
        run: RunKey,
        experiment: ExperimentKey,
        job: Option<&Job>,
    ) -> Result<()> {
        let sql = "UPDATE runs SET number = (SELECT coalesce(max(number), 0) + 1 FROM runs)
                   WHERE key = ?";
        self.execute_sql(sql, [run.0])?;

        let sql = "UPDATE experiments SET runs = runs + 1, job = NULL, job_detail = NULL
                   WHERE key = ?";
        self.execute_sql(sql, [experiment.0])?;

        let pin = self.get_experiment(experiment)?.record.pin;
        let sql = "INSERT INTO run_players
                   SELECT ?, ?, condition, run FROM tallies WHERE run = ? AND task = ''";
        self.execute_sql(sql, (pin.registry, pin.set, run.0))?;

        if let Some(job) = job {
            self.set_job(run, job)?;
        }
        Ok(())
    }

    pub fn list_unpublished_runs(&self) -> Result<Vec<RunKey>> {
        let sql = "SELECT key FROM runs WHERE number IS NULL";
        self.query_rows(sql, [], |row| row.get(0).map(RunKey))
    }

    /// Deletes all rows of `run`. Does nothing if the run is published.
    pub fn discard_unpublished_run(&self, run: RunKey) -> Result<()> {
        if !self.list_unpublished_runs()?.contains(&run) {
            return Ok(());
        }

        for table in RUN_TABLES {
            self.execute_sql(&format!("DELETE FROM {table} WHERE run = ?"), [run.0])?;
        }
        self.delete_run_blob_references(run)?;
        self.execute_sql("DELETE FROM runs WHERE key = ?", [run.0])?;
        Ok(())
    }

    pub fn set_job(&self, run: RunKey, job: &Job) -> Result<()> {
        let sql = "UPDATE runs SET job = ?, job_detail = ? WHERE key = ?";
        self.execute_sql(sql, (EnumName(job.state), &job.detail, run.0))?;
        Ok(())
    }

    /// Removes the job, which leaves the run to an external orchestrator.
    pub fn clear_job(&self, run: RunKey) -> Result<()> {
        let sql = "UPDATE runs SET job = NULL, job_detail = NULL WHERE key = ?";
        self.execute_sql(sql, [run.0])?;
        Ok(())
    }

    pub fn set_max_tokens(&self, run: RunKey, max_tokens: u64) -> Result<()> {
        let max_tokens = i64::try_from(max_tokens).unwrap_or(i64::MAX);
        let sql = "UPDATE runs SET max_tokens = ? WHERE key = ?";
        self.execute_sql(sql, (max_tokens, run.0))?;
        Ok(())
    }

    /// Adds to the tokens that the run has used.
    pub fn add_tokens(&self, run: RunKey, tokens: u64) -> Result<()> {
        // The count comes from a harness, so it is capped to keep the sum from overflowing.
        let tokens = u32::try_from(tokens).unwrap_or(u32::MAX);
        let sql = "UPDATE runs SET tokens = tokens + ? WHERE key = ?";
        self.execute_sql(sql, (tokens, run.0))?;
        Ok(())
    }

    pub fn set_run_archived(&self, run: RunKey, archived: bool) -> Result<()> {
        let sql = "UPDATE runs SET archived = ? WHERE key = ?";
        self.execute_sql(sql, (archived, run.0))?;
        Ok(())
    }

    /// Lists the closures of `run`, oldest first.
    pub fn list_closures(&self, run: RunKey) -> Result<Vec<Closure>> {
        let sql = "SELECT payload FROM run_notes WHERE run = ? AND ns = 'eval-closure'
                   ORDER BY rowid";
        self.query_rows(sql, [run.0], |row| {
            read_json::<StoredClosure>(row, 0).map(Closure::from)
        })
    }

    /// Makes `closure` the current closure of `run`, and appends it to the run's history.
    pub fn close_run(&self, run: RunKey, closure: &Closure) -> Result<()> {
        let stored = Json(StoredClosure::from(closure));
        let sql = "UPDATE runs SET closure = ? WHERE key = ?";
        self.execute_sql(sql, (&stored, run.0))?;

        let sql = "INSERT INTO run_notes VALUES (?, 'eval-closure', ?, ?, ?)";
        self.execute_sql(sql, (run.0, &stored, closure.at, &closure.by))?;
        Ok(())
    }
}

pub fn read_run(row: &Row) -> rusqlite::Result<Run> {
    let closure: Option<Json<StoredClosure>> = row.get(7)?;
    let max_tokens: Option<i64> = row.get(9)?;
    Ok(Run {
        key: RunKey(row.get(0)?),
        number: row.get(1)?,
        id: row.get(2)?,
        experiment: ExperimentKey(row.get(3)?),
        meta: read_json::<StoredRunMeta>(row, 4)?.into(),
        job: read_job(row, 5)?,
        closure: closure.map(|Json(stored)| stored.into()),
        tokens: row.get::<_, i64>(8)? as u64,
        max_tokens: max_tokens.map(|count| count as u64),
        archived: row.get(10)?,
    })
}
