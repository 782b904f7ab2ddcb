//! The pages. Each reads its query, loads its projections and renders its template.

mod answers;
mod cell;
mod context;
mod design;
mod draft_form;
mod list;
mod resources;
mod results;
mod review;
mod run;
mod template;

pub use self::{
    context::ExperimentContext,
    draft_form::render_draft_form,
    list::render_list,
    resources::{STANDALONE_REPORT, render_resource},
};
