//! `dsh-eval conditions`

mod compare;
mod create;
mod library;

use std::path::PathBuf;

use anyhow::Result;

use crate::client::Session;

/// The subcommands of `dsh-eval conditions`.
#[derive(clap::Subcommand)]
pub enum ConditionsCommand {
    /// Add condition files to the library. If one is refused, none is added
    Add {
        /// JSON or YAML files. A file's stem is the condition's id
        #[arg(required = true)]
        files: Vec<PathBuf>,
        /// Replace a different condition with the same id
        #[arg(long)]
        replace: bool,
    },
    /// Create a condition from flags, or as a modified copy of another
    New(Box<create::NewOptions>),
    /// List the library
    List,
    /// Compare two conditions field by field
    Diff {
        /// The first condition's id
        #[arg(value_name = "A")]
        first_id: String,
        /// The second condition's id
        #[arg(value_name = "B")]
        second_id: String,
    },
    /// Print a condition's hash
    Hash {
        /// A condition file, or the id of a condition in the library
        #[arg(value_name = "FILE|ID")]
        condition: String,
    },
    /// Check that conditions can run as they are declared, and lock them
    Provision {
        /// The conditions' ids
        #[arg(required = true)]
        ids: Vec<String>,
    },
}

/// Runs a subcommand of `dsh-eval conditions`.
pub async fn run_subcommand(session: &Session, command: ConditionsCommand) -> Result<()> {
    match command {
        ConditionsCommand::Add { files, replace } => {
            library::add_conditions(session, &files, replace).await
        }
        ConditionsCommand::New(options) => create::create_condition(session, *options).await,
        ConditionsCommand::List => library::list_conditions(session).await,
        ConditionsCommand::Diff {
            first_id,
            second_id,
        } => compare::print_diff(session, &first_id, &second_id).await,
        ConditionsCommand::Hash { condition } => compare::print_hash(session, &condition).await,
        ConditionsCommand::Provision { ids } => library::provision_conditions(session, ids).await,
    }
}
