//! `dsh-eval cell show` and `cat`

use anyhow::Result;
use dsh_eval_proto::{
    json::from_proto_value,
    v1::{GetCellRequest, GetCellResponse, ReadArtifactRequest},
};
use serde_json::json;

use super::selector::CellSelector;
use crate::{
    archive,
    client::Session,
    commands::cells::format_cells,
    terminal::{self, OutputFormat, TextTable, collapse_whitespace},
};

/// The arguments of `dsh-eval cell cat`.
#[derive(clap::Args)]
pub struct CatOptions {
    #[command(flatten)]
    selector: CellSelector,
    /// The file, such as transcript/solve.stderr. `cell show` lists the files
    path: String,
    /// The attempt to read [default: the latest]
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
}

/// Prints a cell's state, annotations and files.
pub async fn print_cell(session: &Session, selector: CellSelector) -> Result<()> {
    let request = GetCellRequest {
        cell: Some(selector.into()),
    };
    let record = session.call_method(request).await?;
    session.output.print_message(&record, format_record);
    Ok(())
}

/// Prints one file of a cell's record.
pub async fn print_artifact(session: &Session, options: CatOptions) -> Result<()> {
    let request = ReadArtifactRequest {
        cell: Some(options.selector.into()),
        path: options.path,
        attempt: options.attempt,
    };
    let responses = session.open_stream(request).await?;
    let mut bytes = Vec::new();
    archive::receive_chunks(responses, |response| response.content, &mut bytes).await?;

    let content = String::from_utf8_lossy_owned(bytes);
    match session.output {
        OutputFormat::Text => terminal::print_content(&content),
        OutputFormat::Json => terminal::print_json(&json!({"content": content})),
    }
    Ok(())
}

fn format_record(record: &GetCellResponse) -> String {
    let mut annotations = TextTable::new(&["ATTEMPT", "NAMESPACE", "ANNOTATION"]);
    for annotation in &record.annotations {
        let payload = annotation.payload.clone().map(from_proto_value);
        annotations.add_row(&[
            &annotation.attempt.to_string(),
            &annotation.ns,
            &payload.map_or_default(|payload| payload.to_string()),
        ]);
    }

    format!(
        "{}\n{}\nFiles: {}",
        format_cells(record.cell.as_slice()),
        annotations.into_text(),
        format_artifact_paths(record)
    )
}

/// Lists the files of the latest attempt.
fn format_artifact_paths(record: &GetCellResponse) -> String {
    let attempt = record
        .attempts
        .last()
        .cloned()
        .map_or_default(from_proto_value);
    let artifacts = attempt["artifacts"]
        .as_array()
        .map_or_default(Vec::as_slice);
    let paths: Vec<&str> = artifacts
        .iter()
        .filter_map(|artifact| artifact["path"].as_str())
        .collect();
    collapse_whitespace(&paths.join(", "))
}
