//! `dsh-eval dataset check`

use std::{path::Path, process::ExitCode};

use anyhow::Result;
use dsh_eval_core::text::format_count;
use dsh_eval_proto::{
    json::to_json,
    v1::{CheckDatasetRequest, CheckDatasetResponse},
};
use indicatif::ProgressBar;
use serde_json::{Value, json};

use super::registry::fetch_registration_ids;
use crate::{
    client::Session,
    commands::exit_code,
    terminal::{self, OutputFormat, collapse_whitespace},
};

/// The arguments of `dsh-eval dataset check`.
#[derive(clap::Args)]
pub struct CheckOptions {
    /// A registration, one of its sets, or a repository's directory. Only committed files count
    #[arg(value_name = "ID|ID/SET|DIR")]
    dataset: String,
    /// Check only these tasks
    #[arg(long, value_name = "ID,…", value_delimiter = ',')]
    items: Vec<String>,
    /// Run even if the service's machine cannot confine the tests
    #[arg(long)]
    unconfined: bool,
}

/// Checks a dataset, and prints the findings. The exit code is 1 if there are errors.
pub async fn check_dataset(session: &Session, options: CheckOptions) -> Result<ExitCode> {
    let request = CheckDatasetRequest {
        dataset: resolve_dataset(session, &options.dataset).await?,
        items: options.items,
        unconfined: options.unconfined,
    };
    let mut checks = receive_checks(session, request).await?;

    // A set's own check has no task, so it sorts before the checks of its tasks.
    checks.sort_by(|left, right| (&left.set, &left.task).cmp(&(&right.set, &right.task)));
    let is_valid = checks.iter().all(|check| check.errors.is_empty());

    match session.output {
        OutputFormat::Json => {
            let checks: Vec<Value> = checks.iter().map(to_json).collect();
            terminal::print_json(&json!({"ok": is_valid, "checks": checks}));
        }
        OutputFormat::Text => {
            for set_checks in checks.chunk_by(|left, right| left.set == right.set) {
                let findings: String = set_checks.iter().map(format_findings).collect();
                let summary = format_summary(&set_checks[0], &set_checks[1..]);
                terminal::print_line(&(findings + &summary));
            }
        }
    }
    Ok(exit_code::from_success(is_valid))
}

/// Converts the argument to a registration, a set or an absolute path. A registration takes
/// precedence over a directory with the same name.
async fn resolve_dataset(session: &Session, dataset: &str) -> Result<String> {
    let first_component = dataset.split('/').next().unwrap_or_default();
    let registration_ids = fetch_registration_ids(session).await?;
    if registration_ids.iter().any(|id| id == first_component) {
        return Ok(dataset.trim_end_matches('/').into());
    }

    let path = Path::new(dataset);
    if path.is_dir() {
        return Ok(path.canonicalize()?.to_string_lossy().into_owned());
    }
    Ok(dataset.into())
}

/// Receives one check for each set and each task, and shows a progress bar meanwhile.
async fn receive_checks(
    session: &Session,
    request: CheckDatasetRequest,
) -> Result<Vec<CheckDatasetResponse>> {
    let mut responses = session.open_stream(request).await?;
    let progress_bar = ProgressBar::new(0);

    let mut checks = Vec::new();
    while let Some(check) = responses.receive_next().await? {
        if check.task.is_some() {
            progress_bar.inc(1);
        } else {
            progress_bar.inc_length(check.tasks.into());
        }
        checks.push(check);
    }

    progress_bar.finish_and_clear();
    Ok(checks)
}

fn format_findings(check: &CheckDatasetResponse) -> String {
    let name = check.task.as_ref().unwrap_or(&check.set);
    let mut text = String::new();
    for (severity, findings) in [("error", &check.errors), ("warn", &check.warnings)] {
        for finding in findings {
            let message = collapse_whitespace(&finding.message);
            text += &format!("{severity} {} {name}: {message}\n", finding.code);
        }
    }
    text
}

fn format_summary(
    set_check: &CheckDatasetResponse,
    task_checks: &[CheckDatasetResponse],
) -> String {
    let heading = format!("Set {} at {:.7}", set_check.set, set_check.commit);
    if !set_check.errors.is_empty() {
        return format!("{heading}: its errors stop any task from being tried.");
    }

    let mut faulty_count = 0;
    let mut verified_count = 0;
    let mut unverified_count = 0;
    for check in task_checks {
        if !check.errors.is_empty() {
            faulty_count += 1;
        } else if check.reference.is_some() {
            verified_count += 1;
        } else {
            unverified_count += 1;
        }
    }

    format!(
        "{heading}: {} can be both passed and failed, {faulty_count} {} faulty, \
         and {unverified_count} could not be fully tried.",
        format_count(verified_count, "task"),
        if faulty_count == 1 { "is" } else { "are" },
    )
}
