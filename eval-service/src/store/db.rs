//! A database connection, and the helpers that every query uses.

use std::{path::Path, time::Duration};

use dsh_eval_core::error::{Error, Result};
use rusqlite::{
    CachedStatement, Connection, ErrorCode, OptionalExtension, Params, Row, config::DbConfig,
    types::FromSql,
};

const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
const STATEMENT_CACHE_CAPACITY: usize = 128;

/// A connection inside a transaction. The query modules of the store add its methods.
pub struct Db {
    pub(super) connection: Connection,
}

impl Db {
    pub(super) fn open(path: &Path) -> rusqlite::Result<Self> {
        let connection = Connection::open(path)?;
        connection.busy_timeout(BUSY_TIMEOUT)?;
        connection.set_prepared_statement_cache_capacity(STATEMENT_CACHE_CAPACITY);
        // Without this, SQLite recompiles a statement whenever a LIMIT or a range is rebound.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        connection.execute_batch("PRAGMA temp_store = MEMORY")?;
        Ok(Self { connection })
    }

    pub(super) fn prepare_statement(&self, sql: &str) -> Result<CachedStatement<'_>> {
        self.connection
            .prepare_cached(sql)
            .map_err(convert_sql_error)
    }

    /// Returns the number of changed rows.
    pub(super) fn execute_sql(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.prepare_statement(sql)?
            .execute(params)
            .map_err(convert_sql_error)
    }

    /// Reads the first row of a query. No row is a fault.
    pub(super) fn query_row<T>(
        &self,
        sql: &str,
        params: impl Params,
        read_row: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<T> {
        self.prepare_statement(sql)?
            .query_row(params, read_row)
            .map_err(convert_sql_error)
    }

    /// Reads the first column of the first row of a query. No row is a fault.
    pub(super) fn query_value<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<T> {
        self.query_row(sql, params, |row| row.get(0))
    }

    /// Reads the first row of a query, if it has one.
    pub(super) fn query_optional<T>(
        &self,
        sql: &str,
        params: impl Params,
        read_row: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        self.prepare_statement(sql)?
            .query_row(params, read_row)
            .optional()
            .map_err(convert_sql_error)
    }

    /// Reads every row of a query.
    pub(super) fn query_rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read_row: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        self.prepare_statement(sql)?
            .query_map(params, read_row)
            .and_then(Iterator::collect)
            .map_err(convert_sql_error)
    }

    /// Reads the first column of every row of a query.
    pub(super) fn query_column<T: FromSql>(
        &self,
        sql: &str,
        params: impl Params,
    ) -> Result<Vec<T>> {
        self.query_rows(sql, params, |row| row.get(0))
    }
}

/// Converts a row limit to the integer type of SQLite.
pub(super) fn to_sql_limit(limit: usize) -> i64 {
    i64::try_from(limit).unwrap_or(i64::MAX)
}

pub(super) fn convert_sql_error(error: rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => Error::disk_full(),
        _ => Error::Fault(anyhow::Error::new(error).context("use the store")),
    }
}
