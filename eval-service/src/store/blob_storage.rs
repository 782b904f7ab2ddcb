//! Hashing content, and the files of large blobs.
//!
//! A small blob is staged in memory and becomes a row. A large blob is a file, which is synced
//! before any row references it.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Cursor, Read, Seek, Write},
    mem,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    time::SystemTime,
};

use dsh_eval_core::{
    contract::hash,
    error::{Error, ErrorKind, Result},
    files::blob::Blob,
    reason::Reason,
};
use quick_cache::sync::Cache;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::home::Home;

/// The largest blob that is stored in the database. It is part of the stored format, because a
/// reader locates a blob by its size.
pub const MAX_INLINE_BYTES: u64 = 256 << 10;
const VERIFIED_FILE_CAPACITY: usize = 10_000;
const FILE_BUFFER_BYTES: usize = 128 << 10;

/// Hashed content that is ready for `Db::insert_blob`.
#[derive(Clone, Debug)]
pub struct StagedBlob {
    pub blob: Blob,
    /// `None` if the content is in a file.
    pub(super) inline_content: Option<Vec<u8>>,
}

/// A seekable reader of a blob's content.
pub trait BlobReader: Read + Seek + Send {}

impl<T: Read + Seek + Send> BlobReader for T {}

/// The directory of large blobs, each named by its SHA-256.
pub struct BlobStorage {
    directory: PathBuf,
    scratch_directory: PathBuf,
    /// By SHA-256, the fingerprint that a file had when its hash was last verified.
    verified_files: Cache<String, FileFingerprint>,
}

/// Hashes what is written to it, and spills to a file beyond [`MAX_INLINE_BYTES`].
pub struct BlobWriter<'a> {
    storage: &'a BlobStorage,
    hasher: Sha256,
    size: u64,
    inline_content: Vec<u8>,
    file: Option<BufWriter<NamedTempFile>>,
}

/// File metadata that changes whenever the content does.
#[derive(Clone, Copy, PartialEq)]
struct FileFingerprint {
    size: u64,
    ctime_seconds: i64,
    ctime_nanoseconds: i64,
}

impl BlobStorage {
    pub(super) fn new(home: &Home) -> Self {
        Self {
            directory: home.blob_directory(),
            scratch_directory: home.scratch_directory(),
            verified_files: Cache::new(VERIFIED_FILE_CAPACITY),
        }
    }

    /// Starts a blob whose content is produced incrementally.
    pub fn create_writer(&self) -> BlobWriter<'_> {
        BlobWriter {
            storage: self,
            hasher: Sha256::new(),
            size: 0,
            inline_content: Vec::new(),
            file: None,
        }
    }

    /// Reads `content` to its end and stages it.
    pub fn stage_content(&self, mut content: impl Read) -> Result<StagedBlob> {
        let mut writer = self.create_writer();
        io::copy(&mut content, &mut writer)?;
        writer.finish()
    }

    /// Opens a blob that need not have been inserted yet.
    pub fn open_staged<'a>(&self, staged: &'a StagedBlob) -> Result<Box<dyn BlobReader + 'a>> {
        match &staged.inline_content {
            Some(bytes) => Ok(Box::new(Cursor::new(bytes))),
            None => self.open_file(&staged.blob),
        }
    }

    pub(super) fn open_file(&self, blob: &Blob) -> Result<Box<dyn BlobReader>> {
        let path = self.directory.join(&blob.sha);
        let mut file = File::open(path).map_err(|_| create_damage_error(blob))?;

        // A reader may stop before any checksum, so the file is hashed before its first use.
        let fingerprint = FileFingerprint::from_file(&file)?;
        if self.verified_files.get(&blob.sha) != Some(fingerprint) {
            if hash::hash_reader(&mut file)? != blob.sha {
                return Err(create_damage_error(blob));
            }
            self.verified_files.insert(blob.sha.clone(), fingerprint);
            file.rewind()?;
        }
        Ok(Box::new(file))
    }

    /// Removes the file of `blob`, if it has one that was last written before `cutoff`.
    pub(super) fn remove_file_older_than(&self, blob: &Blob, cutoff: SystemTime) -> io::Result<()> {
        let path = self.directory.join(&blob.sha);
        let modified = path.metadata().and_then(|metadata| metadata.modified());
        if modified.is_ok_and(|modified| modified < cutoff) {
            fs::remove_file(path)?;
        }
        Ok(())
    }

    /// Durably moves a temporary file to the path of `blob`.
    fn persist_file(&self, file: NamedTempFile, blob: &Blob) -> io::Result<()> {
        file.as_file().sync_all()?;
        let file = file
            .persist(self.directory.join(&blob.sha))
            .map_err(|failure| failure.error)?;

        let fingerprint = FileFingerprint::from_file(&file)?;
        self.verified_files.insert(blob.sha.clone(), fingerprint);
        File::open(&self.directory)?.sync_all()
    }
}

impl BlobWriter<'_> {
    /// Completes the blob. A large one is durable when this returns.
    pub fn finish(self) -> Result<StagedBlob> {
        let blob = Blob {
            sha: hex::encode(self.hasher.finalize()),
            size: self.size,
        };
        let Some(file) = self.file else {
            return Ok(StagedBlob {
                blob,
                inline_content: Some(self.inline_content),
            });
        };

        let file = file.into_inner().map_err(io::IntoInnerError::into_error)?;
        self.storage.persist_file(file, &blob)?;
        Ok(StagedBlob {
            blob,
            inline_content: None,
        })
    }
}

impl Write for BlobWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.hasher.update(bytes);
        self.size += bytes.len() as u64;

        if self.file.is_none() && self.size > MAX_INLINE_BYTES {
            let file = NamedTempFile::new_in(&self.storage.scratch_directory)?;
            let file = self
                .file
                .insert(BufWriter::with_capacity(FILE_BUFFER_BYTES, file));
            file.write_all(&mem::take(&mut self.inline_content))?;
        }

        match &mut self.file {
            Some(file) => file.write_all(bytes)?,
            None => self.inline_content.extend_from_slice(bytes),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl FileFingerprint {
    fn from_file(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        Ok(Self {
            size: metadata.len(),
            ctime_seconds: metadata.ctime(),
            ctime_nanoseconds: metadata.ctime_nsec(),
        })
    }
}

/// The error for a blob that is missing or does not match its hash.
pub fn create_damage_error(blob: &Blob) -> Error {
    let message = format!(
        "the stored content {:.12} is missing or damaged; \
         restore the home's blobs directory from a backup",
        blob.sha
    );
    Error::Refused {
        kind: ErrorKind::DataLoss,
        reason: Reason::ArchiveDamaged,
        message,
    }
}
