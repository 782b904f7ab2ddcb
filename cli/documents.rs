//! Reads the files that users write: plans, conditions, harness definitions and payloads.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};
use dsh_eval_document::MAX_DOCUMENT_BYTES;
use dsh_eval_proto::v1::Document;

/// Reads a file into the message that carries it to the service, without parsing it.
pub fn read_document(path: &Path) -> Result<Document> {
    let content = read_prefix(path, MAX_DOCUMENT_BYTES as u64 + 1)
        .with_context(|| format!("read {}", path.display()))?;
    ensure!(
        content.len() <= MAX_DOCUMENT_BYTES,
        "{} is larger than the limit of {} MiB",
        path.display(),
        MAX_DOCUMENT_BYTES >> 20
    );

    let file_name = path.file_name().unwrap_or_default();
    Ok(Document {
        name: file_name.to_string_lossy().into_owned(),
        content,
    })
}

/// Parses a JSON or YAML file, and returns its value as JSON text.
pub fn read_as_json(path: &Path) -> Result<String> {
    let document = read_document(path)?;
    let value = dsh_eval_document::parse_file(&document.name, &document.content)
        .map_err(|error| anyhow!("{} {error}", path.display()))?;
    Ok(value.to_string())
}

fn read_prefix(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    File::open(path)?
        .take(max_bytes)
        .read_to_end(&mut content)?;
    Ok(content)
}
