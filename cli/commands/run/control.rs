//! `dsh-eval cancel`, `resume`, `retry`, `rescore`, `finalize` and `close`

use std::process::ExitCode;

use anyhow::Result;
use dsh_eval_core::text::format_count;
use dsh_eval_proto::{
    json::JsonEnum,
    v1::{
        CancelRunRequest, CloseRunRequest, ClosureExit, FinalizeRunRequest, RescoreRunRequest,
        ResumeRunRequest, RetryCellsRequest,
    },
};

use super::watch::wait_for_results;
use crate::{
    client::Session,
    commands::{
        arguments::{RunArgument, create_enum_parser},
        exit_code,
    },
};

const CLOSURE_EXITS: [ClosureExit; 4] = [
    ClosureExit::Final,
    ClosureExit::Flagged,
    ClosureExit::Unreviewed,
    ClosureExit::Void,
];

/// The arguments of `dsh-eval resume`.
#[derive(clap::Args)]
pub struct ResumeOptions {
    #[command(flatten)]
    target: RunArgument,
    /// Show progress until the run ends
    #[arg(long)]
    wait: bool,
    /// A new token cap, which includes the tokens that the run has already used
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
}

/// The arguments of `dsh-eval retry`.
#[derive(clap::Args)]
pub struct RetryOptions {
    #[command(flatten)]
    target: RunArgument,
    /// Cell ids, or handles such as "task × condition × #1"
    #[arg(required = true)]
    cells: Vec<String>,
    /// The reason for the retry. The new attempt's score replaces the old one's
    #[arg(long)]
    reason: String,
    /// Show progress until the run ends
    #[arg(long)]
    wait: bool,
}

/// The arguments of `dsh-eval rescore`.
#[derive(clap::Args)]
pub struct RescoreOptions {
    #[command(flatten)]
    target: RunArgument,
    /// Run only the probes again
    #[arg(long)]
    probes: bool,
    /// Run only the judges again
    #[arg(long)]
    judges: bool,
    /// Rescore only the cells whose score is missing
    #[arg(long)]
    missing: bool,
    /// Show progress until the run ends
    #[arg(long)]
    wait: bool,
}

/// The arguments of `dsh-eval close`.
#[derive(clap::Args)]
pub struct CloseOptions {
    #[command(flatten)]
    target: RunArgument,
    /// How to close the run. final: reviewed and accepted; flagged: accepted with a caveat;
    /// unreviewed: accepted without a review; void: withdrawn
    #[arg(long, default_value = "final", value_parser = create_enum_parser(&CLOSURE_EXITS))]
    exit: ClosureExit,
    /// The reason for the closure. It is required for flagged and void
    #[arg(long)]
    reason: Option<String>,
}

/// Stops a run.
pub async fn cancel_run(session: &Session, target: RunArgument) -> Result<()> {
    let response = session
        .call_method(CancelRunRequest { run: target.run })
        .await?;
    session.output.print_message(&response, |response| {
        let Some(run_id) = &response.run_id else {
            return "Cancelled before any cell was run.".into();
        };
        format!("Cancelled {run_id}. Finished cells are kept; go on with: dsh-eval resume {run_id}")
    });
    Ok(())
}

/// Continues a cancelled or paused run.
pub async fn resume_run(session: &Session, options: ResumeOptions) -> Result<ExitCode> {
    session.require_person()?;
    let request = ResumeRunRequest {
        run: options.target.run,
        max_tokens: options.max_tokens,
    };
    let response = session.call_method(request).await?;
    if options.wait {
        return wait_for_results(session, &response.run_id).await;
    }

    session.output.print_message(&response, |response| {
        let open_cells = format_count(response.open, "cell");
        format!("Resumed {} with {open_cells} to go.", response.run_id)
    });
    Ok(ExitCode::SUCCESS)
}

/// Starts a new attempt of each selected cell.
pub async fn retry_cells(session: &Session, options: RetryOptions) -> Result<ExitCode> {
    session.require_person()?;
    let request = RetryCellsRequest {
        run: options.target.run,
        cells: options.cells,
        reason: options.reason,
    };
    let response = session.call_method(request).await?;
    if options.wait {
        return wait_for_results(session, &response.run_id).await;
    }

    session.output.print_message(&response, |response| {
        let cells = format_count(response.cells, "cell");
        format!("Running {cells} of {} again.", response.run_id)
    });
    Ok(ExitCode::SUCCESS)
}

/// Scores a run's stored answers again. Without `--probes` or `--judges`, it runs both.
pub async fn rescore_run(session: &Session, options: RescoreOptions) -> Result<ExitCode> {
    session.require_person()?;
    let request = RescoreRunRequest {
        run: options.target.run,
        probes: options.probes || !options.judges,
        judges: options.judges || !options.probes,
        only_missing: options.missing,
    };
    let response = session.call_method(request).await?;
    if options.wait {
        return wait_for_results(session, &response.run_id).await;
    }

    session.output.print_message(&response, |response| {
        let answers = format_count(response.cells, "answer");
        format!("Scoring {answers} of {} again.", response.run_id)
    });
    Ok(ExitCode::SUCCESS)
}

/// Releases a run's archived cells. The exit code is 1 if any cell is refused.
pub async fn finalize_run(session: &Session, target: RunArgument) -> Result<ExitCode> {
    let response = session
        .call_method(FinalizeRunRequest { run: target.run })
        .await?;
    session.output.print_message(&response, |response| {
        format!(
            "{} released, {} refused for want of a verdict or a workspace, {} skipped.",
            response.released, response.refused, response.skipped
        )
    });
    Ok(exit_code::from_success(response.refused == 0))
}

/// Records the user's decision about a run's results.
pub async fn close_run(session: &Session, options: CloseOptions) -> Result<()> {
    session.require_person()?;
    let request = CloseRunRequest {
        run: options.target.run,
        exit: options.exit.into(),
        reason: options.reason.unwrap_or_default(),
    };
    let response = session.call_method(request).await?;
    session.output.print_message(&response, |response| {
        format!(
            "Closed {} as {}.",
            response.run_id,
            options.exit.to_json_name()
        )
    });
    Ok(())
}
