//! The annotations of a cell's attempts.

use dsh_eval_core::{
    clock::Millis,
    contract::hash::to_canonical_json,
    error::Result,
    model::{annotation::Annotation, cell::Cell},
};
use rusqlite::params;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{
    columns::{Json, read_json},
    db::{Db, to_sql_limit},
};

/// The length of the hash prefix that detects a duplicate annotation.
const HASH_BYTES: usize = 16;

impl Db {
    /// Annotates the current attempt of `cell`. Returns false if it has an equal annotation.
    pub fn insert_annotation(
        &self,
        cell: &Cell,
        namespace: &str,
        payload: &Value,
        now: Millis,
        author: &str,
    ) -> Result<bool> {
        let hash = Sha256::new()
            .chain_update(namespace)
            .chain_update([0])
            .chain_update(to_canonical_json(payload))
            .finalize();
        let inserted_count = self.execute_sql(
            "INSERT INTO annotations VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            params![
                cell.run.0,
                cell.index,
                cell.attempt,
                &hash[..HASH_BYTES],
                namespace,
                Json(payload),
                now,
                author
            ],
        )?;
        Ok(inserted_count == 1)
    }

    /// Lists the newest `limit` annotations of all attempts of `cell`, oldest first.
    pub fn list_annotations(&self, cell: &Cell, limit: usize) -> Result<Vec<Annotation>> {
        let sql = "SELECT attempt, ns, payload, created_at, author FROM annotations
                   WHERE rowid IN (SELECT rowid FROM annotations WHERE run = ? AND idx = ?
                                   ORDER BY rowid DESC LIMIT ?)
                   ORDER BY rowid";
        self.query_rows(sql, (cell.run.0, cell.index, to_sql_limit(limit)), |row| {
            Ok(Annotation {
                attempt: row.get(0)?,
                ns: row.get(1)?,
                payload: read_json(row, 2)?,
                created_at: row.get(3)?,
                by: row.get(4)?,
            })
        })
    }
}
