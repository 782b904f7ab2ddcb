//! `dsh-eval cell`: the ledger's operations, for people and external orchestrators.

mod files;
mod read;
mod selector;
mod update;

use anyhow::Result;

use crate::client::Session;

/// The subcommands of `dsh-eval cell`.
#[derive(clap::Subcommand)]
pub enum CellCommand {
    /// Show a cell's attempts and annotations, including its verdicts and probe results
    Show(selector::CellSelector),
    /// Print a file of a cell's record
    Cat(read::CatOptions),
    /// End a cell that produced no answer
    Fail(update::FailOptions),
    /// Record a cell's starting files, and write them into a directory
    Materialize(files::MaterializeOptions),
    /// Submit a stage's output, without changing the cell's state
    Submit(files::SubmitOptions),
    /// Move a cell along an edge of its state machine
    Transition(update::TransitionOptions),
    /// Append a note or verdicts to a cell
    Annotate(update::AnnotateOptions),
    /// Store a cell's workspace, and move the cell to the state archived
    Archive(files::ArchiveOptions),
}

/// Runs a subcommand of `dsh-eval cell`.
pub async fn run_subcommand(session: &Session, command: CellCommand) -> Result<()> {
    match command {
        CellCommand::Show(selector) => read::print_cell(session, selector).await,
        CellCommand::Cat(options) => read::print_artifact(session, options).await,
        CellCommand::Fail(options) => update::fail_cell(session, options).await,
        CellCommand::Materialize(options) => files::materialize_cell(session, options).await,
        CellCommand::Submit(options) => files::submit_output(session, options).await,
        CellCommand::Transition(options) => update::transition_cell(session, options).await,
        CellCommand::Annotate(options) => update::annotate_cell(session, options).await,
        CellCommand::Archive(options) => files::archive_workspace(session, options).await,
    }
}
