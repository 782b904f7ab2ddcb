//! `dsh-eval cell fail`, `transition` and `annotate`

use std::path::Path;

use anyhow::Result;
use dsh_eval_proto::v1::{AnnotateCellRequest, FailCellRequest, Outcome, TransitionCellRequest};

use super::selector::CellSelector;
use crate::{
    client::Session,
    commands::{arguments::create_enum_parser, cells::format_cells},
    documents::read_as_json,
};

const FAILURE_OUTCOMES: [Outcome; 4] = [
    Outcome::Failed,
    Outcome::Rejected,
    Outcome::Timeout,
    Outcome::Infrastructure,
];

/// The arguments of `dsh-eval cell fail`.
#[derive(clap::Args)]
pub struct FailOptions {
    #[command(flatten)]
    selector: CellSelector,
    /// The cell's outcome. With infrastructure the score is missing, and with the others it is 0
    #[arg(value_parser = create_enum_parser(&FAILURE_OUTCOMES))]
    outcome: Outcome,
    /// The reason for the failure
    #[arg(long)]
    reason: String,
}

/// The arguments of `dsh-eval cell transition`.
#[derive(clap::Args)]
pub struct TransitionOptions {
    #[command(flatten)]
    selector: CellSelector,
    /// The state to move to
    #[arg(value_name = "STATE")]
    target_state: String,
    /// A note for the cell's history
    #[arg(long)]
    note: Option<String>,
}

/// The arguments of `dsh-eval cell annotate`.
#[derive(clap::Args)]
pub struct AnnotateOptions {
    #[command(flatten)]
    selector: CellSelector,
    /// The annotation's namespace. Verdicts go under script, llm-draft or human-final
    namespace: String,
    /// JSON text, or @FILE
    payload: String,
}

/// Ends a cell without an answer.
pub async fn fail_cell(session: &Session, options: FailOptions) -> Result<()> {
    let request = FailCellRequest {
        cell: Some(options.selector.into()),
        outcome: options.outcome.into(),
        reason: options.reason,
    };
    let response = session.call_method(request).await?;
    session
        .output
        .print_message(&response, |response| format_cells(response.cell.as_slice()));
    Ok(())
}

/// Moves a cell to another state.
pub async fn transition_cell(session: &Session, options: TransitionOptions) -> Result<()> {
    let request = TransitionCellRequest {
        cell: Some(options.selector.into()),
        to: options.target_state,
        note: options.note.unwrap_or_default(),
    };
    let response = session.call_method(request).await?;
    session
        .output
        .print_message(&response, |response| format_cells(response.cell.as_slice()));
    Ok(())
}

/// Appends an annotation to a cell's current attempt.
pub async fn annotate_cell(session: &Session, options: AnnotateOptions) -> Result<()> {
    if options.namespace == "human-final" {
        session.require_person()?;
    }
    let payload_json = match options.payload.strip_prefix('@') {
        Some(path) => read_as_json(Path::new(path))?,
        None => options.payload,
    };

    let request = AnnotateCellRequest {
        cell: Some(options.selector.into()),
        ns: options.namespace,
        payload_json,
    };
    let response = session.call_method(request).await?;
    session.output.print_message(&response, |response| {
        if response.added {
            "Added.".into()
        } else {
            "The attempt already has this annotation.".into()
        }
    });
    Ok(())
}
