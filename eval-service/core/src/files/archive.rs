//! File trees as tar archives, plain or compressed with zstd.

use std::{
    cell::RefCell,
    ffi::OsString,
    io::{self, BufReader, Read, Write},
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Component, Path, PathBuf},
};

use tar::{EntryType, Header};
use zstd::zstd_safe::{CCtx, CParameter, DCtx, ResetDirective};

use super::{
    entry::{EntryBody, EntrySource, FileEntry, Sink, TreeEntry},
    quota::WorkspaceQuota,
    scrub::Scrubber,
};
use crate::{
    error::{Error, Result},
    reason::Reason,
    text::quote_text,
};

pub const BAD_ARCHIVE: Reason = Reason::ArchiveInvalid;

thread_local! {
    // Creating a context costs more than packing a small workspace.
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// Writes a compressed archive.
pub fn write_compressed_tar(
    output: impl Write,
    scrubber: &Scrubber,
    source: EntrySource,
) -> Result<()> {
    COMPRESSOR.with_borrow_mut(|context| {
        let _ = context.reset(ResetDirective::SessionOnly);
        let _ = context.set_parameter(CParameter::CompressionLevel(1));
        let _ = context.set_parameter(CParameter::ChecksumFlag(true));
        let mut encoder = zstd::Encoder::with_context(output, context);
        write_tar(&mut encoder, scrubber, source)?;
        encoder.finish()?;
        Ok(())
    })
}

pub fn read_compressed_tar(archive: impl Read, scrubber: &Scrubber, sink: Sink) -> Result<()> {
    DECOMPRESSOR.with_borrow_mut(|context| {
        let _ = context.reset(ResetDirective::SessionOnly);
        let mut decoder = zstd::Decoder::with_context(BufReader::new(archive), context);
        read_tar(&mut decoder, scrubber, sink)?;
        // The checksum comes last.
        io::copy(&mut decoder, &mut io::sink())
            .map(drop)
            .map_err(create_archive_error)
    })
}

pub fn write_tar(output: impl Write, scrubber: &Scrubber, source: EntrySource) -> Result<()> {
    let mut builder = tar::Builder::new(output);
    let redact_path = |path: &Path| read_path(scrubber.redact_reader(path.as_os_str().as_bytes()));
    source(&mut |entry| {
        let mut header = Header::new_gnu();
        header.set_size(0);
        header.set_mode(0o755);
        let path = redact_path(entry.path)?;
        match entry.body {
            EntryBody::Directory => {
                header.set_entry_type(EntryType::Directory);
                builder.append_data(&mut header, path, io::empty())?;
            }
            EntryBody::Link(target) => {
                header.set_entry_type(EntryType::Symlink);
                builder.append_link(&mut header, path, redact_path(target)?)?;
            }
            EntryBody::File(file) => {
                header.set_size(file.size);
                header.set_mode(if file.executable { 0o755 } else { 0o644 });
                header.set_mtime(file.modified.unwrap_or(0));
                builder.append_data(
                    &mut header,
                    path,
                    scrubber.redact_reader(file.content.take(file.size)),
                )?;
            }
        }
        Ok(())
    })?;
    Ok(builder.finish()?)
}

/// Reads a tar archive from any source. Every path stays inside, and the limits of a workspace
/// apply.
pub fn read_tar(archive: impl Read, scrubber: &Scrubber, sink: Sink) -> Result<()> {
    let mut quota = WorkspaceQuota::default();
    read_unlimited_tar(archive, scrubber, &mut |entry| {
        quota.add_entry(
            entry.path,
            if let EntryBody::File(file) = &entry.body {
                file.size
            } else {
                0
            },
        )?;
        sink(entry)
    })
}

/// Like [`read_tar`], without the limits.
pub fn read_unlimited_tar(archive: impl Read, scrubber: &Scrubber, sink: Sink) -> Result<()> {
    let mut archive = tar::Archive::new(archive);
    for entry in archive.entries().map_err(create_archive_error)? {
        let mut entry = entry.map_err(create_archive_error)?;
        let raw_path = read_path(scrubber.restore_reader(&*entry.path_bytes()))?;
        let path: PathBuf = raw_path
            .components()
            .filter(|component| *component != Component::CurDir)
            .collect();
        if !path
            .components()
            .all(|component| matches!(component, Component::Normal(_)))
        {
            return Err(create_path_error(&raw_path, "leads out of its directory"));
        }

        match entry.header().entry_type() {
            EntryType::XGlobalHeader => {}
            EntryType::Directory if path.as_os_str().is_empty() => {}
            EntryType::Directory => sink(TreeEntry {
                path: &path,
                body: EntryBody::Directory,
            })?,
            EntryType::Symlink => {
                let target = entry.link_name_bytes().unwrap_or_default();
                let target = read_path(scrubber.restore_reader(&*target))?;
                sink(TreeEntry {
                    path: &path,
                    body: EntryBody::Link(&target),
                })?;
            }
            EntryType::Regular | EntryType::GNUSparse => {
                send_file(&mut entry, &path, scrubber, sink)?
            }
            _ => {
                let message = "is neither a file, a directory nor a symbolic link";
                return Err(create_path_error(&raw_path, message));
            }
        }
    }
    Ok(())
}

fn send_file(
    entry: &mut tar::Entry<impl Read>,
    path: &Path,
    scrubber: &Scrubber,
    sink: Sink,
) -> Result<()> {
    let size = entry.size();
    let executable = entry.header().mode().is_ok_and(|mode| mode & 0o100 != 0);
    let modified = entry.header().mtime().ok().filter(|time| *time > 0);

    let mut reader = ExactReader {
        inner: entry,
        remaining_bytes: size,
        has_failed: false,
    };
    let content = &mut scrubber.restore_reader(&mut reader);
    let result = sink(TreeEntry {
        path,
        body: EntryBody::File(FileEntry {
            executable,
            size,
            modified,
            content,
        }),
    });
    if reader.has_failed {
        return Err(create_archive_error(io::ErrorKind::UnexpectedEof.into()));
    }
    result
}

fn create_path_error(path: &Path, predicate: &str) -> Error {
    let message = format!("{} {predicate}", quote_text(&path.to_string_lossy()));
    Error::invalid_argument(Reason::PathNotAllowed, message)
}

fn create_archive_error(error: io::Error) -> Error {
    Error::invalid_argument(
        BAD_ARCHIVE,
        format!(
            "the archive is cut short or is not a tar archive ({})",
            error.kind()
        ),
    )
}

pub fn read_path(mut bytes: impl Read) -> io::Result<PathBuf> {
    let mut path = Vec::new();
    bytes.read_to_end(&mut path)?;
    Ok(OsString::from_vec(path).into())
}

/// Reports an error where the tar reader would silently truncate a file.
struct ExactReader<R> {
    inner: R,
    remaining_bytes: u64,
    has_failed: bool,
}

impl<R: Read> Read for ExactReader<R> {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        let result = match self.inner.read(output) {
            Ok(0) if self.remaining_bytes > 0 && !output.is_empty() => {
                Err(io::ErrorKind::UnexpectedEof.into())
            }
            result => result,
        };
        self.has_failed = result.is_err();
        result.inspect(|length| self.remaining_bytes -= *length as u64)
    }
}
