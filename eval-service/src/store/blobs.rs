//! Inserting, reading and deleting blobs: content that is addressed by its SHA-256.

use std::{
    collections::HashSet,
    io::{Cursor, Read},
    mem,
    time::SystemTime,
};

use dsh_eval_core::{contract::hash, error::Result, files::blob::Blob};

pub use super::blob_storage::{BlobReader, StagedBlob};
use super::{
    blob_storage::{MAX_INLINE_BYTES, create_damage_error},
    db::Db,
    handle::Store,
};

/// A batch is written once it holds this much.
const MAX_BATCH_BYTES: usize = 8 << 20;
/// Counted for each row, so that many empty files also fill a batch.
const ROW_OVERHEAD_BYTES: usize = 1024;

impl Db {
    /// Inserts the row of a small blob. A large blob's file is already in place.
    pub fn insert_blob(&self, staged: &StagedBlob) -> Result<()> {
        if let Some(content) = &staged.inline_content {
            let sql = "INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING";
            self.execute_sql(sql, (&staged.blob.sha, content))?;
        }
        Ok(())
    }
}

impl Store {
    /// Opens a blob whose content has been verified against its hash.
    pub fn open_blob(&self, blob: &Blob) -> Result<Box<dyn BlobReader>> {
        if blob.size > MAX_INLINE_BYTES {
            return self.blobs.open_file(blob);
        }

        let sql = "SELECT content FROM blobs WHERE sha = ?";
        let content: Option<Vec<u8>> =
            self.read(|db| db.query_optional(sql, [&blob.sha], |row| row.get(0)))?;
        match content {
            Some(bytes) if hash::hash_bytes(&bytes) == blob.sha => Ok(Box::new(Cursor::new(bytes))),
            _ => Err(create_damage_error(blob)),
        }
    }

    /// Reads a blob into memory.
    pub fn read_blob(&self, blob: &Blob) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open_blob(blob)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Deletes those of `candidates` that no record references, and returns their size in bytes.
    ///
    /// A file that was written at or after `cutoff` stays, because its writer may be about to
    /// reference it.
    pub fn delete_unreferenced_blobs(
        &self,
        candidates: HashSet<Blob>,
        cutoff: SystemTime,
    ) -> Result<u64> {
        let unreferenced = self.write(move |db| {
            let unreferenced = db.filter_unreferenced_blobs(candidates)?;
            for blob in &unreferenced {
                db.execute_sql("DELETE FROM blobs WHERE sha = ?", [&blob.sha])?;
            }
            Ok(unreferenced)
        })?;

        for blob in &unreferenced {
            self.blobs.remove_file_older_than(blob, cutoff)?;
        }
        Ok(unreferenced.iter().map(|blob| blob.size).sum())
    }
}

/// Inserts many blobs in bounded transactions, which limits memory use and other writers' latency.
pub struct BlobBatch<'a> {
    store: &'a Store,
    pending: Vec<StagedBlob>,
    pending_bytes: usize,
}

impl<'a> BlobBatch<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self {
            store,
            pending: Vec::new(),
            pending_bytes: 0,
        }
    }

    /// Stages `content` and adds it. The blob is readable after the next [`Self::flush`].
    pub fn add_content(&mut self, content: impl Read) -> Result<Blob> {
        let staged = self.store.blobs.stage_content(content)?;
        self.add_staged(staged)
    }

    /// Adds a staged blob. It is readable after the next [`Self::flush`].
    pub fn add_staged(&mut self, staged: StagedBlob) -> Result<Blob> {
        let blob = staged.blob.clone();
        if let Some(content) = &staged.inline_content {
            self.pending_bytes += content.len() + ROW_OVERHEAD_BYTES;
        }
        self.pending.push(staged);

        if self.pending_bytes >= MAX_BATCH_BYTES {
            self.flush()?;
        }
        Ok(blob)
    }

    /// Writes the pending blobs in one transaction.
    pub fn flush(&mut self) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }

        let batch = mem::take(&mut self.pending);
        self.pending_bytes = 0;
        self.store.write(move |db| {
            for staged in &batch {
                db.insert_blob(staged)?;
            }
            Ok(())
        })
    }
}
