//! The formatting functions that templates call. The names of enum values and cell states are
//! both CSS classes and translation keys.

use askama::filters::Safe;
use dsh_eval_core::{
    clock::{self, Millis},
    model::cell::{Bucket, Cell, Outcome},
    score::is_success,
};
use dsh_eval_proto::{
    json::JsonEnum,
    v1::{Closure, ExperimentRow, VerdictSource},
};

pub use crate::api::paths::format_experiment_path;
use crate::projection::verdicts::EffectiveVerdict;

/// Returns a `time` element in UTC, which the page's script converts to local time.
pub fn format_time(time: Millis) -> Safe<String> {
    Safe(format!(
        "<time datetime=\"{}\">{}</time>",
        clock::format_iso(time),
        clock::format_time(time, "%Y-%m-%d %H:%M UTC")
    ))
}

/// Formats a score. A missing score is a dash, never zero.
pub fn format_score(score: Option<f64>) -> String {
    match score {
        Some(score) => format!("{score:.2}"),
        None => "–".into(),
    }
}

pub fn format_size(bytes: u64) -> String {
    match bytes {
        0..1000 => format!("{bytes} B"),
        1000..1_000_000 => format!("{:.1} kB", bytes as f64 / 1e3),
        _ => format!("{:.1} MB", bytes as f64 / 1e6),
    }
}

/// Formats a row's pinned dataset as `registration/set @ commit`.
pub fn format_dataset(row: &ExperimentRow) -> String {
    let pin = row.snapshot.clone().unwrap_or_default();
    format!(
        "{}/{} @ {:.7}",
        pin.registry(),
        pin.dataset_id(),
        pin.commit()
    )
}

/// Returns the path of a row's run, or of its experiment if it has no run.
pub fn format_row_path(row: &ExperimentRow) -> String {
    format_experiment_path(row.run_id.as_deref().unwrap_or(row.experiment_id()))
}

/// Formats the status "pending-approval" as "Pending approval".
pub fn format_status_label(row: &ExperimentRow) -> String {
    let (initial, rest) = get_status_name(row).split_at_checked(1).unwrap_or_default();
    initial.to_uppercase() + &rest.replace('-', " ")
}

pub fn get_status_name(row: &ExperimentRow) -> &'static str {
    row.status().to_json_name()
}

pub fn get_exit_name(closure: &Closure) -> &'static str {
    closure.exit().to_json_name()
}

/// Returns the name of the `VerdictSource` with this proto number.
pub fn get_source_name(number: i32) -> &'static str {
    VerdictSource::try_from(number)
        .unwrap_or_default()
        .to_json_name()
}

pub fn get_verdict_source_name(verdict: &EffectiveVerdict) -> &'static str {
    verdict.source.namespace()
}

/// Returns the name by which an analysis cites a cell.
pub fn format_cell_name(cell: &Cell) -> String {
    cell.format_handle()
}

/// Returns why a cell failed or has no score.
pub fn get_cell_detail(cell: &Cell) -> Option<&str> {
    cell.summary.detail.as_deref()
}

/// Returns a cell's progress or result as one word.
pub fn classify_cell(cell: &Cell) -> &'static str {
    let has_subject_failed = cell.outcome.is_some_and(Outcome::is_subject_failure);
    match (cell.bucket(), cell.score) {
        (Bucket::Done, None) => "missing",
        (Bucket::Done, _) if has_subject_failed => "failed",
        (Bucket::Done, Some(score)) if is_success(score) => "solved",
        (Bucket::Done, Some(0.0)) => "wrong",
        (Bucket::Done, _) => "partial",
        (Bucket::Active, _) => "active",
        _ => "waiting",
    }
}

/// Returns the CSS class of a line of an answer's file. Only the lines of a diff have one.
pub fn classify_line(title: &str, line: &str) -> &'static str {
    let is_diff = title
        .rsplit_once(" (")
        .is_some_and(|(_, change)| change.starts_with("changed"));
    if !is_diff {
        return "";
    }
    match line.as_bytes().first() {
        Some(b'+') => "added",
        Some(b'-') => "removed",
        Some(b'@') => "muted",
        _ => "",
    }
}
