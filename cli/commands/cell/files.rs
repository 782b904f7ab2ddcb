//! `dsh-eval cell materialize`, `submit` and `archive`, which transfer a cell's files.

use std::{
    fs::{self, File},
    io::Seek,
    iter,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use dsh_eval_core::text::format_count;
use dsh_eval_proto::v1::{ArchiveCellRequest, MaterializeCellRequest, SubmitCellRequest};
use serde_json::json;

use super::selector::CellSelector;
use crate::{
    archive::{self, ArchiveBuilder},
    client::Session,
    commands::cells::format_cells,
    documents::read_as_json,
};

/// The arguments of `dsh-eval cell materialize`.
#[derive(clap::Args)]
pub struct MaterializeOptions {
    #[command(flatten)]
    selector: CellSelector,
    /// The directory to write, which must be empty or new
    #[arg(long = "out", value_name = "DIR")]
    output_directory: PathBuf,
}

/// The arguments of `dsh-eval cell submit`.
#[derive(clap::Args)]
pub struct SubmitOptions {
    #[command(flatten)]
    selector: CellSelector,
    /// The structured output, which is checked against the stage's schema
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// A file to store with the answer
    #[arg(long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The state that the cell should reach next, if several guarded edges leave the current one
    #[arg(long = "to", value_name = "STATE")]
    target_state: Option<String>,
    /// The checkpoint to record
    #[arg(long, value_name = "NAME", default_value = "submit")]
    checkpoint: String,
}

/// The arguments of `dsh-eval cell archive`.
#[derive(clap::Args)]
pub struct ArchiveOptions {
    #[command(flatten)]
    selector: CellSelector,
    /// The directory to store
    #[arg(long, value_name = "DIR")]
    workspace: PathBuf,
}

/// Downloads a cell's starting files.
pub async fn materialize_cell(session: &Session, options: MaterializeOptions) -> Result<()> {
    let directory = &options.output_directory;
    ensure!(
        !directory.exists() || is_empty_directory(directory),
        "{} must be an empty or a new directory",
        directory.display()
    );

    // The directory is not written until the archive is complete.
    let request = MaterializeCellRequest {
        cell: Some(options.selector.into()),
    };
    let responses = session.open_stream(request).await?;
    let mut archive_file = tempfile::tempfile()?;
    archive::receive_chunks(responses, |response| response.tar, &archive_file).await?;
    archive_file.rewind()?;

    fs::create_dir_all(directory)?;
    let mut paths = Vec::new();
    archive::extract_archive(archive_file, directory, |path| {
        paths.push(path.to_string_lossy().into_owned());
    })?;

    let text = format!(
        "Wrote {} into {}.",
        format_count(paths.len(), "file"),
        directory.display()
    );
    session.output.print_result(&json!({"files": paths}), &text);
    Ok(())
}

/// Uploads a stage's structured output and files.
pub async fn submit_output(session: &Session, options: SubmitOptions) -> Result<()> {
    session.check_connection().await?;
    let json = match &options.data {
        Some(path) => read_as_json(path)?,
        None => String::new(),
    };
    let mut builder = archive::create_builder()?;
    for path in &options.files {
        append_file(&mut builder, path).with_context(|| format!("read {}", path.display()))?;
    }

    let header = SubmitCellRequest {
        cell: Some(options.selector.into()),
        to: options.target_state.unwrap_or_default(),
        json,
        checkpoint: options.checkpoint,
        tar: Vec::new(),
    };
    let chunks = archive::split_into_chunks(builder)?.map(|tar| SubmitCellRequest {
        tar,
        ..Default::default()
    });
    let response = session
        .upload_stream(iter::once(header).chain(chunks))
        .await?;

    session.output.print_message(&response, |response| {
        let new_files = format_count(response.written.len(), "new file");
        format!(
            "Recorded the checkpoint {}, with {new_files}.",
            response.checkpoint
        )
    });
    Ok(())
}

/// Uploads a cell's workspace. Symbolic links in it are stored as links.
pub async fn archive_workspace(session: &Session, options: ArchiveOptions) -> Result<()> {
    session.check_connection().await?;
    let mut builder = archive::create_builder()?;
    builder.follow_symlinks(false);
    let error_context = || format!("read {}", options.workspace.display());
    let workspace = options
        .workspace
        .canonicalize()
        .with_context(error_context)?;
    builder
        .append_dir_all("", workspace)
        .with_context(error_context)?;

    let header = ArchiveCellRequest {
        cell: Some(options.selector.into()),
        tar: Vec::new(),
    };
    let chunks =
        archive::split_into_chunks(builder)?.map(|tar| ArchiveCellRequest { cell: None, tar });
    let response = session
        .upload_stream(iter::once(header).chain(chunks))
        .await?;

    session
        .output
        .print_message(&response, |response| format_cells(response.cell.as_slice()));
    Ok(())
}

fn is_empty_directory(path: &Path) -> bool {
    fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none())
}

/// A relative path without `..` is stored in full. Any other path is stored as its file name.
fn append_file(builder: &mut ArchiveBuilder, path: &Path) -> Result<()> {
    ensure!(!path.is_dir(), "it is a directory");
    let is_in_working_directory = path
        .components()
        .all(|component| matches!(component, Component::Normal(_) | Component::CurDir));
    let entry_path = if is_in_working_directory {
        path
    } else {
        Path::new(path.file_name().unwrap_or_default())
    };
    Ok(builder.append_file(entry_path, &mut File::open(path)?)?)
}
