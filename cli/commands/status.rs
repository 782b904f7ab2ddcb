//! `dsh-eval status`

use anyhow::Result;
use dsh_eval_proto::{
    json::JsonEnum,
    v1::{ExperimentRow, ExperimentStatus, GetRunStatusRequest, GetRunStatusResponse, Progress},
};

use super::{arguments::RunArgument, experiments};
use crate::{client::Session, terminal::format_properties};

/// Prints the status of a run, or of an experiment that has no run.
pub async fn print_status(session: &Session, target: RunArgument) -> Result<()> {
    let detail = experiments::fetch_detail(session, &target.run).await?;
    let row = detail.experiment.unwrap_or_default();
    let Some(run_id) = row.run_id.clone() else {
        session
            .output
            .print_message(&row, |row| format_status(row, None));
        return Ok(());
    };

    let request = GetRunStatusRequest {
        run_id,
        ..Default::default()
    };
    let run_status = session.call_method(request).await?;
    session.output.print_message(&run_status, |run_status| {
        format_status(&row, Some(run_status))
    });
    Ok(())
}

/// Formats `progress` as `done/total`.
pub fn format_progress(progress: Option<Progress>) -> String {
    progress.map_or_default(|progress| format!("{}/{}", progress.done, progress.total))
}

fn format_status(row: &ExperimentRow, run_status: Option<&GetRunStatusResponse>) -> String {
    let token_count = run_status.and_then(|status| status.tokens);
    let closure = row.closure.as_ref().map_or_default(|closure| {
        format!("{} {}", closure.exit().to_json_name(), closure.reason())
    });

    format_properties(&[
        ("Experiment", row.experiment_id()),
        ("Run", row.run_id()),
        ("Status", row.status().to_json_name()),
        ("Cause", row.status_detail()),
        ("Cells", &run_status.map_or_default(format_cell_counts)),
        (
            "Tokens",
            &token_count.map_or_default(|count| count.to_string()),
        ),
        ("Closed", &closure),
        ("Next", &suggest_next_command(row)),
    ])
}

fn format_cell_counts(run_status: &GetRunStatusResponse) -> String {
    let buckets = run_status.buckets.unwrap_or_default();
    format!(
        "{} finished ({} ready, {} active, {} done)",
        format_progress(run_status.progress),
        buckets.ready,
        buckets.active,
        buckets.done
    )
}

fn suggest_next_command(row: &ExperimentRow) -> String {
    let experiment_id = row.experiment_id();
    let run_id = row.run_id();
    match row.status() {
        ExperimentStatus::Running | ExperimentStatus::Void => String::new(),
        ExperimentStatus::Draft => format!("dsh-eval validate {experiment_id}"),
        ExperimentStatus::Judging => {
            format!("dsh-eval report {run_id}, then dsh-eval close {run_id}")
        }
        ExperimentStatus::Done => format!("dsh-eval report {run_id}"),
        ExperimentStatus::Stalled | ExperimentStatus::Cancelled if !run_id.is_empty() => {
            format!("dsh-eval resume {run_id}")
        }
        _ => format!("dsh-eval run {experiment_id}"),
    }
}
