//! The page that lists the experiments by group.

use askama::Template;
use dsh_eval_core::error::Result;
use dsh_eval_proto::v1::ExperimentPage;

use super::template::render_template;
use crate::{
    api::{
        lab::{display, page::Page},
        service::Service,
    },
    projection::groups::{self, Group},
    store::Db,
};

const MAX_OVERVIEW_ROWS: usize = 8;
const MAX_GROUP_ROWS: usize = 40;
/// Each group with its name in a query and its title.
const GROUPS: [(Group, &str, &str); 4] = [
    (Group::NeedsAction, "needs-you", "Needs you"),
    (Group::Running, "running", "Running"),
    (Group::Finished, "finished", "Finished"),
    (Group::Archived, "archived", "Archived"),
];

#[derive(Template)]
#[template(path = "list.html")]
struct ListView<'a> {
    page: &'a Page,
    sections: Vec<Section>,
}

struct Section {
    name: &'static str,
    title: &'static str,
    list: ExperimentPage,
}

/// Renders the first rows of every group, or one page of the group that the query selects.
pub fn render_list(service: &Service, db: &Db, page: &Page) -> Result<String> {
    let selected_name = page.query.get_text("group");
    let search = page.query.get_text("q");
    let cursor = page.query.get_text("cursor");
    let is_overview = selected_name.is_empty();
    let limit = if is_overview {
        MAX_OVERVIEW_ROWS
    } else {
        MAX_GROUP_ROWS
    };

    let mut sections = Vec::new();
    for (group, name, title) in GROUPS {
        if !is_overview && name != selected_name {
            continue;
        }
        let list = groups::list_group(&service.catalog, db, group, search, cursor, limit)?;
        if !list.rows.is_empty() {
            sections.push(Section { name, title, list });
        }
    }
    render_template(&ListView { page, sections })
}
