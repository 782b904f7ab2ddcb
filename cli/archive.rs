//! Transfers files to and from the service as tar archives.

use std::{
    fs::File,
    io::{self, BufReader, BufWriter, Read, Seek, Write},
    iter,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use dsh_eval_core::{
    files::{archive::read_unlimited_tar, directory::DirectoryWriter, scrub::Scrubber},
    reason::Reason,
};
use prost::Message;
use tonic::Status;

use crate::client::ResponseStream;

const CHUNK_BYTES: u64 = 256 << 10;

/// Writes a tar archive to a temporary file.
pub type ArchiveBuilder = tar::Builder<BufWriter<File>>;

/// Starts an archive. It is completed before the upload begins, so that an unreadable file
/// changes nothing in the service.
pub fn create_builder() -> Result<ArchiveBuilder> {
    let writer = BufWriter::with_capacity(CHUNK_BYTES as usize, tempfile::tempfile()?);
    Ok(tar::Builder::new(writer))
}

/// Completes an archive, and returns its content in chunks.
///
/// A read error ends the chunks early, and the service then refuses the truncated archive.
pub fn split_into_chunks(builder: ArchiveBuilder) -> Result<impl Iterator<Item = Vec<u8>>> {
    let mut file = builder.into_inner()?.into_inner()?;
    file.rewind()?;

    Ok(iter::from_fn(move || {
        let mut chunk = Vec::new();
        match (&file).take(CHUNK_BYTES).read_to_end(&mut chunk) {
            Ok(0) | Err(_) => None,
            Ok(_) => Some(chunk),
        }
    }))
}

/// An open file whose first chunk, which is usually all of it, is already in memory. Threads that
/// share a builder thus hold its lock only briefly.
pub struct PrefetchedFile {
    header: tar::Header,
    first_chunk: Vec<u8>,
    remainder: io::Take<File>,
}

impl PrefetchedFile {
    /// Opens the file at `path`, and reads its first chunk.
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        let mut header = tar::Header::new_gnu();
        header.set_metadata(&metadata);

        let mut remainder = file.take(metadata.len());
        let mut first_chunk = vec![0; metadata.len().min(CHUNK_BYTES) as usize];
        remainder.read_exact(&mut first_chunk)?;
        Ok(Self {
            header,
            first_chunk,
            remainder,
        })
    }

    /// Appends the file to `builder` as the entry `path`.
    pub fn append_to(mut self, builder: &mut ArchiveBuilder, path: &Path) -> io::Result<()> {
        let content = self.first_chunk.as_slice().chain(self.remainder);
        builder.append_data(&mut self.header, path, content)
    }
}

/// Writes the chunk of each of `responses` to `writer`.
pub async fn receive_chunks<M: Message + Default>(
    mut responses: ResponseStream<M>,
    get_chunk: fn(M) -> Vec<u8>,
    mut writer: impl Write,
) -> Result<()> {
    while let Some(response) = responses.receive_next().await? {
        writer.write_all(&get_chunk(response))?;
    }
    Ok(())
}

/// What [`download_archive`] wrote.
#[derive(Default)]
pub struct DownloadSummary {
    /// The path of the archive's first entry.
    pub first_path: Option<PathBuf>,
    pub file_count: usize,
}

/// Extracts an archive while it is being received, so an error can leave files in
/// `output_directory`.
pub async fn download_archive<M: Message + Default>(
    responses: ResponseStream<M>,
    get_chunk: fn(M) -> Vec<u8>,
    output_directory: &Path,
) -> Result<DownloadSummary> {
    let (pipe_reader, pipe_writer) = io::pipe()?;
    let output_directory = output_directory.to_owned();
    let extraction_task = tokio::task::spawn_blocking(move || {
        let mut summary = DownloadSummary::default();
        extract_archive(pipe_reader, &output_directory, |path| {
            summary.first_path.get_or_insert_with(|| path.to_owned());
            summary.file_count += 1;
        })?;
        Ok(summary)
    });

    // This closes the pipe when it returns, which ends the task.
    let receive_result = receive_chunks(responses, get_chunk, pipe_writer).await;
    let extraction_result = extraction_task.await?;
    match receive_result {
        Err(error) if error.is::<Status>() => Err(error),
        // A broken pipe only means that the extraction failed, and its own error says why.
        _ => extraction_result,
    }
}

/// Extracts an archive into the empty `output_directory`, and passes each path to `on_entry`.
pub fn extract_archive(
    archive: impl Read,
    output_directory: &Path,
    mut on_entry: impl FnMut(&Path),
) -> Result<()> {
    let mut writer = DirectoryWriter::new(output_directory.into());
    let mut reader = BufReader::with_capacity(CHUNK_BYTES as usize, archive);
    let result = read_unlimited_tar(&mut reader, Scrubber::no_op(), &mut |entry| {
        on_entry(entry.path);
        writer.write_entry(entry)
    });

    // The original message is about the service's disk.
    if let Err(error) = &result
        && error.reason() == Reason::DiskFull
    {
        bail!("this machine's disk is full");
    }
    result?;

    // Drain the archive's padding, so that the sender does not get a broken pipe.
    io::copy(&mut reader, &mut io::sink())?;
    Ok(())
}
