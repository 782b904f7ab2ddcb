//! Format 2: fills `blob_references` from the records of format 1.

use std::collections::BTreeSet;

use dsh_eval_core::{error::Result, model::key::RunKey};
use rusqlite::Row;
use serde::de::DeserializeOwned;

use crate::store::{
    blob_references::BlobOwner,
    db::{Db, convert_sql_error},
    format::{BlobReferences, StoredAttempt, StoredFileEntry, StoredRunSpec, StoredTaskSnapshot},
};

const SHA256_HEX_LENGTH: usize = 64;

pub fn fill_blob_references(db: &Db) -> Result<()> {
    let sql = "SELECT spec, run FROM run_specs";
    add_references::<StoredRunSpec>(db, sql, read_run_owner)?;

    let sql = "SELECT kit, run FROM run_items";
    add_references::<StoredTaskSnapshot>(db, sql, read_run_owner)?;

    let sql = "SELECT record, run, idx, attempt FROM attempts";
    add_references::<StoredAttempt>(db, sql, |row| {
        Ok(BlobOwner::from_attempt(
            RunKey(row.get(1)?),
            row.get(2)?,
            row.get(3)?,
        ))
    })?;

    let sql = "SELECT record, name FROM contents";
    add_references::<Vec<StoredFileEntry>>(db, sql, |row| {
        Ok(BlobOwner::from_content(&row.get::<_, String>(1)?))
    })
}

/// Adds the references of each row of `sql`, whose first column holds a `Record` as JSON.
fn add_references<Record: DeserializeOwned + BlobReferences>(
    db: &Db,
    sql: &str,
    read_owner: impl Fn(&Row) -> rusqlite::Result<BlobOwner>,
) -> Result<()> {
    let mut statement = db.prepare_statement(sql)?;
    let mut rows = statement.query([]).map_err(convert_sql_error)?;
    while let Some(row) = rows.next().map_err(convert_sql_error)? {
        let owner = read_owner(row).map_err(convert_sql_error)?;
        // Read as bytes, because a damaged record need not be UTF-8.
        let column = row.get_ref(0).map_err(convert_sql_error)?;
        let json = column.as_bytes().unwrap_or_default();

        match serde_json::from_slice::<Record>(json) {
            Ok(record) => db.add_blob_references(&owner, record.list_blob_hashes())?,
            Err(error) => {
                tracing::warn!(
                    ?owner,
                    %error,
                    "a stored record is damaged; every SHA-256 in its text counts as a reference"
                );
                db.add_blob_references(&owner, scan_for_hashes(json))?;
            }
        }
    }
    Ok(())
}

fn read_run_owner(row: &Row) -> rusqlite::Result<BlobOwner> {
    Ok(BlobOwner::from_run_inputs(RunKey(row.get(1)?)))
}

/// Returns every substring of `text` that could be a SHA-256. A false match only retains a blob.
fn scan_for_hashes(text: &[u8]) -> BTreeSet<&str> {
    text.split(|byte| !byte.is_ascii_hexdigit())
        .flat_map(|digits| digits.windows(SHA256_HEX_LENGTH))
        .filter_map(|window| str::from_utf8(window).ok())
        .collect()
}
