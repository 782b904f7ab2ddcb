//! `dsh-eval harness`

use std::{
    path::{self, Path, PathBuf},
    process::{Command, ExitCode},
};

use anyhow::{Context, Result};
use dsh_eval_proto::v1::{
    AddHarnessRequest, AddHarnessResponse, CheckHarnessesRequest, CheckHarnessesResponse, Harness,
    ListHarnessesRequest, PrepareLoginRequest,
};
use dsh_eval_transport::token::Role;

use super::exit_code;
use crate::{client::Session, documents::read_document, terminal::TextTable};

/// The subcommands of `dsh-eval harness`.
#[derive(clap::Subcommand)]
pub enum HarnessCommand {
    /// Define a harness from a file, or replace its definition
    Add {
        /// The definition, in YAML or JSON
        file: PathBuf,
    },
    /// List the harnesses
    List,
    /// Start harnesses in a sandbox, and report what is missing or blocked
    Check {
        /// The harnesses to check. The exit code is 1 if one of them cannot run [default: all]
        names: Vec<String>,
    },
    /// Run a harness's own login in its scoped home. Use it on the service's machine
    Login(LoginOptions),
}

/// The arguments of `dsh-eval harness login`.
#[derive(clap::Args)]
pub struct LoginOptions {
    /// The harness to log in to
    name: String,
    /// The scope, which selects one of the harness's homes
    #[arg(long)]
    scope: Option<String>,
    /// Additional arguments for the login command
    #[arg(last = true)]
    arguments: Vec<String>,
}

/// Runs a subcommand of `dsh-eval harness`.
pub async fn run_subcommand(session: &Session, command: HarnessCommand) -> Result<ExitCode> {
    match command {
        HarnessCommand::Check { names } => return check_harnesses(session, names).await,
        HarnessCommand::Login(options) => return run_login(session, options).await,
        HarnessCommand::Add { file } => {
            let response = add_harness(session, &file).await?;
            session.output.print_message(&response, |response| {
                format_harnesses(response.harness.as_slice())
            });
        }
        HarnessCommand::List => {
            let listing = session.call_method(ListHarnessesRequest {}).await?;
            session
                .output
                .print_message(&listing, |listing| format_harnesses(&listing.harnesses));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Adds the harness that the file at `path` defines. Relative paths in it start at its directory.
pub async fn add_harness(session: &Session, path: &Path) -> Result<AddHarnessResponse> {
    let definition = read_document(path)?;
    let absolute_path = path::absolute(path)?;
    let base_directory = absolute_path.parent().unwrap_or(path);

    let request = AddHarnessRequest {
        definition: Some(definition),
        base_folder: base_directory.to_string_lossy().into_owned(),
    };
    session.call_method(request).await
}

async fn check_harnesses(session: &Session, names: Vec<String>) -> Result<ExitCode> {
    // Few machines have every built-in harness installed, so only a named one can fail the check.
    let checks_all = names.is_empty();
    let response = session.call_method(CheckHarnessesRequest { names }).await?;
    session.output.print_message(&response, format_checks);

    let can_all_run = response
        .checks
        .iter()
        .all(|check| check.problems.is_empty());
    Ok(exit_code::from_success(checks_all || can_all_run))
}

async fn run_login(session: &Session, options: LoginOptions) -> Result<ExitCode> {
    let request = PrepareLoginRequest {
        harness: options.name,
        scope: options.scope.unwrap_or_default(),
    };
    let login = session.call_method(request).await?;
    let (program, login_arguments) = login
        .command
        .split_first()
        .context("the service named no program")?;

    let status = Command::new(program)
        .args(login_arguments)
        .args(options.arguments)
        .envs(login.environment)
        .env_remove(Role::Operator.variable_name())
        .current_dir(&login.folder)
        .status()
        .context("start the login, which works only on the service's machine")?;
    Ok(exit_code::from_success(status.success()))
}

fn format_harnesses(harnesses: &[Harness]) -> String {
    let mut table = TextTable::new(&["HARNESS", "VERSION", "COMMAND", "MAY READ"]);
    for harness in harnesses {
        table.add_row(&[
            &harness.name,
            &harness.version,
            &harness.command.join(" "),
            &harness.read.join(", "),
        ]);
    }
    table.into_text()
}

fn format_checks(response: &CheckHarnessesResponse) -> String {
    let mut table = TextTable::new(&["HARNESS", "STATUS", "VERSION", "PROGRAM"]);
    let mut messages = String::new();
    for check in &response.checks {
        let status = if check.problems.is_empty() {
            "ok"
        } else {
            "cannot run"
        };
        table.add_row(&[&check.name, status, check.version(), &check.program]);

        for message in check.problems.iter().chain(&check.notes) {
            messages += &format!("{}: {message}\n", check.name);
        }
    }
    format!(
        "{}\n{messages}Confinement: {}",
        table.into_text(),
        response.confinement
    )
}
