//! Renders tables as CSV for spreadsheets.

use super::table::{Field, Table};

/// Without this prefix, Excel does not read the file as UTF-8.
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// Renders a single table as its header and rows. Several tables follow each other, each under
/// its title, and those without rows are omitted.
pub fn render_csv(tables: &[Table]) -> String {
    let bytes = write_tables(tables).expect("writing to memory does not fail");
    String::from_utf8_lossy_owned(bytes)
}

fn write_tables(tables: &[Table]) -> csv::Result<Vec<u8>> {
    let mut writer = csv::WriterBuilder::new()
        .flexible(true)
        .from_writer(Vec::from(BYTE_ORDER_MARK));
    let has_several_tables = tables.len() > 1;

    for table in tables {
        if has_several_tables && table.rows.is_empty() {
            continue;
        }
        if has_several_tables && !table.title.is_empty() {
            writer.write_record([""])?;
            writer.write_record([table.title])?;
        }
        if !table.header.is_empty() {
            writer.write_record(table.header.iter().map(|name| escape_text(name)))?;
        }
        for row in &table.rows {
            writer.write_record(row.iter().map(format_field))?;
        }
    }
    Ok(writer.into_inner().map_err(|error| error.into_error())?)
}

fn format_field(field: &Field) -> String {
    match field {
        Field::Text(text) => escape_text(text),
        Field::Count(count) => count.to_string(),
        Field::Number(number) => number.map_or_default(|number| number.to_string()),
    }
}

/// Inserts apostrophes, so that a spreadsheet neither evaluates `text` as a formula nor converts
/// it to a number or a date.
fn escape_text(text: &str) -> String {
    if is_number_like(text) {
        return format!("'{text}");
    }

    // A spreadsheet that splits on semicolons or tabs also finds formulas inside a field.
    let mut escaped = String::new();
    for part in text.split_inclusive([';', '\t', '\n', '\r']) {
        if is_formula_like(part) {
            escaped.push('\'');
        }
        escaped.push_str(part);
    }
    escaped
}

fn is_number_like(text: &str) -> bool {
    let is_numeric = |character: char| character.is_ascii_digit() || "eE.,-/:%".contains(character);
    text.starts_with(|character: char| character.is_ascii_digit()) && text.chars().all(is_numeric)
}

fn is_formula_like(text: &str) -> bool {
    text.trim_start_matches(|character: char| character.is_whitespace() || character == '"')
        .starts_with(['=', '+', '-', '@'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_and_number_like_texts_are_escaped() {
        let mut table = Table::new("t", "", &["Text", "Number"]);
        for text in ["=1+1", " @x", "a;=1", "007", "1-2", "t1", "a,\"b\""] {
            table.rows.push(vec![text.into(), Field::from(-0.5)]);
        }

        let expected = "\u{feff}Text,Number\n\
                        '=1+1,-0.5\n\
                        ' @x,-0.5\n\
                        a;'=1,-0.5\n\
                        '007,-0.5\n\
                        '1-2,-0.5\n\
                        t1,-0.5\n\
                        \"a,\"\"b\"\"\",-0.5\n";
        assert_eq!(render_csv(&[table]), expected);
    }
}
