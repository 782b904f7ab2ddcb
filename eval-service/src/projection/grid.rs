//! A run's cells as a grid, with a row per task and a column per condition.

use dsh_eval_core::{
    error::Result,
    model::{cell::Cell, counts::CellCounts, run::Run},
};

use super::task_search::TaskSearch;
pub use crate::store::counts::CellFilter;
use crate::store::{Db, counts::TaskFilter};

const MAX_TASKS: usize = 30;
const MAX_REPS: usize = 12;

/// Which part of the grid to load.
pub struct GridRequest<'a> {
    /// A substring of the task ids.
    pub search: &'a str,
    /// The last task of the previous page.
    pub after_task: &'a str,
    /// The only condition to include.
    pub condition: Option<&'a str>,
    /// Includes only the tasks that have such a cell.
    pub cell_filter: CellFilter,
}

/// One page of the grid.
pub struct Grid {
    /// The counts of the entire run.
    pub counts: CellCounts,
    pub conditions: Vec<String>,
    pub rows: Vec<GridRow>,
    /// The `after_task` of the next page, if there is one.
    pub next_cursor: Option<String>,
}

/// One task, with an entry for each of [`Grid::conditions`].
pub struct GridRow {
    pub task: String,
    pub entries: Vec<GridEntry>,
}

/// The cells of one task under one condition.
#[derive(Default)]
pub struct GridEntry {
    /// The first reps.
    pub cells: Vec<Cell>,
    pub omitted_count: usize,
    pub mean_score: Option<f64>,
}

/// Returns the page of the grid that `request` selects.
pub fn load_grid(
    task_search: &TaskSearch,
    db: &Db,
    run: &Run,
    request: &GridRequest,
) -> Result<Grid> {
    let conditions: Vec<String> = run
        .meta
        .conditions
        .iter()
        .map(|condition| condition.id.clone())
        .filter(|id| {
            request
                .condition
                .is_none_or(|selected_id| selected_id == id)
        })
        .collect();

    let filter = TaskFilter {
        condition: request.condition,
        cell_filter: request.cell_filter,
    };
    let mut tasks = task_search.find_tasks(
        db,
        run.key,
        request.search,
        request.after_task,
        filter,
        MAX_TASKS + 1,
    )?;
    let mut next_cursor = None;
    if tasks.len() > MAX_TASKS {
        tasks.truncate(MAX_TASKS);
        next_cursor = tasks.last().cloned();
    }

    let mut rows = Vec::new();
    for task in tasks {
        rows.push(load_row(db, run, task, &conditions)?);
    }
    Ok(Grid {
        counts: db.get_run_counts(run.key)?,
        conditions,
        rows,
        next_cursor,
    })
}

fn load_row(db: &Db, run: &Run, task: String, conditions: &[String]) -> Result<GridRow> {
    let task_counts = db.list_task_counts(run.key, &task)?;

    let mut entries = Vec::new();
    for condition in conditions {
        let Some(counts) = task_counts
            .iter()
            .find(|counts| counts.condition == *condition)
        else {
            entries.push(GridEntry::default());
            continue;
        };

        let index_range = db
            .find_cell_index_range(run.key, &task, Some(condition))?
            .unwrap_or_default();
        let cells = db.list_cells(run.key, index_range, None, None, MAX_REPS)?;
        entries.push(GridEntry {
            omitted_count: counts.total() as usize - cells.len(),
            cells,
            mean_score: (counts.scored > 0).then(|| counts.score_sum / f64::from(counts.scored)),
        });
    }
    Ok(GridRow { task, entries })
}
