//! `dsh-eval import`

use std::{
    iter,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use dsh_eval_proto::v1::{ImportArchiveRequest, ImportPlansRequest, Imported};

use super::{packer::pack_source, source::ImportSource};
use crate::{
    archive,
    client::Session,
    commands::exit_code,
    terminal::{TextTable, collapse_whitespace},
};

const NEW_STATE: &str = "new";
const EXISTING_STATE: &str = "here already";

/// The arguments of `dsh-eval import`.
#[derive(clap::Args)]
pub struct ImportOptions {
    /// A bundle, or the home or state directory of the TypeScript implementation. It is never
    /// modified
    #[arg(
        value_name = "DIR",
        required_unless_present = "from",
        conflicts_with = "from"
    )]
    source: Option<PathBuf>,
    /// Instead of a directory, import the plans that a registered dataset holds in the old layout
    #[arg(long, value_name = "ID[@REVISION]")]
    from: Option<String>,
    /// Import only the plan with this stem or path
    #[arg(long, value_name = "NAME", requires = "from")]
    plan: Option<String>,
}

/// Imports a directory or a dataset's plans. The exit code is 1 if any file is skipped.
pub async fn import_data(session: &Session, options: ImportOptions) -> Result<ExitCode> {
    let imported = match &options.source {
        Some(path) => upload_source(session, path).await?,
        None => {
            let request = ImportPlansRequest {
                source: options.from.unwrap_or_default(),
                plan: options.plan.unwrap_or_default(),
            };
            session
                .call_method(request)
                .await?
                .imported
                .unwrap_or_default()
        }
    };

    session.output.print_message(&imported, format_imported);
    Ok(exit_code::from_success(imported.skipped.is_empty()))
}

async fn upload_source(session: &Session, path: &Path) -> Result<Imported> {
    session.check_connection().await?;
    let packed = pack_source(&ImportSource::open(path)?)?;

    let header = ImportArchiveRequest::default();
    let chunks =
        archive::split_into_chunks(packed.builder)?.map(|tar| ImportArchiveRequest { tar });
    let response = session
        .upload_stream(iter::once(header).chain(chunks))
        .await?;
    let mut imported = response.imported.unwrap_or_default();

    // The service reports an unreadable file only as missing, so the local error replaces that.
    let mut unreadable_files = packed.unreadable_files;
    unreadable_files.sort_by(|left, right| left.path.cmp(&right.path));
    imported.skipped.retain(|skipped| {
        !unreadable_files
            .iter()
            .any(|file| file.path == skipped.path)
    });
    imported.skipped.splice(..0, unreadable_files);
    Ok(imported)
}

fn format_imported(imported: &Imported) -> String {
    let mut table = TextTable::new(&[]);
    for id in &imported.datasets_added {
        table.add_row(&["dataset", id, NEW_STATE, ""]);
    }
    for id in &imported.conditions_added {
        table.add_row(&["condition", id, NEW_STATE, ""]);
    }
    for id in &imported.conditions_same {
        table.add_row(&["condition", id, EXISTING_STATE, ""]);
    }
    for (kind, rows) in [
        ("experiment", &imported.experiments),
        ("run", &imported.runs),
    ] {
        for row in rows {
            let state = if row.created {
                NEW_STATE
            } else {
                EXISTING_STATE
            };
            table.add_row(&[
                kind,
                &row.id,
                state,
                row.name.as_deref().unwrap_or("legacy"),
            ]);
        }
    }

    let mut text = table.into_text();
    for skipped in &imported.skipped {
        let path = collapse_whitespace(&skipped.path);
        text += &format!("skipped {path}: {}\n", collapse_whitespace(&skipped.reason));
    }
    if !imported.conditions_added.is_empty() {
        text += "Before a new condition runs here, use: dsh-eval conditions provision ID";
    }
    text
}
