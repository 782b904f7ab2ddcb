//! The drafts and runs, grouped by what they need from a person.

use dsh_eval_core::{clock::Millis, error::Result};
use dsh_eval_proto::v1::{ExperimentPage, ExperimentRow, ExperimentStatus};
use dsh_eval_view::page::build_cursor_error;

use super::{
    experiment_rows::{RowBuilder, to_run_row},
    progress::RunProgress,
};
use crate::{
    dataset::catalog::Catalog,
    store::{
        Db,
        listing::{DraftListGroup, ListQuery, RunListGroup},
    },
};

/// Only its counts show whether an external run is still running, so this many are examined.
const MAX_EXTERNAL_RUNS: usize = 100;

/// A section of the lab's list of experiments.
#[derive(Clone, Copy, PartialEq)]
pub enum Group {
    NeedsAction,
    Running,
    Finished,
    Archived,
}

/// A row with its sort key.
struct ListEntry {
    time: Millis,
    id: String,
    row: ExperimentRow,
}

/// Returns one page of the rows in `group` whose id, name or question contains `search`, newest
/// first.
pub fn list_group(
    catalog: &Catalog,
    db: &Db,
    group: Group,
    search: &str,
    cursor: &str,
    limit: usize,
) -> Result<ExperimentPage> {
    let position = parse_cursor(cursor).ok_or_else(|| build_cursor_error(cursor))?;
    let search = search.to_lowercase();
    // The extra row shows whether there is a next page.
    let fetch_count = limit + 1;

    let query = ListQuery {
        search: &search,
        before_time: position.time,
        before_id: position.id,
        limit: fetch_count,
    };

    let list_groups: &[RunListGroup] = match group {
        Group::NeedsAction => &[RunListGroup::Waiting, RunListGroup::External],
        Group::Running => &[RunListGroup::Running, RunListGroup::External],
        Group::Finished => &[RunListGroup::Finished],
        Group::Archived => &[RunListGroup::Archived],
    };
    let mut entries = Vec::new();
    for &list_group in list_groups {
        let is_external = list_group == RunListGroup::External;
        let scan_limit = if is_external {
            MAX_EXTERNAL_RUNS
        } else {
            fetch_count
        };
        let max_entry_count = entries.len() + fetch_count;

        let run_query = ListQuery {
            limit: scan_limit,
            ..query
        };
        for run in db.list_runs_in_group(list_group, run_query)? {
            let progress = RunProgress::load(db, &run)?;
            let is_running = progress.status == ExperimentStatus::Running;
            if is_external && is_running != (group == Group::Running) {
                continue;
            }

            let experiment = db.get_experiment(run.experiment)?;
            entries.push(ListEntry {
                row: to_run_row(&experiment, &run, &progress),
                time: run.meta.started_at,
                id: run.id,
            });
            if entries.len() == max_entry_count {
                break;
            }
        }
    }

    let mut row_builder = RowBuilder::new(catalog, db);
    if matches!(group, Group::NeedsAction | Group::Archived) {
        let draft_group = if group == Group::Archived {
            DraftListGroup::Archived
        } else {
            DraftListGroup::Active
        };
        for experiment in db.list_drafts_in_group(draft_group, query)? {
            entries.push(ListEntry {
                row: row_builder.build_draft_row(&experiment)?,
                time: experiment.created_at,
                id: experiment.id,
            });
        }
    }

    entries.sort_by(|left, right| (right.time, &right.id).cmp(&(left.time, &left.id)));
    let has_next_page = entries.len() > limit;
    entries.truncate(limit);
    let next_cursor = match entries.last() {
        Some(last) if has_next_page => Some(format!("{}:{}", last.time, last.id)),
        _ => None,
    };

    Ok(ExperimentPage {
        rows: entries.into_iter().map(|entry| entry.row).collect(),
        notes: row_builder.notes,
        session: None,
        next_cursor,
    })
}

/// The sort key of the previous page's last row.
struct Cursor<'a> {
    time: Millis,
    id: &'a str,
}

/// Parses `<time>:<id>`.
fn parse_cursor(cursor: &str) -> Option<Cursor<'_>> {
    if cursor.is_empty() {
        return Some(Cursor {
            time: Millis::MAX,
            id: "",
        });
    }
    let (time, id) = cursor.split_once(':')?;
    Some(Cursor {
        time: time.parse().ok()?,
        id,
    })
}
