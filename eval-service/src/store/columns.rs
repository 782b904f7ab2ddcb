//! Conversions between columns and Rust values.

use std::str::FromStr;

use dsh_eval_core::model::job::Job;
use rusqlite::{
    Row, ToSql,
    types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef},
};
use serde::{Serialize, de::DeserializeOwned};

/// A column that holds JSON. `T` is a type of [`super::format`], or free-form JSON.
pub struct Json<T>(pub T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        let text = serde_json::to_string(&self.0)
            .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?;
        text.into_sql(parameter)
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?)
            .map(Json)
            .map_err(FromSqlError::other)
    }
}

/// A column that holds the name of an enum variant.
pub struct EnumName<T>(pub T);

impl<T: Copy + Into<&'static str>> ToSql for EnumName<T> {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        self.0.into().to_sql(parameter)
    }
}

impl<T: FromStr<Err = strum::ParseError>> FromSql for EnumName<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value
            .as_str()?
            .parse()
            .map(EnumName)
            .map_err(FromSqlError::other)
    }
}

/// Parses a JSON column as `T`.
pub fn read_json<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    let Json(value) = row.get(column)?;
    Ok(value)
}

/// Reads a job from its state in `column` and its detail in the next column.
pub fn read_job(row: &Row, column: usize) -> rusqlite::Result<Option<Job>> {
    let Some(EnumName(state)) = row.get(column)? else {
        return Ok(None);
    };
    let detail = row.get(column + 1)?;
    Ok(Some(Job { state, detail }))
}
