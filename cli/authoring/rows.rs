//! Parses named columns from CSV or JSON lines.

use anyhow::{Context, Result, bail, ensure};
use csv::StringRecord;
use serde_json::{Map, Value};

const DELIMITERS: [u8; 4] = *b",;\t|";

/// The number of records that are searched for the header, which may follow titles and empty rows.
const MAX_HEADER_RECORDS: usize = 50;

/// A line that is appended to a CSV text. If it is not parsed as a record of its own, a quotation
/// mark was never closed.
const SENTINEL: &str = "\u{1}end";

const COLUMN_HINT: &str = "say what the columns are called with --prompt, and --expected or --test";

/// A column to read. Its name is matched case-insensitively.
pub struct Column<'a> {
    pub name: &'a str,
    pub is_required: bool,
}

impl Column<'_> {
    fn has_name(&self, name: &str) -> bool {
        name.trim().to_lowercase() == self.name.to_lowercase()
    }
}

/// One row of a table.
pub struct Row<const N: usize> {
    pub line_number: u64,
    /// The value of each requested column, or `None` if it is absent or blank.
    pub values: [Option<String>; N],
}

/// Parses `columns` from each row of `text`. Every row must have a value in each required column.
pub fn parse_rows<const N: usize>(text: &str, columns: &[Column; N]) -> Result<Vec<Row<N>>> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let rows = if text.trim_start().starts_with('{') {
        parse_json_lines(&text, columns)?
    } else {
        parse_csv(&text, columns)?
    };
    ensure!(!rows.is_empty(), "it has no rows");

    for (index, column) in columns.iter().enumerate() {
        if column.is_required && rows.iter().all(|row| row.values[index].is_none()) {
            let name = column.name;
            bail!("no row has a value in a column named {name:?}; {COLUMN_HINT}");
        }
    }

    for row in &rows {
        for (value, column) in row.values.iter().zip(columns) {
            if column.is_required && value.is_none() {
                bail!("line {} has no {}", row.line_number, column.name);
            }
        }
    }
    Ok(rows)
}

fn parse_json_lines<const N: usize>(text: &str, columns: &[Column; N]) -> Result<Vec<Row<N>>> {
    let mut rows = Vec::new();
    for (line_number, line) in (1..).zip(text.lines()) {
        if is_blank(line) {
            continue;
        }
        let object = serde_json::from_str(line)
            .with_context(|| format!("line {line_number} is not one JSON object"))?;

        let mut values = [const { None }; N];
        for (value, column) in values.iter_mut().zip(columns) {
            *value = get_json_value(&object, column, line_number)?;
        }
        rows.push(Row {
            line_number,
            values,
        });
    }
    Ok(rows)
}

fn get_json_value(
    object: &Map<String, Value>,
    column: &Column,
    line_number: u64,
) -> Result<Option<String>> {
    let name = column.name;
    let mut members = object.iter().filter(|(key, _)| column.has_name(key));
    let Some((_, value)) = members.next() else {
        return Ok(None);
    };
    ensure!(
        members.next().is_none(),
        "line {line_number} has {name} twice"
    );

    match value {
        Value::Null => Ok(None),
        Value::String(text) => Ok(trim_value(text)),
        Value::Bool(flag) => Ok(Some(flag.to_string())),
        // Floats are refused: 1.50 and 1.5 are the same number, but different answers.
        Value::Number(number) if !number.is_f64() => Ok(Some(number.to_string())),
        _ => bail!("line {line_number}: {name} must be text; put it in quotes"),
    }
}

/// The header is the first record that names every required column.
fn parse_csv<const N: usize>(text: &str, columns: &[Column; N]) -> Result<Vec<Row<N>>> {
    let text = format!("{text}\n{SENTINEL}");
    let delimiter = detect_delimiter(&text, columns)?;

    let mut records: Vec<StringRecord> = read_records(&text, delimiter)
        .skip_while(|record| !is_header(record, columns))
        .collect();
    if let Some(last_record) = records.pop()
        && last_record.iter().ne([SENTINEL])
    {
        let line_number = get_line_number(&last_record);
        bail!("a quotation mark near line {line_number} is never closed");
    }

    let header = records.remove(0);
    for column in columns {
        let match_count = header.iter().filter(|name| column.has_name(name)).count();
        ensure!(match_count <= 1, "two columns are called {}", column.name);
    }
    let column_indexes = columns
        .each_ref()
        .map(|column| header.iter().position(|name| column.has_name(name)));

    let mut rows = Vec::new();
    for record in &records {
        if record.iter().all(is_blank) || is_header(record, columns) {
            continue;
        }

        let line_number = get_line_number(record);
        ensure!(
            record.iter().skip(header.len()).all(is_blank),
            "line {line_number} has more fields than the header: put text with a {:?} in quotes",
            char::from(delimiter)
        );
        rows.push(Row {
            line_number,
            values: column_indexes.map(|index| trim_value(record.get(index?)?)),
        });
    }
    Ok(rows)
}

/// Returns the first delimiter with which `text` has a header.
fn detect_delimiter(text: &str, columns: &[Column]) -> Result<u8> {
    for delimiter in DELIMITERS {
        let mut records = read_records(text, delimiter).take(MAX_HEADER_RECORDS);
        if records.any(|record| is_header(&record, columns)) {
            return Ok(delimiter);
        }
    }

    let required_names: Vec<&str> = columns
        .iter()
        .filter(|column| column.is_required)
        .map(|column| column.name)
        .collect();
    bail!(
        "no row names the columns {}; {COLUMN_HINT}",
        required_names.join(" and ")
    )
}

fn read_records(text: &str, delimiter: u8) -> impl Iterator<Item = StringRecord> {
    csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(text.as_bytes())
        .into_records()
        .flatten()
}

fn is_header(record: &StringRecord, columns: &[Column]) -> bool {
    columns
        .iter()
        .filter(|column| column.is_required)
        .all(|column| record.iter().any(|name| column.has_name(name)))
}

fn get_line_number(record: &StringRecord) -> u64 {
    record.position().map_or(0, csv::Position::line)
}

fn is_blank(text: &str) -> bool {
    text.trim().is_empty()
}

/// Trims `text`, or returns `None` if it is blank. A multi-line text keeps its indentation.
fn trim_value(text: &str) -> Option<String> {
    let trimmed = text.trim();
    if trimmed.is_empty() {
        None
    } else if trimmed.contains('\n') {
        Some(text.trim_end().to_owned())
    } else {
        Some(trimmed.to_owned())
    }
}
