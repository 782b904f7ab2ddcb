//! The page with the blinded review queue and the closure form.

use askama::Template;
use dsh_eval_core::error::Result;
use dsh_eval_proto::v1::GetTicketResponse;

use super::{context::ExperimentContext, template::render_template};
use crate::{
    api::{
        lab::{display, page::Page},
        paths::encode_component,
    },
    projection::{
        tickets::{self, QueueSearch},
        verdicts::EffectiveVerdict,
    },
};

#[derive(Template)]
#[template(path = "review.html")]
struct ReviewView<'a> {
    page: &'a Page,
    context: &'a ExperimentContext<'a>,
    /// The path of this grader's queue. It ends in a query string, which links extend.
    queue_path: String,
    ticket: Option<GetTicketResponse>,
    /// The ticket after which an incomplete search continues.
    search_cursor: Option<String>,
    /// The grader's and the judges' verdicts on the answer that was just graded.
    compared_verdicts: Vec<EffectiveVerdict>,
}

pub fn render_review(context: &ExperimentContext) -> Result<String> {
    let run = context.require_run()?;
    let store = &context.service.store;
    let db = context.db;
    let query = &context.page.query;
    let grader = query.get_text("grader");
    let graded_ticket = query.get_optional("graded");

    let mut view = ReviewView {
        page: context.page,
        context,
        queue_path: format!(
            "{}/review?grader={}",
            context.base_path,
            encode_component(grader)
        ),
        ticket: None,
        search_cursor: None,
        compared_verdicts: Vec::new(),
    };
    if let Some(ticket) = &graded_ticket {
        view.compared_verdicts = tickets::compare_with_judges(store, db, run, ticket, grader)?;
    }

    let search = match query.get_optional("ticket") {
        Some(ticket) => QueueSearch::Found(ticket),
        None => {
            let after_ticket = graded_ticket.as_deref().unwrap_or(query.get_text("after"));
            tickets::find_next_ticket(db, run, grader, after_ticket)?
        }
    };
    match search {
        QueueSearch::Found(ticket) if context.is_open() => {
            view.ticket = Some(tickets::get_ticket(store, db, &run.id, &ticket)?);
        }
        QueueSearch::Incomplete(ticket) => view.search_cursor = Some(ticket),
        QueueSearch::Found(_) | QueueSearch::EndOfQueue => {}
    }
    render_template(&view)
}

impl ReviewView<'_> {
    /// Returns the name and the description of each way to close a run.
    fn list_exits(&self) -> [(&str, &str); 4] {
        let page = self.page;
        [
            (
                "final",
                page.translate("I have reviewed it, and it stands."),
            ),
            ("unreviewed", page.translate("It stands without a review.")),
            ("flagged", page.translate("It stands, with a reservation.")),
            (
                "void",
                page.translate("No conclusion may be drawn. This cannot be undone."),
            ),
        ]
    }
}
