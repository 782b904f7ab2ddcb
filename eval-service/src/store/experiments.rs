//! Experiments, their plans and their analyses.

use dsh_eval_core::{
    clock::{self, Millis},
    contract::ids::generate_experiment_id,
    error::{Error, Result},
    model::{
        experiment::{Experiment, ExperimentRecord},
        job::Job,
        key::ExperimentKey,
    },
    reason::Reason,
};
use rusqlite::{Row, params};

use super::{
    columns::{EnumName, Json, read_job, read_json},
    db::Db,
    format::StoredExperiment,
};

/// The columns that [`read_experiment`] reads.
pub(super) const SELECT_EXPERIMENTS: &str =
    "SELECT key, id, created_at, record, runs, job, job_detail, archived FROM experiments";
/// How many random ids are tried for a new experiment.
const MAX_ID_ATTEMPTS: usize = 8;

/// A draft request's `request_id`, and a hash of its other arguments.
pub struct IdempotencyKey {
    pub id: String,
    pub hash: String,
}

/// A draft request that has created an experiment.
pub struct CompletedDraftRequest {
    pub experiment_id: String,
    /// The [`IdempotencyKey::hash`] of the request.
    pub hash: String,
}

/// A commit to which experiments with one condition are pinned.
pub struct PinnedCommit {
    pub commit: String,
    /// The key of the newest of these experiments, which orders them.
    pub newest_key: i64,
    pub newest_id: String,
    pub experiment_count: u32,
}

impl Db {
    pub fn find_experiment(&self, id: &str) -> Result<Option<Experiment>> {
        let sql = format!("{SELECT_EXPERIMENTS} WHERE id = ?");
        self.query_optional(&sql, [id], read_experiment)
    }

    pub fn get_experiment(&self, key: ExperimentKey) -> Result<Experiment> {
        let sql = format!("{SELECT_EXPERIMENTS} WHERE key = ?");
        self.query_row(&sql, [key.0], read_experiment)
    }

    /// Lists every experiment, oldest first.
    pub fn list_all_experiments(&self) -> Result<Vec<Experiment>> {
        let sql = format!("{SELECT_EXPERIMENTS} ORDER BY key");
        self.query_rows(&sql, [], read_experiment)
    }

    pub fn find_draft_request(&self, request_id: &str) -> Result<Option<CompletedDraftRequest>> {
        let sql = "SELECT id, request_hash FROM experiments WHERE request_id = ?";
        self.query_optional(sql, [request_id], |row| {
            Ok(CompletedDraftRequest {
                experiment_id: row.get(0)?,
                hash: row.get(1)?,
            })
        })
    }

    /// Inserts an experiment under a new id, and returns the id.
    pub fn create_experiment(
        &self,
        record: &ExperimentRecord,
        plan_file: &[u8],
        request: Option<&IdempotencyKey>,
    ) -> Result<String> {
        let now = clock::get_current_time();
        for _ in 0..MAX_ID_ATTEMPTS {
            let id = generate_experiment_id(&record.name, now);
            if self.find_experiment(&id)?.is_none() {
                self.insert_experiment(&id, now, record, plan_file, request)?;
                return Ok(id);
            }
        }
        Err(Error::already_exists(
            Reason::ExperimentIdTaken,
            "too many experiments were given this name today: choose another",
        ))
    }

    /// Inserts an experiment under `id`, which must be unused.
    pub fn insert_experiment(
        &self,
        id: &str,
        created_at: Millis,
        record: &ExperimentRecord,
        plan_file: &[u8],
        request: Option<&IdempotencyKey>,
    ) -> Result<()> {
        let question = record.question.as_deref().unwrap_or_default();
        let search_text = [id, &record.name, question].join("\n").to_lowercase();
        let sql =
            "INSERT INTO experiments (id, created_at, record, request_id, request_hash, words)
                   VALUES (?, ?, ?, ?, ?, ?)";
        self.execute_sql(
            sql,
            params![
                id,
                created_at,
                Json(StoredExperiment::from(record)),
                request.map(|request| &request.id),
                request.map(|request| &request.hash),
                search_text
            ],
        )?;

        let key = self.connection.last_insert_rowid();
        self.execute_sql("INSERT INTO plans VALUES (?, ?)", (key, plan_file))?;

        let pin = &record.pin;
        for condition in record.subjects.iter().chain(&record.judges) {
            let sql = "INSERT OR IGNORE INTO pins VALUES (?, ?, ?, ?, ?)";
            self.execute_sql(sql, (&pin.registry, &pin.set, condition, &pin.commit, key))?;
        }
        Ok(())
    }

