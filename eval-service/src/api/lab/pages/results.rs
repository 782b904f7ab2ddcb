//! The page with a run's conclusion, plots, tables and analyses.

use askama::{Template, filters};
use dsh_eval_core::error::Result;
use dsh_eval_proto::v1::{
    Results,
    results::{Pair, Status, Verdict},
};
use dsh_eval_view::report_tables::{self, Field, Table};

use super::{context::ExperimentContext, template::render_template};
use crate::{
    api::lab::{
        display,
        markdown::render_markdown,
        page::Page,
        plot::{self, DifferencePlot, SpendPlot},
    },
    projection::{analyses, results::TaskMeans},
};

const MAX_TABLE_ROWS: usize = 60;
/// The columns whose values are the service's own phrases, never a user's text.
const TRANSLATED_COLUMNS: [&str; 4] = ["Status", "Verdict", "Measure", "Check"];

#[derive(Template)]
#[template(path = "results.html")]
struct ResultsView<'a> {
    page: &'a Page,
    context: &'a ExperimentContext<'a>,
    results: &'a Results,
    difference_plot: DifferencePlot<'a>,
    spend_plot: SpendPlot<'a>,
    tasks: Vec<TaskMeans>,
    tables: Vec<Table>,
    /// Newest first.
    analyses: Vec<Analysis>,
}

struct Analysis {
    name: String,
    /// `None` if the page's script loads it on demand.
    html: Option<String>,
}

pub fn render_results(context: &ExperimentContext) -> Result<String> {
    let run = context.require_run()?;
    let cache = &context.service.results;
    let results = cache
        .get_report(context.db, run, None)?
        .results
        .unwrap_or_default();

    // A plot replaces the table of differences.
    let mut tables = report_tables::build_tables(&context.row, &results);
    tables.retain(|table| {
        !table.header.is_empty() && !table.rows.is_empty() && table.name != "differences"
    });

    let mut analyses = Vec::new();
    for name in analyses::list_analysis_names(context.db, &context.experiment)? {
        let mut html = None;
        if analyses.is_empty() || context.page.is_standalone {
            html = Some(load_analysis_html(context, &name)?);
        }
        analyses.push(Analysis { name, html });
    }

    render_template(&ResultsView {
        page: context.page,
        context,
        results: &results,
        difference_plot: DifferencePlot::new(&results),
        spend_plot: SpendPlot::new(&results),
        tasks: cache.list_divergent_tasks(context.db, run)?,
        tables,
        analyses,
    })
}

/// Renders one analysis as a fragment, which the page's script loads on demand.
pub fn render_analysis(context: &ExperimentContext) -> Result<String> {
    load_analysis_html(context, context.page.query.get_raw("name"))
}

impl ResultsView<'_> {
    fn format_headline(&self) -> String {
        let page = self.page;
        let pairs = &self.results.pairs;
        let decided_pairs: Vec<&Pair> = pairs
            .iter()
            .filter(|pair| matches!(pair.verdict(), Verdict::A | Verdict::B))
            .collect();

        match decided_pairs.as_slice() {
            [pair] => self.format_winner(pair),
            [_, _, ..] => page.translate_with(
                "{0} of {1} pairs are decided",
                &[decided_pairs.len(), pairs.len()],
            ),
            [] if pairs.is_empty() => page
                .translate("One condition, so nothing is compared")
                .into(),
            [] if pairs.iter().all(|pair| pair.verdict() == Verdict::Invalid) => {
                page.translate("Nothing can be concluded").into()
            }
            [] if !self.results.complete => page.translate("Not every cell has run").into(),
            [] => page.translate("Undecided").into(),
        }
    }

    fn format_winner(&self, pair: &Pair) -> String {
        let (winner, loser) = match pair.verdict() {
            Verdict::A => (&pair.a, &pair.b),
            _ => (&pair.b, &pair.a),
        };
        let points = format!("{:.1}", pair.difference().abs() * 100.0);
        self.page.translate_with(
            "{0} is ahead of {1} by {2} points",
            &[winner, loser, &points],
        )
    }

    fn format_validity_summary(&self) -> String {
        let checks = &self.results.validity;
        let passed_count = checks
            .iter()
            .filter(|check| check.status() == Status::Ok)
            .count();
        self.page.translate_with(
            "{0} of {1} validity checks passed",
            &[passed_count, checks.len()],
        )
    }

    fn format_field(&self, table: &Table, column_index: usize, field: &Field) -> String {
        let text = field.to_display_text();
        if !TRANSLATED_COLUMNS.contains(&table.header[column_index].as_str()) {
            return text;
        }
        match text.strip_suffix(" is better") {
            Some(winner) => self.page.translate_with("{0} is better", &[winner]),
            None => self.page.translate(&text).into(),
        }
    }

    fn get_visible_rows<'t>(&self, table: &'t Table) -> &'t [Vec<Field>] {
        if self.page.is_standalone {
            return &table.rows;
        }
        &table.rows[..table.rows.len().min(MAX_TABLE_ROWS)]
    }
}

fn load_analysis_html(context: &ExperimentContext, name: &str) -> Result<String> {
    let text = analyses::read_analysis(context.db, &context.experiment, name)?;
    let is_markdown = match name.rsplit_once('.') {
        Some((_, extension)) => matches!(extension.to_lowercase().as_str(), "md" | "markdown"),
        None => true,
    };
    if is_markdown {
        return Ok(render_markdown(&text));
    }

    let Ok(escaped_text) = filters::escape(&text, filters::Html);
    Ok(format!("<pre>{escaped_text}</pre>"))
}

fn get_alignment_class(field: &Field) -> &'static str {
    match field {
        Field::Text(_) => "",
        _ => "number",
    }
}
