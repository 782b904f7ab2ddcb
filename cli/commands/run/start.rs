//! `dsh-eval run`

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use dsh_eval_core::text::format_count;
use dsh_eval_proto::v1::{ReviewRunRequest, ReviewRunResponse, RunOptions, StartRunRequest};

use super::{approval::format_review, watch::wait_for_results};
use crate::{
    client::Session,
    commands::exit_code,
    terminal::{self, OutputFormat},
};

/// The arguments of `dsh-eval run`.
#[derive(clap::Args)]
pub struct StartOptions {
    /// The experiment's id
    experiment: String,
    /// Approve without a prompt. The operator token must be supplied in the environment
    #[arg(long)]
    yes: bool,
    /// Show progress until the run ends. The exit code is 1 if the run pauses, is cancelled or
    /// scores no cell
    #[arg(long)]
    wait: bool,
    /// The number of cells to run at a time [default: 4]
    #[arg(long, value_name = "N")]
    concurrency: Option<u32>,
    /// Run only the first N cells of the seeded order. Such a trial names no winner
    #[arg(long, value_name = "N")]
    max_cells: Option<u32>,
    /// Show the review and the order of the cells, and start nothing
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// Only create the ledger, for your own orchestrator to drive with `dsh-eval cell`
    #[arg(long, conflicts_with_all = ["concurrency", "unconfined"])]
    external: bool,
    /// Run even if the service's machine cannot confine the subjects
    #[arg(long)]
    unconfined: bool,
    /// Retain each subject's container for inspection. `dsh-eval units` lists and removes them
    #[arg(long)]
    keep_units: bool,
    /// Pause once subjects and judges have used this many tokens
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
}

/// Prints the review of an experiment and, once the user approves it, starts a run.
pub async fn start_run(session: &Session, options: StartOptions) -> Result<ExitCode> {
    let experiment_id = options.experiment;
    let run_options = RunOptions {
        concurrency: options.concurrency,
        max_cells: options.max_cells,
        external: options.external,
        unconfined: options.unconfined,
        max_tokens: options.max_tokens,
        keep_units: options.keep_units,
    };
    let request = ReviewRunRequest {
        experiment: experiment_id.clone(),
        options: Some(run_options),
    };
    let review = session.call_method(request).await?;

    if options.dry_run {
        session.output.print_message(&review, format_dry_run);
        return Ok(exit_code::from_success(review.approval.is_some()));
    }

    match session.output {
        OutputFormat::Text => terminal::print_line(&format_review(&review)),
        OutputFormat::Json => terminal::eprint_line(&format_review(&review)),
    }
    let Some(approval) = review.approval else {
        bail!("{experiment_id} cannot start until the errors and blockers above are cleared");
    };

    if options.yes {
        session.require_supplied_token()?;
    } else {
        session.require_person()?;
        confirm_start(review.cells)?;
    }

    let request = StartRunRequest {
        experiment: experiment_id,
        options: Some(run_options),
        approval,
    };
    let response = session.call_method(request).await?;
    let run_id = &response.run_id;
    if options.wait {
        return wait_for_results(session, run_id).await;
    }

    session.output.print_message(&response, |response| {
        let cells = format_count(response.cells, "cell");
        format!("Started {run_id} with {cells}. Follow it with: dsh-eval status {run_id}")
    });
    Ok(ExitCode::SUCCESS)
}

fn confirm_start(cell_count: u32) -> Result<()> {
    let prompt = format!("Start {}? [y/N]", format_count(cell_count, "cell"));
    let reply = terminal::read_reply(&prompt)?.unwrap_or_default();
    ensure!(
        matches!(reply.to_lowercase().as_str(), "y" | "yes"),
        "nothing was started"
    );
    Ok(())
}

fn format_dry_run(review: &ReviewRunResponse) -> String {
    format!(
        "{}\nStates: {}\nOrder: {}",
        format_review(review),
        review.states.join(" "),
        review.order.join(" ")
    )
}
