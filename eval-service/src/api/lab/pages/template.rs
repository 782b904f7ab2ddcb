//! Rendering a template with the service's error type.

use anyhow::Context;
use askama::Template;
use dsh_eval_core::error::Result;

/// Renders `view` as HTML.
pub fn render_template(view: &impl Template) -> Result<String> {
    Ok(view.render().context("render the page")?)
}
