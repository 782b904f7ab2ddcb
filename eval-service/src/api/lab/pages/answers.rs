//! The page with one task's answers side by side.

use askama::Template;
use dsh_eval_core::error::Result;

use super::{context::ExperimentContext, template::render_template};
use crate::{
    api::lab::{display, page::Page},
    projection::answers::{self, AnswerComparison, ComparisonRequest},
};

#[derive(Template)]
#[template(path = "answers.html")]
struct AnswersView<'a> {
    page: &'a Page,
    context: &'a ExperimentContext<'a>,
    comparison: AnswerComparison,
}

pub fn render_answers(context: &ExperimentContext) -> Result<String> {
    let run = context.require_run()?;
    let query = &context.page.query;
    let request = ComparisonRequest {
        task: query.get_optional("task"),
        rep: query.parse_number("rep")?.unwrap_or(1),
        condition_offset: query.parse_number("from")?.unwrap_or(0),
    };

    render_template(&AnswersView {
        page: context.page,
        context,
        comparison: answers::compare_answers(&context.service.store, context.db, run, request)?,
    })
}
