//! `--wait`: follows a run until it ends.

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, bail};
use dsh_eval_proto::{
    json::{JsonEnum, to_json},
    v1::{ExperimentStatus, WatchRunRequest, WatchRunResponse},
};
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use serde_json::{Value, json};

use crate::{
    client::Session,
    commands::report,
    terminal::{self, OutputFormat},
};

const PROGRESS_TEMPLATE: &str = "{bar:40} {pos}/{len} cells, {elapsed} so far{msg}";
const REDRAW_INTERVAL: Duration = Duration::from_millis(250);

/// Waits for the end of a run, and prints its results. The exit code is 1 if there are none.
pub async fn wait_for_results(session: &Session, run_id: &str) -> Result<ExitCode> {
    if session.output == OutputFormat::Text {
        terminal::print_line(&format!(
            "\nRunning {run_id}. Ctrl-C stops only the waiting.\n"
        ));
    }
    let last_update = watch_run(session, run_id).await?;

    match session.output {
        OutputFormat::Text => report::print_overview(session, run_id).await?,
        OutputFormat::Json => print_json_results(session, run_id, &last_update).await?,
    }

    if has_results(&last_update) {
        return Ok(ExitCode::SUCCESS);
    }
    terminal::eprint_line(&format_failure(run_id, &last_update));
    Ok(ExitCode::FAILURE)
}

/// Shows a progress bar until a run ends, and returns the run's last update.
pub async fn watch_run(session: &Session, run_id: &str) -> Result<WatchRunResponse> {
    let style = ProgressStyle::with_template(PROGRESS_TEMPLATE)?;
    let progress_bar = ProgressBar::no_length().with_style(style);
    progress_bar.enable_steady_tick(REDRAW_INTERVAL);

    let mut updates = session
        .open_stream(WatchRunRequest { run: run_id.into() })
        .await?;
    let mut last_update = WatchRunResponse::default();
    loop {
        match updates.receive_next().await {
            Ok(Some(update)) => last_update = update,
            Ok(None) => break,
            Err(_) => bail!(
                "the service went away. The run goes on when it is back; \
                 follow it with: dsh-eval status {run_id}"
            ),
        }
        update_progress_bar(&progress_bar, &last_update);
    }

    progress_bar.finish_and_clear();
    Ok(last_update)
}

/// Returns whether a run has completed with at least one scored cell.
pub fn has_results(update: &WatchRunResponse) -> bool {
    is_complete(update) && update.scored > 0
}

fn is_complete(update: &WatchRunResponse) -> bool {
    matches!(
        update.status(),
        ExperimentStatus::Judging | ExperimentStatus::Done
    )
}

fn update_progress_bar(progress_bar: &ProgressBar, update: &WatchRunResponse) {
    progress_bar.set_length(update.total.into());
    progress_bar.set_position(update.ended.into());

    let estimate = if update.ended > 0 {
        format!(", about {:#} to go", HumanDuration(progress_bar.eta()))
    } else {
        String::new()
    };
    progress_bar.set_message(estimate);
}

/// Prints one object with the run's id, its results, and the members of `last_update`.
async fn print_json_results(
    session: &Session,
    run_id: &str,
    last_update: &WatchRunResponse,
) -> Result<()> {
    let report = report::fetch_report(session, run_id, None).await?;
    let mut output = json!({"runId": run_id, "results": to_json(&report.results)});
    if let Value::Object(members) = to_json(last_update) {
        for (key, value) in members {
            output[key] = value;
        }
    }
    terminal::print_json(&output);
    Ok(())
}

fn format_failure(run_id: &str, last_update: &WatchRunResponse) -> String {
    if is_complete(last_update) {
        return format!("No cell has a score. See why with: dsh-eval cells {run_id}");
    }

    // The cause gets a label instead of a capital letter, since it can begin with a condition id.
    let status = last_update.status().to_json_name();
    match last_update.status_detail() {
        "" => format!("The run is {status}."),
        cause => format!("The run is {status}. Cause: {cause}"),
    }
}
