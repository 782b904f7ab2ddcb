//! The list of all runs, followed by the drafts that have no run.

use dsh_eval_core::{clock::Millis, error::Result};
use dsh_eval_proto::v1 as proto;
use dsh_eval_view::page::{PageLimit, build_cursor_error};

use super::{
    experiment_rows::{RowBuilder, to_run_row},
    progress::RunProgress,
};
use crate::{
    dataset::catalog::Catalog,
    store::{Db, listing::DamagedRun},
};

/// A position in the list. Its text is `r:<run number>` or `e:<creation time>:<experiment id>`.
struct Cursor<'a> {
    run_number: i64,
    draft_created_at: Millis,
    draft_id: &'a str,
}

struct ListEntry {
    /// The cursor of the page that starts after this entry.
    cursor: String,
    /// `None` if the run's record is damaged.
    row: Option<proto::ExperimentRow>,
}

/// Returns one page of the list, newest first.
pub(super) fn list_experiments(
    catalog: &Catalog,
    db: &Db,
    page: PageLimit,
    cursor: &str,
    session: Option<String>,
) -> Result<proto::ExperimentPage> {
    let cursor = parse_cursor(cursor).ok_or_else(|| build_cursor_error(cursor))?;
    let mut row_builder = RowBuilder::new(catalog, db);
    let mut entries = Vec::new();

    for run in db.list_runs_before(cursor.run_number, page.get_fetch_count())? {
        match run {
            Ok(run) => {
                let experiment = db.get_experiment(run.experiment)?;
                let progress = RunProgress::load(db, &run)?;
                entries.push(ListEntry {
                    cursor: format!("r:{}", run.number),
                    row: Some(to_run_row(&experiment, &run, &progress)),
                });
            }
            Err(DamagedRun { number, id }) => {
                row_builder.add_note(format!("the record of {id} is damaged, so it is left out"));
                entries.push(ListEntry {
                    cursor: format!("r:{number}"),
                    row: None,
                });
            }
        }
    }

    let draft_limit = page.get_fetch_count() - entries.len();
    for experiment in db.list_drafts_after(cursor.draft_created_at, cursor.draft_id, draft_limit)? {
        entries.push(ListEntry {
            cursor: format!("e:{}:{}", experiment.created_at, experiment.id),
            row: Some(row_builder.build_draft_row(&experiment)?),
        });
    }

    Ok(page.build_response(
        &entries,
        |entry| entry.cursor.clone(),
        |entries, next_cursor| proto::ExperimentPage {
            rows: entries
                .iter()
                .filter_map(|entry| entry.row.clone())
                .collect(),
            notes: row_builder.notes.clone(),
            session: session.clone(),
            next_cursor,
        },
    ))
}

fn parse_cursor(text: &str) -> Option<Cursor<'_>> {
    let start = Cursor {
        run_number: i64::MAX,
        draft_created_at: Millis::MAX,
        draft_id: "",
    };
    let parts: Vec<&str> = text.splitn(3, ':').collect();
    match parts[..] {
        [""] => Some(start),
        ["r", run_number] => Some(Cursor {
            run_number: run_number.parse().ok()?,
            ..start
        }),
        ["e", created_at, draft_id] => Some(Cursor {
            run_number: 0,
            draft_created_at: created_at.parse().ok()?,
            draft_id,
        }),
        _ => None,
    }
}
