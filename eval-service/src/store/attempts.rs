//! The records of attempts.

use dsh_eval_core::{
    dataset::manifest::Stage,
    error::Result,
    model::{
        attempt::Attempt,
        cell::{Cell, Outcome},
        key::RunKey,
    },
    report::scored_cell::ScoredCell,
};
use rusqlite::Row;

use super::{
    blob_references::BlobOwner,
    columns::{EnumName, Json, read_json},
    db::Db,
    format::{BlobReferences, StoredAttempt, StoredAttemptExcerpt},
};

impl Db {
    /// Returns the current attempt of `cell`. An attempt has no record until its first change.
    pub fn find_current_attempt(&self, cell: &Cell) -> Result<Option<Attempt>> {
        let sql = "SELECT record FROM attempts WHERE run = ? AND idx = ? AND attempt = ?";
        self.query_optional(sql, (cell.run.0, cell.index, cell.attempt), read_attempt)
    }

    /// Lists the recorded attempts of `cell`, oldest first.
    pub fn list_attempts(&self, cell: &Cell) -> Result<Vec<Attempt>> {
        let sql = "SELECT record FROM attempts WHERE run = ? AND idx = ? ORDER BY attempt";
        self.query_rows(sql, (cell.run.0, cell.index), read_attempt)
    }

    /// Lists the scored cells of `task` by index, each with what a report reads of its attempt.
    pub fn list_scored_cells(
        &self,
        run: RunKey,
        task: &str,
        stages: &[Stage],
    ) -> Result<Vec<ScoredCell>> {
        let range = self
            .find_cell_index_range(run, task, None)?
            .unwrap_or_default();
        let sql = "SELECT record, condition, score, outcome
                   FROM cells JOIN attempts USING (run, idx, attempt)
                   WHERE run = ? AND idx >= ? AND idx < ? AND score IS NOT NULL ORDER BY idx";
        self.query_rows(sql, (run.0, range.start, range.end), |row| {
            let EnumName(outcome) = row.get(3)?;
            // Only a halted cell needs its history, so only then is the full record parsed.
            let mut unreached_stages = Vec::new();
            if outcome == Outcome::Halted {
                let stage_ids = read_attempt(row)?.list_unreached_stages(stages);
                unreached_stages.extend(stage_ids.into_iter().map(str::to_owned));
            }

            Ok(ScoredCell {
                attempt: read_json::<StoredAttemptExcerpt>(row, 0)?.into(),
                condition: row.get(1)?,
                score: row.get(2)?,
                outcome,
                unreached_stages,
            })
        })
    }

    /// Inserts or replaces the record of an attempt of `cell`.
    pub fn put_attempt(&self, cell: &Cell, attempt: &Attempt) -> Result<()> {
        self.put_attempt_by_index(cell.run, cell.index, attempt)
    }

    /// Inserts or replaces the record of an attempt of the cell at `cell_index`.
    pub fn put_attempt_by_index(
        &self,
        run: RunKey,
        cell_index: u32,
        attempt: &Attempt,
    ) -> Result<()> {
        let stored = StoredAttempt::from(attempt);
        let sql = "INSERT INTO attempts VALUES (?, ?, ?, ?)
                   ON CONFLICT DO UPDATE SET record = excluded.record";
        self.execute_sql(sql, (run.0, cell_index, attempt.number, Json(&stored)))?;

        let owner = BlobOwner::from_attempt(run, cell_index, attempt.number);
        self.replace_blob_references(&owner, stored.list_blob_hashes())
    }

    /// Calls `visit` with the cell index and the record of each attempt of `run`, one at a time.
    /// `visit` may write. A damaged record is logged and skipped.
    pub fn visit_attempts(
        &self,
        run: RunKey,
        mut visit: impl FnMut(u32, Attempt) -> Result<()>,
    ) -> Result<()> {
        let row_ids: Vec<i64> =
            self.query_column("SELECT rowid FROM attempts WHERE run = ?", [run.0])?;
        for row_id in row_ids {
            let sql = "SELECT record, idx FROM attempts WHERE rowid = ?";
            let (cell_index, parsed) =
                self.query_row(sql, [row_id], |row| Ok((row.get(1)?, read_attempt(row))))?;
            match parsed {
                Ok(attempt) => visit(cell_index, attempt)?,
                Err(error) => {
                    tracing::warn!(?run, cell_index, %error, "skipped a damaged attempt record");
                }
            }
        }
        Ok(())
    }
}

fn read_attempt(row: &Row) -> rusqlite::Result<Attempt> {
    read_json::<StoredAttempt>(row, 0).map(Attempt::from)
}
