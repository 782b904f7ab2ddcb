//! The open store, and its read and write transactions.

use std::path::{Path, PathBuf};

use anyhow::Context;
use dsh_eval_core::error::Result;
use parking_lot::Mutex;

use super::{
    blob_storage::BlobStorage,
    db::{Db, convert_sql_error},
    home::Home,
    migrations,
    writer::{PendingWrite, Writer},
};

/// A read connection is closed after use if this many are idle.
const MAX_IDLE_READERS: usize = 16;
const WRITER_PRAGMAS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA foreign_keys = ON;
    PRAGMA journal_size_limit = 67108864;";

/// The database and the blobs of a home. Dropping it commits the submitted changes.
pub struct Store {
    pub blobs: BlobStorage,
    /// Held by an import, a backup or a prune, which must not overlap.
    pub bulk_lock: Mutex<()>,
    database_path: PathBuf,
    idle_readers: Mutex<Vec<Db>>,
    writer: Writer,
}

impl Store {
    /// Opens the store of `home`, and migrates it to the current format.
    pub fn open(home: &Home) -> anyhow::Result<Self> {
        let database_path = home.database_path();
        let db = Db::open(&database_path).context("open the store")?;
        db.connection.execute_batch(WRITER_PRAGMAS)?;
        migrations::migrate_database(&db)?;

        Ok(Self {
            blobs: BlobStorage::new(home),
            bulk_lock: Mutex::default(),
            database_path,
            idle_readers: Mutex::default(),
            writer: Writer::spawn(db)?,
        })
    }

    /// Runs `query` in a read transaction, which sees one consistent state.
    pub fn read<T>(&self, query: impl FnOnce(&Db) -> Result<T>) -> Result<T> {
        let db = self.acquire_reader()?;
        db.execute_sql("BEGIN", [])?;
        let result = query(&db);

        if db.execute_sql("COMMIT", []).is_ok() {
            self.release_reader(db);
        }
        result
    }

    /// Applies `change` atomically, and returns once it is durable.
    pub fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Db) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.submit_write(change).wait()
    }

    /// Queues `change` without waiting. Changes are applied in the order of their submission.
    pub fn submit_write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Db) -> Result<T> + Send + 'static,
    ) -> PendingWrite<T> {
        self.writer.submit_change(change)
    }

    /// Copies one consistent state of the database to the new file `path`, without blocking writes.
    pub fn copy_database(&self, path: &Path) -> Result<()> {
        let db = Db::open(&self.database_path).map_err(convert_sql_error)?;
        db.execute_sql("VACUUM INTO ?", [path.to_string_lossy()])?;
        Ok(())
    }

    fn acquire_reader(&self) -> Result<Db> {
        if let Some(db) = self.idle_readers.lock().pop() {
            return Ok(db);
        }

        let db = Db::open(&self.database_path).map_err(convert_sql_error)?;
        db.connection
            .execute_batch("PRAGMA query_only = ON")
            .map_err(convert_sql_error)?;
        Ok(db)
    }

    fn release_reader(&self, db: Db) {
        let mut idle_readers = self.idle_readers.lock();
        if idle_readers.len() < MAX_IDLE_READERS {
            idle_readers.push(db);
        }
    }
}
