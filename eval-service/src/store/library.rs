//! Dataset registrations, harness definitions, conditions and named file lists.

use dsh_eval_core::{
    error::Result,
    files::blob::StoredFile,
    model::{harness::HarnessDefinition, registration::Registration},
};
use rusqlite::{Row, params};

use super::{
    blob_references::BlobOwner,
    columns::{Json, read_json},
    db::{Db, to_sql_limit},
    format::{
        BlobReferences, StoredFileEntry, StoredHarnessDefinition, StoredRegistration, convert_each,
    },
};

const SELECT_CONDITIONS: &str =
    "SELECT id, declaration, lock, locked_harness, needs_own_provision FROM conditions";

/// A condition of the library, with its documents as their original bytes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConditionRecord {
    pub id: String,
    pub declaration: Vec<u8>,
    pub lock: Option<Vec<u8>>,
    /// The hash that the harness definition had when the lock was created.
    pub locked_harness_hash: Option<String>,
    /// Whether a draft chose its endpoint or its permissions, so that approving a run must not
    /// provision it.
    pub needs_explicit_provision: bool,
}

impl Db {
    pub fn find_registration(&self, id: &str) -> Result<Option<Registration>> {
        let sql = "SELECT record FROM registrations WHERE id = ?";
        self.query_optional(sql, [id], read_registration)
    }

    /// Lists the registrations, ordered by id.
    pub fn list_registrations(&self) -> Result<Vec<Registration>> {
        let sql = "SELECT record FROM registrations ORDER BY id";
        self.query_rows(sql, [], read_registration)
    }

    /// Inserts or replaces a registration.
    pub fn put_registration(&self, registration: &Registration) -> Result<()> {
        let stored = StoredRegistration::from(registration);
        let sql = "REPLACE INTO registrations VALUES (?, ?)";
        self.execute_sql(sql, (&registration.id, Json(stored)))?;
        Ok(())
    }

    pub fn find_harness(&self, name: &str) -> Result<Option<HarnessDefinition>> {
        let sql = "SELECT record FROM harnesses WHERE name = ?";
        self.query_optional(sql, [name], read_harness)
    }

    /// Lists the harness definitions, ordered by name.
    pub fn list_harnesses(&self) -> Result<Vec<HarnessDefinition>> {
        let sql = "SELECT record FROM harnesses ORDER BY name";
        self.query_rows(sql, [], read_harness)
    }

    /// Inserts or replaces a harness definition.
    pub fn put_harness(&self, harness: &HarnessDefinition) -> Result<()> {
        let stored = StoredHarnessDefinition::from(harness);
        let sql = "REPLACE INTO harnesses VALUES (?, ?)";
        self.execute_sql(sql, (&harness.name, Json(stored)))?;
        Ok(())
    }

    /// Returns the file list `name`: instructions, a skill pack or the output of a setup command.
    pub fn find_content(&self, name: &str) -> Result<Option<Vec<StoredFile>>> {
        let sql = "SELECT record FROM contents WHERE name = ?";
        self.query_optional(sql, [name], |row| {
            read_json::<Vec<StoredFileEntry>>(row, 0).map(convert_each)
        })
    }

    /// Inserts or replaces the file list `name`.
    pub fn put_content(&self, name: &str, files: &[StoredFile]) -> Result<()> {
        let stored: Vec<StoredFileEntry> = convert_each(files);
        self.execute_sql("REPLACE INTO contents VALUES (?, ?)", (name, Json(&stored)))?;
        self.replace_blob_references(&BlobOwner::from_content(name), stored.list_blob_hashes())
    }

    pub fn find_condition(&self, id: &str) -> Result<Option<ConditionRecord>> {
        let sql = format!("{SELECT_CONDITIONS} WHERE id = ?");
        self.query_optional(&sql, [id], read_condition)
    }

    /// Lists the conditions whose id sorts after `id`, ordered by id.
    pub fn list_conditions_after(&self, id: &str, limit: usize) -> Result<Vec<ConditionRecord>> {
        let sql = format!("{SELECT_CONDITIONS} WHERE id > ? ORDER BY id LIMIT ?");
        self.query_rows(&sql, (id, to_sql_limit(limit)), read_condition)
    }

    pub fn count_conditions(&self) -> Result<u32> {
        self.query_value("SELECT count(*) FROM conditions", [])
    }

    /// Inserts or replaces a condition.
    pub fn put_condition(&self, condition: &ConditionRecord) -> Result<()> {
        self.execute_sql(
            "REPLACE INTO conditions VALUES (?, ?, ?, ?, ?)",
            params![
                condition.id,
                condition.declaration,
                condition.lock,
                condition.locked_harness_hash,
                condition.needs_explicit_provision
            ],
        )?;
        Ok(())
    }
}

fn read_registration(row: &Row) -> rusqlite::Result<Registration> {
    read_json::<StoredRegistration>(row, 0).map(Registration::from)
}

fn read_harness(row: &Row) -> rusqlite::Result<HarnessDefinition> {
    read_json::<StoredHarnessDefinition>(row, 0).map(HarnessDefinition::from)
}

fn read_condition(row: &Row) -> rusqlite::Result<ConditionRecord> {
    Ok(ConditionRecord {
        id: row.get(0)?,
        declaration: row.get(1)?,
        lock: row.get(2)?,
        locked_harness_hash: row.get(3)?,
        needs_explicit_provision: row.get(4)?,
    })
}
