//! Cell counts by task and condition. They are updated with each cell, so no read scans a run.

use std::ops::{Range, Sub};

use dsh_eval_core::{
    clock::Millis,
    error::Result,
    model::{
        cell::{Bucket, Cell, Outcome},
        counts::{CellCounts, SpendAmounts},
        key::RunKey,
    },
    score::is_success,
};
use rusqlite::{Row, ToSql, params};

use super::{
    columns::Json,
    db::{Db, to_sql_limit},
};

/// Scores are summed as integers in units of 1e-12. A million cells fit in 64 bits.
const UNITS_PER_SCORE: f64 = 1e12;
const MILLIS_PER_SECOND: f64 = 1e3;
const MICRO_DOLLARS_PER_DOLLAR: f64 = 1e6;
/// Caps the cost that one cell adds, so that the sum cannot overflow.
const MAX_CELL_DOLLARS: f64 = 1e6;
/// The `task` of the row that sums a condition over all tasks.
const ALL_TASKS: &str = "";
const SELECT_COUNTS: &str = "SELECT task, condition, ready, active, done, finished, scored, \
                             failed, score_units, revision, changed_at, passed, tokens, millis, \
                             micro_dollars FROM tallies";

/// Selects the tasks that have at least one matching cell.
#[derive(Clone, Copy, Default)]
pub struct TaskFilter<'a> {
    /// If set, only the cells of this condition are considered.
    pub condition: Option<&'a str>,
    pub cell_filter: CellFilter,
}

/// Selects cells by their progress or result.
#[derive(Clone, Copy, Default)]
pub enum CellFilter {
    #[default]
    Any,
    Active,
    Done,
    /// Scored below 1.
    Unsolved,
    /// Scored 0 because the subject failed.
    Failed,
    /// Done, but without a score.
    Missing,
}

impl Db {
    /// Counts a pending cell that has just been inserted.
    pub fn count_new_cell(&self, cell: &Cell) -> Result<()> {
        let sql = "INSERT INTO tallies (run, task, condition, first_idx, ready, changed_at)
                   VALUES (?1, ?2, ?3, ?4, 1, ?5), (?1, '', ?3, 0, 1, ?5)
                   ON CONFLICT DO UPDATE SET ready = ready + 1";
        self.execute_sql(
            sql,
            params![
                cell.run.0,
                cell.task,
                cell.condition,
                cell.index,
                cell.entered_at
            ],
        )?;
        Ok(())
    }

    /// Returns the counts of the entire run.
    pub fn get_run_counts(&self, run: RunKey) -> Result<CellCounts> {
        Ok(CellCounts::from_parts(&self.list_condition_counts(run)?))
    }

    /// Lists the counts of each condition, over all tasks.
    pub fn list_condition_counts(&self, run: RunKey) -> Result<Vec<CellCounts>> {
        self.list_task_counts(run, ALL_TASKS)
    }

    /// Lists the counts of each condition in `task`.
    pub fn list_task_counts(&self, run: RunKey, task: &str) -> Result<Vec<CellCounts>> {
        let sql = format!("{SELECT_COUNTS} WHERE run = ? AND task = ?");
        self.query_rows(&sql, (run.0, task), read_counts)
    }

    /// Lists the counts of each task and condition, ordered by task.
    pub fn list_all_task_counts(&self, run: RunKey) -> Result<Vec<CellCounts>> {
        let sql = format!("{SELECT_COUNTS} WHERE run = ? AND task > '' ORDER BY task");
        self.query_rows(&sql, [run.0], read_counts)
    }

    /// Returns the counts of `condition` in the newest of its last ten runs on `set` that has a
    /// score.
    pub fn find_latest_scored_counts(
        &self,
        registry: &str,
        set: &str,
        condition: &str,
    ) -> Result<Option<CellCounts>> {
        let sql = format!(
            "{SELECT_COUNTS} WHERE task = '' AND condition = ?3 AND scored > 0 AND run IN
                 (SELECT run FROM run_players WHERE registry = ?1 AND set_name = ?2
                  AND condition = ?3 ORDER BY run DESC LIMIT 10)
             ORDER BY run DESC"
        );
        self.query_optional(&sql, (registry, set, condition), read_counts)
    }

    /// Lists the ids of the tasks after `after` that match `filter`, sorted.
    pub fn list_tasks_after(
        &self,
        run: RunKey,
        after: &str,
        filter: TaskFilter,
        limit: usize,
    ) -> Result<Vec<String>> {
        self.query_tasks(run, "task > ?2", after, filter, limit)
    }

    /// Lists those of `tasks` that match `filter`, sorted.
    pub fn filter_tasks(
        &self,
        run: RunKey,
        tasks: &[&str],
        filter: TaskFilter,
    ) -> Result<Vec<String>> {
        let task_predicate = "task IN (SELECT value FROM json_each(?2))";
        self.query_tasks(run, task_predicate, Json(tasks), filter, tasks.len())
    }

    /// Returns the index range of the cells of `task`, or only of those of `condition`.
    pub fn find_cell_index_range(
        &self,
        run: RunKey,
        task: &str,
        condition: Option<&str>,
    ) -> Result<Option<Range<u32>>> {
        let sql = "SELECT min(first_idx), max(first_idx + ready + active + done) FROM tallies
                   WHERE run = ?1 AND task = ?2 AND task > '' AND (?3 IS NULL OR condition = ?3)";
        self.query_row(sql, (run.0, task, condition), |row| {
            let Some(start) = row.get(0)? else {
                return Ok(None);
            };
            Ok(Some(start..row.get(1)?))
        })
    }

