//! Accessors for JSON values.

use serde_json::Value;

/// Returns the content of a JSON string. Panics on any other type.
#[track_caller]
pub fn expect_string(value: &Value) -> String {
    match value {
        Value::String(string) => string.clone(),
        _ => panic!("expected a string, got {value}"),
    }
}

/// Returns the elements of a JSON array. Panics on any other type.
#[track_caller]
pub fn expect_array(value: &Value) -> &[Value] {
    match value {
        Value::Array(elements) => elements,
        _ => panic!("expected an array, got {value}"),
    }
}

/// Returns a JSON array that holds the value of `key` in each row.
pub fn get_column<'a>(rows: impl IntoIterator<Item = &'a Value>, key: &str) -> Value {
    rows.into_iter().map(|row| row[key].clone()).collect()
}

/// Returns the object `base` with the top-level members of `overrides` inserted.
pub fn override_members(mut base: Value, overrides: &Value) -> Value {
    for (key, value) in overrides.as_object().unwrap() {
        base[key] = value.clone();
    }
    base
}
