//! Defines the subcommands, and runs the one that was selected.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use dsh_eval_transport::{
    client::DEFAULT_SERVICE_URL,
    token::{self, TokenSource},
};

use super::{
    arguments::RunArgument, backup, cell, cells, conditions, dataset, demo, draft, harness, host,
    lab, list, maintenance, paging::RowLimit, report, review, run, show, status, transfer, up,
    validate,
};
use crate::{client::Session, terminal::OutputFormat};

const GLOBAL_HEADING: &str = "Global options";

/// Find out whether agent setup A really beats setup B on your own tasks
#[derive(clap::Parser)]
#[command(name = "dsh-eval", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON value instead of tables
    #[arg(long, global = true, help_heading = GLOBAL_HEADING)]
    json: bool,
    /// The service's URL
    #[arg(long, global = true, help_heading = GLOBAL_HEADING, value_name = "URL")]
    #[arg(env = "DSH_EVAL_URL", default_value = DEFAULT_SERVICE_URL)]
    service: String,
    /// The service's home directory, which holds its tokens [env: DSH_EVAL_HOME]
    #[arg(long, global = true, help_heading = GLOBAL_HEADING, value_name = "DIR")]
    home: Option<PathBuf>,
}

/// Runs the subcommand of `cli`.
pub async fn run_command(cli: Cli) -> Result<ExitCode> {
    let output = if cli.json {
        OutputFormat::Json
    } else {
        OutputFormat::Text
    };

    // Most commands need no home if the tokens are supplied, so this error is deferred.
    let home = token::resolve_home(cli.home);
    let token_directory = home.as_deref().unwrap_or(Path::new(""));
    let locate_token = |role| TokenSource::from_environment(role, token_directory);
    let session = &Session::new(&cli.service, locate_token, output);

    match cli.command {
        // These commands choose their exit code.
        Command::Dataset(command) => return dataset::run_subcommand(session, command).await,
        Command::Harness(command) => return harness::run_subcommand(session, command).await,
        Command::Draft(options) => return draft::draft_experiment(session, *options).await,
        Command::Validate(options) => return validate::validate_target(session, options).await,
        Command::Run(options) => return run::start_run(session, options).await,
        Command::Report(options) => return report::print_report(session, options).await,
        Command::Resume(options) => return run::resume_run(session, options).await,
        Command::Retry(options) => return run::retry_cells(session, options).await,
        Command::Rescore(options) => return run::rescore_run(session, options).await,
        Command::Finalize(target) => return run::finalize_run(session, target).await,
        Command::Import(options) => return transfer::import_data(session, options).await,

        Command::Demo => demo::run_demo(output).await?,
        Command::Up(options) => up::run_servers(&home?, options, output).await?,
        Command::Lab => lab::print_link(session).await?,
        Command::Host(command) => host::run_subcommand(command, &home?, &cli.service, output)?,
        Command::Conditions(command) => conditions::run_subcommand(session, command).await?,
        Command::List(row_limit) => list::list_experiments(session, row_limit).await?,
        Command::Status(target) => status::print_status(session, target).await?,
        Command::Cells(options) => cells::list_cells(session, options).await?,
        Command::Show(options) => show::print_file(session, options).await?,
        Command::Cancel(target) => run::cancel_run(session, target).await?,
        Command::Review(options) => review::review_answers(session, options).await?,
        Command::Close(options) => run::close_run(session, options).await?,
        Command::Export(options) => transfer::export_run(session, options).await?,
        Command::Cell(command) => cell::run_subcommand(session, command).await?,
        Command::Backup(options) => backup::back_up_home(session, options).await?,
        Command::Prune(options) => maintenance::prune_runs(session, options).await?,
        Command::Audit(options) => maintenance::list_audit_entries(session, options).await?,
        Command::Units(options) => maintenance::sweep_units(session, options).await?,
    }
    Ok(ExitCode::SUCCESS)
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run an experiment on the bundled example, in a temporary home, with no key or network
    Demo,
    /// Start the service and the gateway, and print the lab's link and an agent host's settings
    Up(up::UpOptions),
    /// Print a link that signs a browser in to the lab
    Lab,
    /// Create, register and check git repositories of tasks
    #[command(subcommand)]
    Dataset(dataset::DatasetCommand),
    /// Print or write the settings with which an agent host connects
    #[command(subcommand)]
    Host(host::HostCommand),
    /// Define and check the programs that run as subjects or judges
    #[command(subcommand)]
    Harness(harness::HarnessCommand),
    /// Manage the library of conditions (agent setups)
    #[command(subcommand)]
    Conditions(conditions::ConditionsCommand),
    /// Create an experiment from flags or from a plan file, without starting it
    Draft(Box<draft::DraftOptions>),
    /// Check an experiment, or a plan, condition, lock or verdict file
    Validate(validate::ValidateOptions),
    /// Review an experiment, approve it and start a run
    Run(run::StartOptions),
    /// List experiments and their runs, newest first
    List(RowLimit),
    /// Show a run's status and progress
    Status(RunArgument),
    /// List a run's cells
    Cells(cells::CellsOptions),
    /// Show an experiment's results and verdict, or evaluate a gate for CI
    Report(report::ReportOptions),
    /// Print an analysis, or a file of an answer
    Show(show::ShowOptions),
    /// Stop a run
    Cancel(RunArgument),
    /// Continue a cancelled or paused run
    Resume(run::ResumeOptions),
    /// Run cells again
    Retry(run::RetryOptions),
    /// Run probes and judges again on the stored answers
    Rescore(run::RescoreOptions),
    /// Grade answers without seeing which condition produced them
    Review(review::ReviewOptions),
    /// Release the cells that were archived without a verdict and now have one
    Finalize(RunArgument),
    /// Accept or withdraw a run's results
    Close(run::CloseOptions),
    /// Write a run as a bundle of plain files
    Export(transfer::ExportOptions),
    /// Import a bundle, a deployment of the TypeScript implementation, or plans in the old layout
    Import(transfer::ImportOptions),
    /// Read or change one cell of the ledger
    #[command(subcommand)]
    Cell(cell::CellCommand),
    /// Copy the home into a tar archive while the service runs
    Backup(backup::BackupOptions),
    /// Remove the workspaces and transcripts of old, closed runs. Scores and reports remain
    Prune(maintenance::PruneOptions),
    /// Show the audit log of operator actions, newest first
    Audit(maintenance::AuditOptions),
    /// List the containers that `run --keep-units` has retained
    Units(maintenance::UnitsOptions),
}
