//! The audit trail.

use dsh_eval_core::{error::Result, model::audit::AuditEntry};

use super::db::{Db, to_sql_limit};

/// An audit entry with its key. Keys increase in the order of insertion.
pub struct AuditRow {
    pub key: i64,
    pub entry: AuditEntry,
}

impl Db {
    /// Inserts an entry without its outcome, and returns its key.
    pub fn begin_audit_entry(&self, entry: &AuditEntry) -> Result<i64> {
        self.execute_sql(
            "INSERT INTO audit (at, via, verb, subject, trace_id) VALUES (?, ?, ?, ?, ?)",
            (
                entry.at,
                &entry.interface,
                &entry.operation,
                &entry.target,
                &entry.trace_id,
            ),
        )?;
        Ok(self.connection.last_insert_rowid())
    }

    /// Sets the outcome of the entry with `key`.
    pub fn end_audit_entry(&self, key: i64, outcome: &str) -> Result<()> {
        self.execute_sql("UPDATE audit SET outcome = ? WHERE key = ?", (outcome, key))?;
        Ok(())
    }

    /// Lists the entries whose key is less than `key`, newest first.
    pub fn list_audit_entries_before(&self, key: i64, limit: usize) -> Result<Vec<AuditRow>> {
        let sql = "SELECT key, at, via, verb, subject, trace_id, outcome FROM audit
                   WHERE key < ? ORDER BY key DESC LIMIT ?";
        self.query_rows(sql, (key, to_sql_limit(limit)), |row| {
            let entry = AuditEntry {
                at: row.get(1)?,
                interface: row.get(2)?,
                operation: row.get(3)?,
                target: row.get(4)?,
                trace_id: row.get(5)?,
                outcome: row.get(6)?,
            };
            Ok(AuditRow {
                key: row.get(0)?,
                entry,
            })
        })
    }
}
