//! The pages of one attempt at a cell, and of one of its files.

use askama::Template;
use dsh_eval_core::{error::Result, model::cell::Cell};
use dsh_eval_proto::v1::FilePart;

use super::{context::ExperimentContext, template::render_template};
use crate::{
    api::{
        lab::{display, page::Page},
        paths::encode_component,
    },
    projection::{
        attempts::{AttemptFile, AttemptFilePart, CellAttempt, MAX_PART_BYTES, TimelineEvent},
        verdicts::EffectiveVerdict,
    },
};

/// The distance of a step backwards in a file. A line break counts as two bytes of a part, so
/// half a part always fits.
const FILE_STEP_BYTES: i64 = MAX_PART_BYTES as i64 / 2;

#[derive(Template)]
#[template(path = "cell.html")]
struct CellView<'a> {
    page: &'a Page,
    context: &'a ExperimentContext<'a>,
    cell: &'a Cell,
    attempt_number: u32,
    attempt_query: String,
    timeline: Vec<TimelineEvent>,
    verdicts: Vec<EffectiveVerdict>,
    files: Vec<AttemptFile>,
    can_retry: bool,
}

#[derive(Template)]
#[template(path = "file.html")]
struct FileView<'a> {
    page: &'a Page,
    context: &'a ExperimentContext<'a>,
    cell: &'a Cell,
    attempt_query: String,
    part: FilePart,
    is_artifact: bool,
    previous_offset: i64,
    last_offset: i64,
}

pub fn render_cell(context: &ExperimentContext) -> Result<String> {
    let attempt = load_attempt(context)?;
    let has_ended = attempt.cell.outcome.is_some();
    render_template(&CellView {
        page: context.page,
        context,
        cell: &attempt.cell,
        attempt_number: attempt.attempt_number(),
        attempt_query: format_attempt_query(&attempt),
        timeline: attempt.list_events(context.db)?,
        verdicts: attempt.list_verdicts(context.db)?,
        files: attempt.list_files(),
        can_retry: has_ended && context.is_open() && !context.require_run()?.is_external(),
    })
}

pub fn render_file(context: &ExperimentContext) -> Result<String> {
    let attempt = load_attempt(context)?;
    let query = &context.page.query;
    let path = query.get_raw("path");
    let offset = query.parse_number("offset")?.unwrap_or(0);
    let AttemptFilePart { part, is_artifact } =
        attempt.read_file(&context.service.store, path, query.get_text("kind"), offset)?;

    render_template(&FileView {
        page: context.page,
        context,
        cell: &attempt.cell,
        attempt_query: format_attempt_query(&attempt),
        previous_offset: (offset - FILE_STEP_BYTES).max(0),
        last_offset: (part.bytes - FILE_STEP_BYTES).max(part.next_offset()),
        part,
        is_artifact,
    })
}

fn load_attempt(context: &ExperimentContext) -> Result<CellAttempt> {
    let run = context.require_run()?;
    let query = &context.page.query;
    CellAttempt::load(
        context.db,
        run,
        query.get_text("cell"),
        query.parse_number("attempt")?,
    )
}

/// Returns the query string from which [`load_attempt`] loads `attempt`.
fn format_attempt_query(attempt: &CellAttempt) -> String {
    format!(
        "cell={}&attempt={}",
        encode_component(&attempt.cell.id),
        attempt.attempt_number()
    )
}
