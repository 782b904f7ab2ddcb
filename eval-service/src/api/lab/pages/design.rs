//! The page with an experiment's plan and the approval form.

use askama::Template;
use dsh_eval_core::error::Result;

use super::{context::ExperimentContext, template::render_template};
use crate::{
    api::{
        lab::{display, page::Page},
        paths::format_experiment_path,
    },
    projection::design::{Design, load_design},
    runner::approval::DEFAULT_CONCURRENCY,
};

#[derive(Template)]
#[template(path = "design.html")]
struct DesignView<'a> {
    page: &'a Page,
    context: &'a ExperimentContext<'a>,
    /// The forms apply to the experiment, whichever run is selected.
    experiment_path: String,
    design: Design,
    default_concurrency: u32,
}

pub fn render_design(context: &ExperimentContext) -> Result<String> {
    let experiment = &context.experiment;
    render_template(&DesignView {
        page: context.page,
        context,
        experiment_path: format_experiment_path(&experiment.id),
        design: load_design(
            &context.service.runner,
            context.db,
            experiment,
            context.run.as_ref(),
        )?,
        default_concurrency: DEFAULT_CONCURRENCY,
    })
}

impl DesignView<'_> {
    /// Returns the label and the value of the plan's size and of each estimate.
    fn list_figures(&self) -> [(&str, String); 5] {
        let page = self.page;
        let forecast = &self.design.forecast;
        let detectable_difference = forecast
            .detectable
            .map(|difference| page.translate_with("{0} points", &[(difference * 100.0).round()]));
        let minutes = forecast.minutes.map(|minutes| format!("{minutes:.1}"));
        let tokens = forecast.tokens.map(|tokens| tokens.to_string());
        let cost = forecast.cost.map(|cost| format!("${cost:.2}"));

        let figures = [
            (
                page.translate("Cells"),
                Some(self.design.cell_count.to_string()),
            ),
            (
                page.translate("Detectable difference"),
                detectable_difference,
            ),
            (page.translate("Likely minutes"), minutes),
            (page.translate("Likely tokens"), tokens),
            (page.translate("Likely cost"), cost),
        ];
        figures.map(|(label, value)| (label, value.unwrap_or_else(|| "–".into())))
    }
}
