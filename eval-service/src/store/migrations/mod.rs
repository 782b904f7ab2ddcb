//! The ordered steps that bring a database to the current format.
//!
//! `PRAGMA user_version` holds the format, which is the number of steps applied. To change the
//! format, append a step to [`MIGRATIONS`]. A released step never changes.

mod fill_blob_references;

use anyhow::Context;
use dsh_eval_core::error::Result;

use super::db::Db;

/// The step at index `n` migrates format `n` to format `n + 1`.
pub const MIGRATIONS: &[Migration] = &[
    Migration {
        sql: Some(include_str!("1_initial.sql")),
        function: None,
    },
    Migration {
        sql: Some(include_str!("2_blob_references.sql")),
        function: Some(fill_blob_references::fill_blob_references),
    },
];

/// One step from a format to the next.
pub struct Migration {
    pub sql: Option<&'static str>,
    /// Runs after `sql`, against the schema of this step's format.
    pub function: Option<fn(&Db) -> Result<()>>,
}

/// Applies the pending steps in one transaction. Writes nothing if the database is current.
pub fn migrate_database(db: &Db) -> anyhow::Result<()> {
    apply_migrations(db, MIGRATIONS)
}

/// Like [`migrate_database`], with the steps `migrations`.
pub fn apply_migrations(db: &Db, migrations: &[Migration]) -> anyhow::Result<()> {
    let transaction = db.connection.unchecked_transaction()?;
    let format: u32 = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let pending = migrations
        .get(format as usize..)
        .context("this home was written by a newer dsh-eval: upgrade, or choose another home")?;

    for (next_format, migration) in (format + 1..).zip(pending) {
        apply_migration(db, migration)
            .with_context(|| format!("migrate the store to format {next_format}"))?;
        transaction.pragma_update(None, "user_version", next_format)?;
    }
    transaction.commit()?;
    Ok(())
}

fn apply_migration(db: &Db, migration: &Migration) -> anyhow::Result<()> {
    if let Some(sql) = migration.sql {
        db.connection.execute_batch(sql)?;
    }
    if let Some(function) = migration.function {
        function(db)?;
    }
    Ok(())
}
