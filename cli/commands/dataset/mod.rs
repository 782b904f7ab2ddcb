//! `dsh-eval dataset`

mod check;
mod create;
mod registry;

use std::process::ExitCode;

use anyhow::Result;

use crate::client::Session;

/// The subcommands of `dsh-eval dataset`.
#[derive(clap::Subcommand)]
pub enum DatasetCommand {
    /// Register a repository. It is never modified, and only committed files count
    Add(registry::AddOptions),
    /// List the registered sets
    List,
    /// Fetch a repository that was registered by URL
    Update {
        /// The registration's id
        id: String,
    },
    /// Create a git repository with a small example set, for you to edit
    Init(create::InitOptions),
    /// Create a git repository with a set from a table, or from a repository's commits
    Import(Box<create::ImportOptions>),
    /// Lint a dataset, and find the tasks that cannot be passed or cannot be failed
    Check(check::CheckOptions),
}

/// Runs a subcommand of `dsh-eval dataset`.
pub async fn run_subcommand(session: &Session, command: DatasetCommand) -> Result<ExitCode> {
    match command {
        DatasetCommand::Check(options) => return check::check_dataset(session, options).await,
        DatasetCommand::Add(options) => registry::add_dataset(session, options).await?,
        DatasetCommand::List => registry::list_datasets(session).await?,
        DatasetCommand::Update { id } => registry::update_dataset(session, id).await?,
        DatasetCommand::Init(options) => create::init_set(session, options).await?,
        DatasetCommand::Import(options) => create::import_set(session, *options).await?,
    }
    Ok(ExitCode::SUCCESS)
}
