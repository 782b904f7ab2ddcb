//! The page with the form that drafts an experiment.

use askama::Template;
use dsh_eval_core::{
    error::Result,
    text::{HEX, generate_random_text},
};

use super::template::render_template;
use crate::{
    api::{lab::page::Page, service::Service},
    projection::conditions::{self, DraftChoices},
    store::Db,
};

#[derive(Template)]
#[template(path = "new.html")]
struct DraftFormView<'a> {
    page: &'a Page,
    choices: DraftChoices,
    /// Makes a repeated submission idempotent.
    request_id: String,
}

pub fn render_draft_form(service: &Service, db: &Db, page: &Page) -> Result<String> {
    render_template(&DraftFormView {
        page,
        choices: conditions::list_draft_choices(&service.catalog, db)?,
        request_id: generate_random_text(HEX, 32),
    })
}