    /// Applies the change of a cell from `before` to `after` to the counts.
    pub(super) fn update_counts(&self, before: &Cell, after: &Cell, now: Millis) -> Result<()> {
        let delta = Counters::from_cell(after) - Counters::from_cell(before);
        if delta == Counters::default() {
            let sql = "UPDATE tallies SET revision = revision + 1, changed_at = ?
                       WHERE run = ? AND task = '' AND condition = ?";
            self.execute_sql(sql, (now, after.run.0, &after.condition))?;
            return Ok(());
        }

        let sql = "UPDATE tallies
                   SET ready = ready + ?, active = active + ?, done = done + ?,
                       finished = finished + ?, scored = scored + ?, failed = failed + ?,
                       passed = passed + ?, score_units = score_units + ?, tokens = tokens + ?,
                       millis = millis + ?, micro_dollars = micro_dollars + ?,
                       revision = revision + 1, changed_at = ?
                   WHERE run = ? AND task = ? AND condition = ?";
        for task in [ALL_TASKS, &after.task] {
            self.execute_sql(
                sql,
                params![
                    delta.ready,
                    delta.active,
                    delta.done,
                    delta.finished,
                    delta.scored,
                    delta.failed,
                    delta.passed,
                    delta.score_units,
                    delta.tokens,
                    delta.millis,
                    delta.micro_dollars,
                    now,
                    after.run.0,
                    task,
                    after.condition
                ],
            )?;
        }
        Ok(())
    }

    /// `task_predicate` is SQL in which `?2` stands for `task_parameter`.
    fn query_tasks(
        &self,
        run: RunKey,
        task_predicate: &str,
        task_parameter: impl ToSql,
        filter: TaskFilter,
        limit: usize,
    ) -> Result<Vec<String>> {
        let cell_predicate = match filter.cell_filter {
            CellFilter::Any => "1",
            CellFilter::Active => "active > 0",
            CellFilter::Done => "done > 0",
            CellFilter::Unsolved => "scored > passed",
            CellFilter::Failed => "failed > 0",
            CellFilter::Missing => "done > scored",
        };
        // The limit becomes 0 if the run's totals show that no task matches, which avoids a scan.
        let sql = format!(
            "SELECT DISTINCT task FROM tallies
             WHERE run = ?1 AND {task_predicate} AND (?3 IS NULL OR condition = ?3)
                 AND {cell_predicate}
             ORDER BY task
             LIMIT ?4 * EXISTS
                 (SELECT 1 FROM tallies WHERE run = ?1 AND task = '' AND {cell_predicate})"
        );
        let values = (run.0, task_parameter, filter.condition, to_sql_limit(limit));
        self.query_column(&sql, values)
    }
}

/// The summed columns of a row of counts: what one cell adds to them, or a difference.
#[derive(Default, PartialEq)]
struct Counters {
    ready: i64,
    active: i64,
    done: i64,
    finished: i64,
    scored: i64,
    failed: i64,
    passed: i64,
    score_units: i64,
    tokens: i64,
    millis: i64,
    micro_dollars: i64,
}

impl Counters {
    fn from_cell(cell: &Cell) -> Self {
        let bucket = cell.bucket();
        let mut counters = Self {
            ready: (bucket == Bucket::Ready).into(),
            active: (bucket == Bucket::Active).into(),
            done: (bucket == Bucket::Done).into(),
            finished: cell.is_finished().into(),
            failed: cell.outcome.is_some_and(Outcome::is_subject_failure).into(),
            ..Self::default()
        };

        if let Some(score) = cell.score {
            let spend = cell.summary.spent;
            let dollars = spend.cost.unwrap_or(0.0).min(MAX_CELL_DOLLARS);
            counters.scored = 1;
            counters.passed = is_success(score).into();
            counters.score_units = (score * UNITS_PER_SCORE).round() as i64;
            counters.tokens = spend.tokens.unwrap_or(0.0) as i64;
            counters.millis = (spend.seconds.unwrap_or(0.0) * MILLIS_PER_SECOND) as i64;
            counters.micro_dollars = (dollars * MICRO_DOLLARS_PER_DOLLAR) as i64;
        }
        counters
    }
}

impl Sub for Counters {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            ready: self.ready - other.ready,
            active: self.active - other.active,
            done: self.done - other.done,
            finished: self.finished - other.finished,
            scored: self.scored - other.scored,
            failed: self.failed - other.failed,
            passed: self.passed - other.passed,
            score_units: self.score_units - other.score_units,
            tokens: self.tokens - other.tokens,
            millis: self.millis - other.millis,
            micro_dollars: self.micro_dollars - other.micro_dollars,
        }
    }
}

fn read_counts(row: &Row) -> rusqlite::Result<CellCounts> {
    let tokens = row.get(12)?;
    let seconds = row.get::<_, f64>(13)? / MILLIS_PER_SECOND;
    let dollars = row.get::<_, f64>(14)? / MICRO_DOLLARS_PER_DOLLAR;
    Ok(CellCounts {
        task: row.get(0)?,
        condition: row.get(1)?,
        ready: row.get(2)?,
        active: row.get(3)?,
        done: row.get(4)?,
        finished: row.get(5)?,
        scored: row.get(6)?,
        failed: row.get(7)?,
        score_sum: row.get::<_, i64>(8)? as f64 / UNITS_PER_SCORE,
        revision: row.get(9)?,
        changed_at: row.get(10)?,
        passed: row.get(11)?,
        spent: SpendAmounts {
            tokens,
            seconds,
            dollars,
        },
    })
}
