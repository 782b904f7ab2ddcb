//! A table of typed fields, independent of the output format.

/// One table of a report.
pub struct Table {
    /// The value of `--table` that selects this table.
    pub name: &'static str,
    /// The heading. It is empty for the summary.
    pub title: &'static str,
    /// The column names. It is empty for a list of notes or of labelled values.
    pub header: Vec<String>,
    pub rows: Vec<Vec<Field>>,
}

impl Table {
    /// Creates a table without rows.
    pub(super) fn new(name: &'static str, title: &'static str, header: &[&str]) -> Self {
        Self {
            name,
            title,
            header: header.iter().map(ToString::to_string).collect(),
            rows: Vec::new(),
        }
    }
}

/// One value in a table.
pub enum Field {
    Text(String),
    Count(u32),
    /// `None` is an unknown value, which is never shown as zero.
    Number(Option<f64>),
}

impl Field {
    /// Formats the value for people: text on one line, a score with three decimals, and a large
    /// amount with none.
    pub fn to_display_text(&self) -> String {
        match self {
            Field::Text(text) => text.split_whitespace().collect::<Vec<_>>().join(" "),
            Field::Count(count) => count.to_string(),
            Field::Number(None) => "-".into(),
            Field::Number(Some(number)) => format_number(*number),
        }
    }
}

impl From<String> for Field {
    fn from(text: String) -> Self {
        Field::Text(text)
    }
}

impl From<&String> for Field {
    fn from(text: &String) -> Self {
        Field::Text(text.clone())
    }
}

impl From<&str> for Field {
    fn from(text: &str) -> Self {
        Field::Text(text.into())
    }
}

impl From<u32> for Field {
    fn from(count: u32) -> Self {
        Field::Count(count)
    }
}

impl From<f64> for Field {
    fn from(number: f64) -> Self {
        Field::Number(Some(number))
    }
}

impl From<Option<f64>> for Field {
    fn from(number: Option<f64>) -> Self {
        Field::Number(number)
    }
}

fn format_number(number: f64) -> String {
    if number.abs() >= 100.0 {
        format!("{number:.0}")
    } else if number != 0.0 && number.abs() < 0.001 {
        // Three decimals could round it to zero.
        number.to_string()
    } else {
        format!("{number:.3}")
    }
}
