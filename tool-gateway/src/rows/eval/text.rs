//! Rendering a result as the compact text that a model reads: a line for each key, a table for each
//! list of objects, and nothing for nulls.

use std::borrow::Cow;

use serde_json::Value;

use crate::registry::JsonObject;

const SHA256_DIGITS: usize = 64;
/// A table abbreviates a SHA-256 to this many digits.
const SHORT_HASH_DIGITS: usize = 12;

/// Renders a tool's structured result.
pub fn render_result(value: &Value) -> String {
    let Some(members) = value.as_object() else {
        return format_inline(value).into_owned();
    };

    let mut output = String::new();
    let mut empty_list_keys = Vec::new();
    for (index, (key, member)) in members.iter().enumerate() {
        let is_last = index + 1 == members.len();
        match member {
            // No member follows, so a file's content needs no escaping.
            Value::String(text) if is_last && text.contains('\n') => {
                output.extend([key, ":\n", text]);
            }
            Value::Array(elements) if elements.is_empty() => empty_list_keys.push(key.as_str()),
            _ => write_member(&mut output, "", key, member),
        }
    }

    if !empty_list_keys.is_empty() {
        output.extend(["empty: ", &empty_list_keys.join(", "), "\n"]);
    }
    output
}

fn write_member(output: &mut String, indent: &str, key: &str, value: &Value) {
    if is_blank(value) {
        return;
    }
    match value {
        Value::Array(rows) if rows.iter().all(Value::is_object) => {
            write_table(output, indent, key, rows);
        }
        Value::Array(elements) if elements.iter().any(is_text_with_spaces) => {
            output.extend([indent, key, ":\n"]);
            for element in elements {
                output.extend([indent, "- ", &format_inline(element), "\n"]);
            }
        }
        Value::Object(members) if !members.values().all(is_single_token) => {
            output.extend([indent, key, ":\n"]);
            let nested_indent = format!("{indent}  ");
            for (nested_key, member) in members {
                write_member(output, &nested_indent, nested_key, member);
            }
        }
        _ => output.extend([indent, key, ": ", &format_inline(value), "\n"]),
    }
}

/// A table's column, with one value per row.
struct Column<'a> {
    name: String,
    values: Vec<&'a Value>,
}

impl Column<'_> {
    fn is_constant(&self) -> bool {
        self.values.len() > 1 && self.values.iter().all(|value| *value == self.values[0])
    }

    /// Whether this column duplicates `earlier`, as `labels.task` does `task`.
    fn is_duplicate_of(&self, earlier: &Column) -> bool {
        let last_segment = self.name.rsplit('.').next();
        let mut value_pairs = earlier.values.iter().zip(&self.values);
        last_segment == Some(&earlier.name)
            && value_pairs
                .all(|(left, right)| left == right || format_inline(left) == format_inline(right))
    }
}

/// Writes `rows` as a table. A column with the same value in every row moves to the heading.
fn write_table(output: &mut String, indent: &str, key: &str, rows: &[Value]) {
    let mut columns = Vec::new();
    let root_column = Column {
        name: String::new(),
        values: rows.iter().collect(),
    };
    flatten_column(root_column, &mut columns);

    let mut constants = Vec::new();
    let mut table_columns = Vec::new();
    for (index, column) in columns.iter().enumerate() {
        // The first column identifies the row, so it always stays.
        if index > 0 && column.is_constant() {
            constants.push(format!("{}={}", column.name, format_cell(column.values[0])));
        } else {
            table_columns.push(column);
        }
    }

    output.push_str(&format!("{indent}{key} ({})", rows.len()));
    if !constants.is_empty() {
        output.extend([", each with ", &constants.join("; ")]);
    }
    output.push_str(":\n");

    let names = table_columns.iter().map(|column| Cow::from(&column.name));
    write_row(output, indent, names);
    for row_index in 0..rows.len() {
        let cells = table_columns
            .iter()
            .map(|column| format_cell(column.values[row_index]));
        write_row(output, indent, cells);
    }
}

fn write_row<'a>(output: &mut String, indent: &str, cells: impl Iterator<Item = Cow<'a, str>>) {
    output.push_str(indent);
    for (index, cell) in cells.enumerate() {
        if index > 0 {
            output.push_str(" | ");
        }
        output.push_str(&cell);
    }
    output.push('\n');
}

