//! The rows of cells.

use std::ops::Range;

use dsh_eval_core::{
    clock::Millis,
    error::Result,
    model::{
        cell::{Bucket, Cell, Outcome},
        cell_state::CellState,
        key::RunKey,
    },
};
use rusqlite::{Row, params};

use super::{
    columns::{EnumName, Json, read_json},
    db::{Db, to_sql_limit},
    format::StoredCellSummary,
};

const SELECT_CELLS: &str = "SELECT run, idx, id, task, condition, rep, position, attempt, state, \
                            entered_at, outcome, score, digest FROM cells";
const IN_INDEX_RANGE: &str = "run = ?1 AND idx >= ?2 AND idx < ?3";

/// Selects cells by whether they have a score.
#[derive(Clone, Copy, PartialEq)]
pub enum ScoreFilter {
    Any,
    Missing,
}

impl Db {
    /// Inserts a cell. The caller then counts it with `count_new_cell`.
    pub fn insert_cell(&self, cell: &Cell) -> Result<()> {
        self.execute_sql(
            "INSERT INTO cells VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                cell.run.0,
                cell.index,
                cell.id,
                cell.task,
                cell.condition,
                cell.rep,
                cell.position,
                cell.attempt,
                cell.state.to_string(),
                cell.entered_at,
                EnumName(cell.bucket()),
                cell.outcome.map(EnumName),
                cell.score,
                Json(StoredCellSummary::from(&cell.summary)),
            ],
        )?;
        Ok(())
    }

    /// Saves a cell that has changed from `before` to `after`, and updates the counts.
    pub fn update_cell(&self, before: &Cell, after: &Cell, now: Millis) -> Result<()> {
        let sql = "UPDATE cells
                   SET attempt = ?, state = ?, entered_at = ?, outcome = ?, score = ?, digest = ?
                   WHERE run = ? AND idx = ?";
        self.execute_sql(
            sql,
            params![
                after.attempt,
                after.state.to_string(),
                after.entered_at,
                after.outcome.map(EnumName),
                after.score,
                Json(StoredCellSummary::from(&after.summary)),
                after.run.0,
                after.index,
            ],
        )?;

        // Setting the column rewrites its index entry, even if the value is the same.
        if before.bucket() != after.bucket() {
            let sql = "UPDATE cells SET bucket = ? WHERE run = ? AND idx = ?";
            self.execute_sql(sql, (EnumName(after.bucket()), after.run.0, after.index))?;
        }
        self.update_counts(before, after, now)
    }

    /// Returns the cell at `index`, which must exist.
    pub fn get_cell(&self, run: RunKey, index: u32) -> Result<Cell> {
        let sql = format!("{SELECT_CELLS} WHERE run = ? AND idx = ?");
        self.query_row(&sql, (run.0, index), read_cell)
    }

    pub fn find_cell_by_id(&self, run: RunKey, id: &str) -> Result<Option<Cell>> {
        let sql = format!("{SELECT_CELLS} WHERE run = ? AND id = ?");
        self.query_optional(&sql, (run.0, id), read_cell)
    }

    pub fn find_cell_by_coordinates(
        &self,
        run: RunKey,
        task: &str,
        condition: &str,
        rep: u32,
    ) -> Result<Option<Cell>> {
        let Some(range) = self.find_cell_index_range(run, task, Some(condition))? else {
            return Ok(None);
        };
        let sql = format!("{SELECT_CELLS} WHERE {IN_INDEX_RANGE} AND rep = ?4");
        self.query_optional(&sql, (run.0, range.start, range.end, rep), read_cell)
    }

    /// Lists the first `limit` cells of the index range `range` that match `bucket` and
    /// `condition`. Every combination of filters uses a database index.
    pub fn list_cells(
        &self,
        run: RunKey,
        range: Range<u32>,
        bucket: Option<Bucket>,
        condition: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Cell>> {
        if let Some(bucket) = bucket {
            return self.list_cells_in_bucket(run, range, bucket, condition, limit);
        }

        let limit = to_sql_limit(limit);
        let Some(condition) = condition else {
            let sql = format!("{SELECT_CELLS} WHERE {IN_INDEX_RANGE} ORDER BY idx LIMIT ?4");
            return self.query_rows(&sql, (run.0, range.start, range.end, limit), read_cell);
        };
        let sql = format!(
            "{SELECT_CELLS} INDEXED BY cells_by_condition
             WHERE {IN_INDEX_RANGE} AND condition = ?5 ORDER BY idx LIMIT ?4"
        );
        let values = (run.0, range.start, range.end, limit, condition);
        self.query_rows(&sql, values, read_cell)
    }

    /// Lists the ids of all cells, in execution order.
    pub fn list_cell_ids_in_execution_order(&self, run: RunKey) -> Result<Vec<String>> {
        let sql = "SELECT id FROM cells WHERE run = ? ORDER BY position, idx";
        self.query_column(sql, [run.0])
    }

    /// Lists the indexes of the cells without an outcome, in execution order.
    pub fn list_open_cell_indexes(&self, run: RunKey) -> Result<Vec<u32>> {
        let sql = "SELECT idx FROM cells INDEXED BY cells_by_bucket
                   WHERE run = ? AND bucket IN ('ready', 'active') ORDER BY position";
        self.query_column(sql, [run.0])
    }

    /// Lists the indexes of the cells that have one of `outcomes` and match `score_filter`.
    pub fn list_cell_indexes_by_outcome(
        &self,
        run: RunKey,
        outcomes: &[Outcome],
        score_filter: ScoreFilter,
    ) -> Result<Vec<u32>> {
        let names: Vec<&str> = outcomes.iter().map(|outcome| (*outcome).into()).collect();
        let accepts_scored = score_filter == ScoreFilter::Any;
        let sql = "SELECT idx FROM cells WHERE run = ?
                   AND outcome IN (SELECT value FROM json_each(?)) AND (score IS NULL OR ?)";
        self.query_column(sql, (run.0, Json(names), accepts_scored))
    }

    pub fn list_cell_indexes_by_state(&self, run: RunKey, state: &CellState) -> Result<Vec<u32>> {
        let sql = "SELECT idx FROM cells WHERE run = ? AND state = ?";
        self.query_column(sql, (run.0, state.to_string()))
    }

    fn list_cells_in_bucket(
        &self,
        run: RunKey,
        range: Range<u32>,
        bucket: Bucket,
        condition: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Cell>> {
        // `cells_by_bucket` is ordered by condition, so without a condition filter the first
        // indexes of every condition are merged.
        let conditions = match condition {
            Some(condition) => vec![condition.to_owned()],
            None => {
                let all_counts = self.list_condition_counts(run)?;
                all_counts
                    .into_iter()
                    .map(|counts| counts.condition)
                    .collect()
            }
        };

        let sql = format!(
            "SELECT idx FROM cells INDEXED BY cells_by_bucket
             WHERE {IN_INDEX_RANGE} AND bucket = ?5 AND condition = ?6 ORDER BY idx LIMIT ?4"
        );
        let mut indexes = Vec::new();
        for condition in conditions {
            let values = params![
                run.0,
                range.start,
                range.end,
                to_sql_limit(limit),
                EnumName(bucket),
                condition
            ];
            indexes.extend(self.query_column::<u32>(&sql, values)?);
        }
        indexes.sort_unstable();
        indexes.truncate(limit);

        indexes
            .into_iter()
            .map(|index| self.get_cell(run, index))
            .collect()
    }
}

fn read_cell(row: &Row) -> rusqlite::Result<Cell> {
    let outcome: Option<EnumName<Outcome>> = row.get(10)?;
    Ok(Cell {
        run: RunKey(row.get(0)?),
        index: row.get(1)?,
        id: row.get(2)?,
        task: row.get(3)?,
        condition: row.get(4)?,
        rep: row.get(5)?,
        position: row.get(6)?,
        attempt: row.get(7)?,
        state: row.get::<_, String>(8)?.into(),
        entered_at: row.get(9)?,
        outcome: outcome.map(|EnumName(outcome)| outcome),
        score: row.get(11)?,
        summary: read_json::<StoredCellSummary>(row, 12)?.into(),
    })
}
