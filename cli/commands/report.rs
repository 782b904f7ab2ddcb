//! `dsh-eval report`

use std::process::ExitCode;

use anyhow::Result;
use dsh_eval_proto::{
    json::to_json,
    v1::{ExperimentRow, GateRule, GetReportRequest, ListCellsRequest, Results},
};
use dsh_eval_view::report_tables::{self, Field, Table};

use super::{cells, exit_code, paging::RowLimit};
use crate::{
    client::Session,
    terminal::{self, TextTable},
};

/// The number of rows that the text format shows of each table, unless there is only one table.
const MAX_PREVIEW_ROWS: usize = 15;

const TABLE_NAMES: [&str; 12] = [
    "summary",
    "conditions",
    "pairs",
    "notes",
    "validity",
    "differences",
    "criteria",
    "defects",
    "agreement",
    "spend",
    "spend-pairs",
    "cells",
];

/// The tables that hold the verdict and its basis.
const OVERVIEW_TABLE_NAMES: [&str; 4] = ["summary", "conditions", "pairs", "notes"];

/// The arguments of `dsh-eval report`.
#[derive(clap::Args)]
pub struct ReportOptions {
    /// An experiment id for its newest run, or a run id
    experiment: String,
    /// The output format
    #[arg(long, value_enum, default_value_t, conflicts_with = "json")]
    format: ReportFormat,
    /// Print only this table
    #[arg(long, value_name = "NAME", value_parser = TABLE_NAMES, conflicts_with = "json")]
    table: Option<String>,
    /// Evaluate a gate: exit with 0 if this condition is no worse than the baseline, 3 if it is
    /// worse, and 4 if the evidence is insufficient
    #[arg(long, value_name = "ID", requires_all = ["baseline", "margin"])]
    candidate: Option<String>,
    /// The condition to compare the candidate with
    #[arg(long, value_name = "ID", requires = "candidate")]
    baseline: Option<String>,
    /// How much lower the candidate's mean score may be, such as 0.05
    #[arg(long, value_name = "X", requires = "candidate")]
    margin: Option<f64>,
    /// How many cells of the two conditions may lack a score [default: 0]
    #[arg(long, value_name = "N", requires = "candidate")]
    max_missing: Option<u32>,
}

/// A run and its results.
pub struct Report {
    pub run: ExperimentRow,
    pub results: Results,
}

/// Prints a run's report. With a gate, the exit code is the gate's decision.
pub async fn print_report(session: &Session, options: ReportOptions) -> Result<ExitCode> {
    let gate_rule = options.candidate.map(|candidate| GateRule {
        candidate,
        baseline: options.baseline.unwrap_or_default(),
        margin: options.margin.unwrap_or_default(),
        max_missing: options.max_missing.unwrap_or_default(),
    });
    let report = fetch_report(session, &options.experiment, gate_rule).await?;
    let tables = select_tables(session, &report, options.table.as_deref()).await?;

    let Report { run, results } = report;
    match options.format {
        ReportFormat::Text => session
            .output
            .print_message(&results, |_| format_tables(&tables)),
        ReportFormat::Markdown => {
            terminal::print_content(&report_tables::render_markdown(&run.name, &tables));
        }
        ReportFormat::Csv => terminal::print_content(&report_tables::render_csv(&tables)),
        ReportFormat::Json => terminal::print_json(&to_json(&results)),
    }

    match results.gate {
        Some(gate) => Ok(exit_code::from_gate_decision(gate.decision())),
        None => Ok(ExitCode::SUCCESS),
    }
}

/// Prints only the verdict of a run and its basis.
pub async fn print_overview(session: &Session, id: &str) -> Result<()> {
    let Report { run, results } = fetch_report(session, id, None).await?;
    let mut tables = report_tables::build_tables(&run, &results);
    tables.retain(|table| OVERVIEW_TABLE_NAMES.contains(&table.name));

    session.output.print_message(&results, |_| {
        let overview = format_tables(&tables);
        format!(
            "{overview}\nThe whole report: dsh-eval report {}",
            run.run_id()
        )
    });
    Ok(())
}

/// Fetches the report of the run or experiment `id`.
pub async fn fetch_report(session: &Session, id: &str, gate: Option<GateRule>) -> Result<Report> {
    let request = GetReportRequest {
        run: id.into(),
        gate,
    };
    let response = session.call_method(request).await?;
    Ok(Report {
        run: response.run.unwrap_or_default(),
        results: response.results.unwrap_or_default(),
    })
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum ReportFormat {
    #[default]
    Text,
    #[value(alias = "md")]
    Markdown,
    Csv,
    Json,
}

/// Returns the table `name`, or else all tables but that of the cells.
async fn select_tables(
    session: &Session,
    report: &Report,
    name: Option<&str>,
) -> Result<Vec<Table>> {
    if name == Some("cells") {
        let filter = ListCellsRequest {
            run_id: report.run.run_id().into(),
            ..Default::default()
        };
        let listing = cells::fetch_cells(session, filter, RowLimit::default()).await?;
        return Ok(vec![report_tables::build_cells_table(&listing.cells)]);
    }

    let mut tables = report_tables::build_tables(&report.run, &report.results);
    if let Some(name) = name {
        tables.retain(|table| table.name == name);
    }
    Ok(tables)
}

/// Formats a single table in full, or a preview of each of several tables.
fn format_tables(tables: &[Table]) -> String {
    match tables {
        [table] if table.rows.is_empty() => format!("The {} table has no rows.", table.name),
        [table] => format_rows(&table.header, &table.rows),
        _ => {
            let non_empty_tables = tables.iter().filter(|table| !table.rows.is_empty());
            let previews: Vec<String> = non_empty_tables.map(format_preview).collect();
            previews.join("\n")
        }
    }
}

fn format_preview(table: &Table) -> String {
    let mut text = String::new();
    if !table.title.is_empty() {
        text += &format!("{}\n", table.title.to_uppercase());
    }

    let shown_count = table.rows.len().min(MAX_PREVIEW_ROWS);
    text += &format_rows(&table.header, &table.rows[..shown_count]);

    let omitted_count = table.rows.len() - shown_count;
    if omitted_count > 0 {
        text += &format!("… and {omitted_count} more, with --table {}\n", table.name);
    }
    text
}

fn format_rows(header: &[String], rows: &[Vec<Field>]) -> String {
    let mut table = TextTable::new(&to_str_list(header));
    for row in rows {
        let texts: Vec<String> = row.iter().map(Field::to_display_text).collect();
        table.add_row(&to_str_list(&texts));
    }
    table.into_text()
}

fn to_str_list(texts: &[String]) -> Vec<&str> {
    texts.iter().map(String::as_str).collect()
}