    pub fn set_draft_archived(&self, experiment: ExperimentKey, archived: bool) -> Result<()> {
        let sql = "UPDATE experiments SET archived = ? WHERE key = ?";
        self.execute_sql(sql, (archived, experiment.0))?;
        Ok(())
    }

    /// Replaces the plan of `experiment`, and the record that summarizes it.
    pub fn replace_plan(
        &self,
        experiment: ExperimentKey,
        record: &ExperimentRecord,
        plan_file: &[u8],
    ) -> Result<()> {
        let sql = "UPDATE experiments SET record = ? WHERE key = ?";
        self.execute_sql(sql, (Json(StoredExperiment::from(record)), experiment.0))?;

        let sql = "UPDATE plans SET file = ? WHERE experiment = ?";
        self.execute_sql(sql, (plan_file, experiment.0))?;
        Ok(())
    }

    /// Returns the original bytes of the plan.
    pub fn get_plan_file(&self, experiment: ExperimentKey) -> Result<Vec<u8>> {
        let sql = "SELECT file FROM plans WHERE experiment = ?";
        self.query_value(sql, [experiment.0])
    }

    /// Records the state of the latest start, which has not become a run.
    pub fn set_start_job(&self, experiment: ExperimentKey, job: Option<&Job>) -> Result<()> {
        let state = job.map(|job| EnumName(job.state));
        let detail = job.and_then(|job| job.detail.as_deref());
        let sql = "UPDATE experiments SET job = ?, job_detail = ? WHERE key = ?";
        self.execute_sql(sql, (state, detail, experiment.0))?;
        Ok(())
    }

    /// Clears the starts that the previous process left running. None was acknowledged.
    pub fn clear_interrupted_starts(&self) -> Result<()> {
        let sql = "UPDATE experiments SET job = NULL WHERE job = 'running'";
        self.execute_sql(sql, [])?;
        Ok(())
    }

    /// Lists the commits of `set` to which experiments with `condition` are pinned.
    pub fn list_pinned_commits(
        &self,
        registry: &str,
        set: &str,
        condition: &str,
    ) -> Result<Vec<PinnedCommit>> {
        let sql = "SELECT commit_id, newest, (SELECT id FROM experiments WHERE key = newest), total
                   FROM (SELECT commit_id, max(experiment) AS newest, count(*) AS total FROM pins
                         WHERE registry = ? AND set_name = ? AND condition = ?
                         GROUP BY commit_id)";
        self.query_rows(sql, (registry, set, condition), |row| {
            Ok(PinnedCommit {
                commit: row.get(0)?,
                newest_key: row.get(1)?,
                newest_id: row.get(2)?,
                experiment_count: row.get(3)?,
            })
        })
    }

    /// Lists the names of the analyses of `experiment`, most recently written first.
    pub fn list_analysis_names(&self, experiment: ExperimentKey) -> Result<Vec<String>> {
        let sql = "SELECT name FROM analyses WHERE experiment = ? ORDER BY key DESC";
        self.query_column(sql, [experiment.0])
    }

    pub fn find_analysis(&self, experiment: ExperimentKey, name: &str) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT content FROM analyses WHERE experiment = ? AND name = ?";
        self.query_optional(sql, (experiment.0, name), |row| row.get(0))
    }

    /// Inserts or replaces an analysis.
    pub fn put_analysis(
        &self,
        experiment: ExperimentKey,
        name: &str,
        content: &[u8],
        now: Millis,
    ) -> Result<()> {
        let sql = "REPLACE INTO analyses (experiment, name, modified_at, content)
                   VALUES (?, ?, ?, ?)";
        self.execute_sql(sql, (experiment.0, name, now, content))?;
        Ok(())
    }
}

pub(super) fn read_experiment(row: &Row) -> rusqlite::Result<Experiment> {
    Ok(Experiment {
        key: ExperimentKey(row.get(0)?),
        id: row.get(1)?,
        created_at: row.get(2)?,
        record: read_json::<StoredExperiment>(row, 3)?.into(),
        run_count: row.get(4)?,
        start: read_job(row, 5)?,
        archived: row.get(7)?,
    })
}
