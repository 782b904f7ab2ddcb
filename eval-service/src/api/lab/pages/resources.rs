//! The table of an experiment's pages.

use dsh_eval_core::error::Result;

use super::{answers, cell, context::ExperimentContext, design, results, review, run};
use crate::{
    api::{
        lab::{errors::create_page_not_found, page::Page},
        service::Service,
    },
    store::Db,
};

/// The resource that is the results page as one downloadable file.
pub const STANDALONE_REPORT: &str = "report.html";

type Renderer = fn(&ExperimentContext) -> Result<String>;

/// Renders the page `resource` of the experiment or run `id`.
pub fn render_resource(
    service: &Service,
    db: &Db,
    page: &Page,
    id: &str,
    resource: &str,
) -> Result<String> {
    let (tab, render): (&str, Renderer) = match resource {
        "design" => ("design", design::render_design),
        "run" => ("run", run::render_grid),
        "cell" => ("run", cell::render_cell),
        "file" => ("run", cell::render_file),
        "answers" => ("answers", answers::render_answers),
        "results" | STANDALONE_REPORT => ("results", results::render_results),
        "analysis" => ("results", results::render_analysis),
        "review" => ("review", review::render_review),
        _ => return Err(create_page_not_found()),
    };
    render(&ExperimentContext::load(service, db, page, id, tab)?)
}
