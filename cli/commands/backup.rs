//! `dsh-eval backup`

use std::{
    io::{self, IsTerminal, Write},
    path::{self, PathBuf},
};

use anyhow::{Context, Result, ensure};
use dsh_eval_proto::v1::BackUpRequest;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::{archive, client::Session};

/// The arguments of `dsh-eval backup`.
#[derive(clap::Args)]
pub struct BackupOptions {
    /// The archive to write, which must not exist yet, or - for stdout
    file: PathBuf,
}

/// Downloads the home as a tar archive.
pub async fn back_up_home(session: &Session, options: BackupOptions) -> Result<()> {
    let path = options.file;
    if path == *"-" {
        ensure!(
            !io::stdout().is_terminal(),
            "a backup is binary data: redirect stdout, or name a file"
        );
        return download_backup(session, &mut io::stdout()).await;
    }
    ensure!(
        !path.exists(),
        "{} exists already: name another file",
        path.display()
    );

    // The temporary file is private, since a backup contains logins. It is renamed once complete.
    let directory = path::absolute(&path)?.with_file_name("");
    let mut temporary_file = NamedTempFile::new_in(&directory)
        .with_context(|| format!("write in {}", directory.display()))?;
    download_backup(session, &mut temporary_file).await?;
    temporary_file.as_file().sync_all()?;
    let byte_count = temporary_file.persist_noclobber(&path)?.metadata()?.len();

    let path = path.to_string_lossy();
    let text = format!(
        "Wrote {path}. To restore it, unpack it into an empty directory and use that as the home."
    );
    session
        .output
        .print_result(&json!({"file": path, "bytes": byte_count}), &text);
    Ok(())
}

async fn download_backup(session: &Session, writer: &mut dyn Write) -> Result<()> {
    let responses = session.open_stream(BackUpRequest {}).await?;
    archive::receive_chunks(responses, |response| response.tar, &mut *writer).await?;
    Ok(writer.flush()?)
}
