//! The page with a run's progress and its grid of tasks and conditions.

use askama::Template;
use dsh_eval_core::{error::Result, text::trim_non_blank};

use super::{context::ExperimentContext, template::render_template};
use crate::{
    api::lab::{display, page::Page},
    projection::grid::{self, CellFilter, Grid, GridRequest},
};

/// Each filter with its name in a query.
const CELL_FILTERS: [(&str, CellFilter); 6] = [
    ("all", CellFilter::Any),
    ("active", CellFilter::Active),
    ("done", CellFilter::Done),
    ("unsolved", CellFilter::Unsolved),
    ("failed", CellFilter::Failed),
    ("missing", CellFilter::Missing),
];

#[derive(Template)]
#[template(path = "run.html")]
struct RunView<'a> {
    page: &'a Page,
    context: &'a ExperimentContext<'a>,
    grid: Grid,
    done_count: u32,
    total_count: u32,
    can_resume: bool,
    has_token_limit: bool,
}

pub fn render_grid(context: &ExperimentContext) -> Result<String> {
    let run = context.require_run()?;
    let query = &context.page.query;
    let selected_filter = CELL_FILTERS
        .iter()
        .find(|(name, _)| *name == query.get_text("show"));
    let request = GridRequest {
        search: query.get_text("q"),
        after_task: query.get_text("after"),
        condition: trim_non_blank(query.get_text("condition")),
        cell_filter: selected_filter.map_or_default(|(_, filter)| *filter),
    };
    let grid = grid::load_grid(&context.service.task_search, context.db, run, &request)?;

    let has_stopped = run.is_cancelled() || context.row.stalled_minutes.is_some();
    render_template(&RunView {
        page: context.page,
        context,
        done_count: grid.counts.done,
        total_count: grid.counts.total(),
        grid,
        can_resume: has_stopped && context.is_open() && !run.is_external(),
        has_token_limit: run.max_tokens.is_some(),
    })
}
