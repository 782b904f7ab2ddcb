//! The table of which record references which blob. Each write of a record keeps it current.

use std::collections::{BTreeSet, HashSet};

use dsh_eval_core::{error::Result, files::blob::Blob, model::key::RunKey};

use super::{
    columns::Json,
    db::{Db, convert_sql_error},
};

/// The `owner` column: a record that references blobs. All owners of one run share a prefix.
#[derive(Debug)]
pub struct BlobOwner(String);

impl BlobOwner {
    /// A run's spec and all its task snapshots. They never change, and as one owner they need one
    /// row for a file that many tasks share.
    pub fn from_run_inputs(run: RunKey) -> Self {
        Self(format!("run/{}/inputs", run.0))
    }

    pub fn from_attempt(run: RunKey, cell_index: u32, attempt_number: u32) -> Self {
        Self(format!(
            "run/{}/attempt/{cell_index}/{attempt_number}",
            run.0
        ))
    }

    /// A row of `contents`.
    pub fn from_content(name: &str) -> Self {
        Self(format!("content/{name}"))
    }
}

impl Db {
    /// Adds `hashes` to the references of `owner`.
    pub(super) fn add_blob_references(
        &self,
        owner: &BlobOwner,
        hashes: BTreeSet<&str>,
    ) -> Result<()> {
        let sql = "INSERT INTO blob_references VALUES (?, ?) ON CONFLICT DO NOTHING";
        let mut statement = self.prepare_statement(sql)?;
        for sha in hashes {
            statement
                .execute((&owner.0, sha))
                .map_err(convert_sql_error)?;
        }
        Ok(())
    }

    /// Makes `hashes` the only references of `owner`. Writes only the rows that differ.
    pub(super) fn replace_blob_references(
        &self,
        owner: &BlobOwner,
        mut hashes: BTreeSet<&str>,
    ) -> Result<()> {
        let sql = "SELECT sha FROM blob_references WHERE owner = ?";
        for sha in self.query_column::<String>(sql, [&owner.0])? {
            let is_still_referenced = hashes.remove(sha.as_str());
            if !is_still_referenced {
                let sql = "DELETE FROM blob_references WHERE owner = ? AND sha = ?";
                self.execute_sql(sql, (&owner.0, sha))?;
            }
        }
        self.add_blob_references(owner, hashes)
    }

    /// Deletes the references of a run's inputs and attempts.
    pub(super) fn delete_run_blob_references(&self, run: RunKey) -> Result<()> {
        // '0' follows '/' in ASCII, so this range is the owners with the prefix `run/<key>/`.
        let start = format!("run/{}/", run.0);
        let end = format!("run/{}0", run.0);
        let sql = "DELETE FROM blob_references WHERE owner >= ? AND owner < ?";
        self.execute_sql(sql, (start, end))?;
        Ok(())
    }

    /// Returns those of `blobs` that no record references.
    pub(super) fn filter_unreferenced_blobs(
        &self,
        mut blobs: HashSet<Blob>,
    ) -> Result<HashSet<Blob>> {
        if blobs.is_empty() {
            return Ok(blobs);
        }

        let hashes: Vec<&str> = blobs.iter().map(|blob| blob.sha.as_str()).collect();
        let sql = "SELECT DISTINCT sha FROM blob_references
                   WHERE sha IN (SELECT value FROM json_each(?))";
        let referenced = HashSet::<String>::from_iter(self.query_column(sql, [Json(hashes)])?);

        blobs.retain(|blob| !referenced.contains(&blob.sha));
        Ok(blobs)
    }
}