/// Appends `column` to `columns`, or one column per key if its values are objects of one shape.
/// Blank and duplicate columns are dropped.
fn flatten_column<'a>(column: Column<'a>, columns: &mut Vec<Column<'a>>) {
    let Some(keys) = list_nested_keys(&column) else {
        let is_redundant = column.values.iter().all(|value| is_blank(value))
            || columns
                .iter()
                .any(|earlier| column.is_duplicate_of(earlier));
        if !is_redundant {
            columns.push(column);
        }
        return;
    };

    // Rows nearly always have the same keys in the same order, so a cursor into each row avoids
    // most lookups.
    let mut cursors: Vec<_> = column
        .values
        .iter()
        .map(|value| value.as_object().into_iter().flatten())
        .collect();
    for key in keys {
        let mut values = Vec::with_capacity(cursors.len());
        for (&row, cursor) in column.values.iter().zip(&mut cursors) {
            match cursor.next() {
                Some((next_key, member)) if next_key == key => values.push(member),
                _ => values.push(&row[key]),
            }
        }

        let name = if column.name.is_empty() {
            key.clone()
        } else {
            format!("{}.{key}", column.name)
        };
        flatten_column(Column { name, values }, columns);
    }
}

/// Lists the keys into which `column` is split, or returns `None` if it stays one column. Only the
/// root column, which has no name, is split even if its objects have different keys.
fn list_nested_keys<'a>(column: &Column<'a>) -> Option<Vec<&'a String>> {
    let objects: Vec<&JsonObject> = column
        .values
        .iter()
        .filter_map(|value| value.as_object())
        .collect();
    let widest_object = *objects.iter().max_by_key(|object| object.len())?;

    let mut keys: Vec<&String> = widest_object.keys().collect();
    for object in objects {
        if object.keys().eq(widest_object.keys()) {
            continue;
        }
        if !column.name.is_empty() {
            return None;
        }
        for key in object.keys() {
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
    }
    Some(keys)
}

fn format_cell(value: &Value) -> Cow<'_, str> {
    match value.as_str() {
        Some(text) if is_sha256(text) => text[..SHORT_HASH_DIGITS].into(),
        _ => format_inline(value),
    }
}

/// Formats `value` on one line. Text that could be mistaken for a row or column break is quoted.
fn format_inline(value: &Value) -> Cow<'_, str> {
    if is_blank(value) {
        return "-".into();
    }
    let needs_quotes = |character: char| character.is_control() || character == '|';
    match value {
        Value::String(text) if !text.contains(needs_quotes) => text.into(),
        Value::Array(elements) => {
            let parts: Vec<_> = elements.iter().map(format_list_element).collect();
            parts.join(", ").into()
        }
        Value::Object(members) => {
            let pairs: Vec<_> = members
                .iter()
                .filter(|(_, member)| !is_blank(member))
                .map(|(key, member)| format!("{key}={}", format_inline(member)))
                .collect();
            pairs.join(" ").into()
        }
        scalar => scalar.to_string().into(),
    }
}

/// Formats an object as `first (second; third)`, and any other value inline.
fn format_list_element(element: &Value) -> Cow<'_, str> {
    let Some(members) = element.as_object() else {
        return format_inline(element);
    };
    let mut parts = members
        .values()
        .filter(|member| !is_blank(member))
        .map(format_inline);
    let first_part = parts.next().unwrap_or_default();
    let other_parts: Vec<_> = parts.collect();
    format!("{first_part} ({})", other_parts.join("; ")).into()
}

fn is_sha256(text: &str) -> bool {
    text.len() == SHA256_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_text_with_spaces(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.contains(' '))
}

/// Whether `value` is unambiguous in a space-separated list of `key=value` pairs.
fn is_single_token(value: &Value) -> bool {
    match value {
        Value::Array(_) | Value::Object(_) => is_blank(value),
        _ => !is_text_with_spaces(value),
    }
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(elements) => elements.is_empty(),
        Value::Object(members) => members.values().all(is_blank),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn create_cell(task: &str, score: Value, detail: Value) -> Value {
        json!({
            "task": task,
            "rep": 1,
            "labels": {"task": task, "rep": "1"},
            "score": score,
            "detail": detail,
            "refs": {"resource": null},
        })
    }

    #[test]
    fn list_renders_as_a_table_with_separators_quoted() {
        let page = json!({
            "runId": "run-1",
            "filter": {},
            "buckets": {"done": 2},
            "nextCursor": null,
            "notes": [],
            "cells": [
                create_cell("a", json!(0), json!("x | 1\nc | 1")),
                create_cell("b", Value::Null, Value::Null),
            ],
        });
        let expected = "runId: run-1\n\
                        buckets: done=2\n\
                        cells (2), each with rep=1:\n\
                        task | score | detail\n\
                        a | 0 | \"x | 1\\nc | 1\"\n\
                        b | - | -\n\
                        empty: notes\n";
        assert_eq!(render_result(&page), expected);
    }

    #[test]
    fn trailing_file_content_is_not_escaped() {
        let result = json!({"file": "a.md", "content": "# A\n\n| b |\n"});
        let expected = "file: a.md\ncontent:\n# A\n\n| b |\n";
        assert_eq!(render_result(&result), expected);
    }
}
