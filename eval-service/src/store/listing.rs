//! The paged lists of runs, and of drafts: experiments that have no run.

use dsh_eval_core::{
    clock::Millis,
    error::Result,
    model::{
        experiment::{Experiment, LEGACY_PREFIX},
        run::Run,
    },
};
use rusqlite::params;
use strum::{EnumString, IntoStaticStr};

use super::{
    columns::EnumName,
    db::{Db, to_sql_limit},
    experiments::{SELECT_EXPERIMENTS, read_experiment},
    runs::{SELECT_RUNS, read_run},
};

/// The group of a run in a grouped list. The generated column `runs.shelf` holds its name.
#[derive(Clone, Copy, Debug, PartialEq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum RunListGroup {
    Archived,
    /// Closed or cancelled.
    Finished,
    Running,
    /// Driven by an external orchestrator.
    #[strum(serialize = "outside")]
    External,
    /// Paused, failed or completed, and not closed.
    Waiting,
}

/// The group of a draft in a grouped list.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DraftListGroup {
    Active,
    Archived,
}

/// One page of a grouped list, which is ordered by descending time and then descending id.
#[derive(Clone, Copy)]
pub struct ListQuery<'a> {
    /// Lower-case text that the id, the name or the question must contain. Empty matches all.
    pub search: &'a str,
    /// The time of the previous page's last row, or `Millis::MAX` for the first page.
    pub before_time: Millis,
    /// The id of the previous page's last row.
    pub before_id: &'a str,
    pub limit: usize,
}

/// A run whose record cannot be parsed.
#[derive(Debug, PartialEq)]
pub struct DamagedRun {
    pub number: i64,
    pub id: String,
}

impl Db {
    /// Lists the runs whose number is less than `number`, newest first.
    pub fn list_runs_before(
        &self,
        number: i64,
        limit: usize,
    ) -> Result<Vec<Result<Run, DamagedRun>>> {
        let sql = format!("{SELECT_RUNS} WHERE number < ? ORDER BY number DESC LIMIT ?");
        self.query_rows(&sql, (number, to_sql_limit(limit)), |row| {
            if let Ok(run) = read_run(row) {
                return Ok(Ok(run));
            }
            Ok(Err(DamagedRun {
                number: row.get(1)?,
                id: row.get(2)?,
            }))
        })
    }

    /// Lists a page of the runs in `group`. A damaged run is left out.
    pub fn list_runs_in_group(&self, group: RunListGroup, query: ListQuery) -> Result<Vec<Run>> {
        let sql = format!(
            "{SELECT_RUNS} WHERE shelf = ?1 AND (started_at, id) < (?3, ?4)
             AND (?2 = '' OR instr(id, ?2)
                  OR (SELECT instr(words, ?2) FROM experiments WHERE key = experiment))
             ORDER BY started_at DESC, id DESC LIMIT ?5"
        );
        let values = params![
            EnumName(group),
            query.search,
            query.before_time,
            query.before_id,
            to_sql_limit(query.limit)
        ];
        let runs = self.query_rows(&sql, values, |row| Ok(read_run(row).ok()))?;
        Ok(runs.into_iter().flatten().collect())
    }

    /// Lists a page of the drafts in `group`.
    pub fn list_drafts_in_group(
        &self,
        group: DraftListGroup,
        query: ListQuery,
    ) -> Result<Vec<Experiment>> {
        let sql = format!(
            "{SELECT_EXPERIMENTS} WHERE runs = 0 AND archived = ? AND instr(words, ?)
             AND (created_at, id) < (?, ?) AND id NOT LIKE '{LEGACY_PREFIX}%'
             ORDER BY created_at DESC, id DESC LIMIT ?"
        );
        let values = params![
            group == DraftListGroup::Archived,
            query.search,
            query.before_time,
            query.before_id,
            to_sql_limit(query.limit)
        ];
        self.query_rows(&sql, values, read_experiment)
    }

    /// Lists the drafts that follow the one with `created_at` and `id`, ordered by descending time
    /// and then ascending id.
    pub fn list_drafts_after(
        &self,
        created_at: Millis,
        id: &str,
        limit: usize,
    ) -> Result<Vec<Experiment>> {
        let sql = format!(
            "{SELECT_EXPERIMENTS} WHERE runs = 0 AND id NOT LIKE '{LEGACY_PREFIX}%'
             AND created_at <= ?1 AND (created_at < ?1 OR id > ?2)
             ORDER BY created_at DESC, id LIMIT ?3"
        );
        self.query_rows(&sql, (created_at, id, to_sql_limit(limit)), read_experiment)
    }
}
