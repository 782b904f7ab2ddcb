//! Terminal input and output.
//!
//! Text is sanitized, so that what a model or a subject wrote cannot move the cursor or forge a
//! line. Write errors are ignored, because a closed pipe, as with `| head`, is not a failure.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};
use comfy_table::{Table, presets};
use dsh_eval_proto::json::to_json;
use prost::{Message, Name};
use serde_json::Value;

/// How a command prints its result.
#[derive(Clone, Copy, PartialEq)]
pub enum OutputFormat {
    Text,
    /// Exactly one JSON value.
    Json,
}

impl OutputFormat {
    /// Prints `message` as JSON, or as the text that `format_text` returns for it.
    pub fn print_message<M: Message + Name>(
        self,
        message: &M,
        format_text: impl FnOnce(&M) -> String,
    ) {
        match self {
            Self::Text => print_line(&format_text(message)),
            Self::Json => print_json(&to_json(message)),
        }
    }

    /// Prints a result that is not a proto message, as either `json` or `text`.
    pub fn print_result(self, json: &Value, text: &str) {
        match self {
            Self::Text => print_line(text),
            Self::Json => print_json(json),
        }
    }
}

/// Prints `text` to stdout, ending in exactly one newline.
pub fn print_line(text: &str) {
    let _ = writeln!(io::stdout(), "{}", sanitize_text(text.trim_end()));
}

/// Prints `text` to stderr, ending in exactly one newline.
pub fn eprint_line(text: &str) {
    let _ = writeln!(io::stderr(), "{}", sanitize_text(text.trim_end()));
}

/// Prints `value` to stdout as indented JSON.
pub fn print_json(value: &Value) {
    let _ = writeln!(io::stdout(), "{value:#}");
}

/// Prints a file's content: unchanged to a pipe, and sanitized to a terminal.
pub fn print_content(text: &str) {
    let mut stdout = io::stdout();
    let _ = if stdout.is_terminal() {
        stdout.write_all(sanitize_text(text).as_bytes())
    } else {
        stdout.write_all(text.as_bytes())
    };
}

/// Prints `prompt` to stderr and returns the trimmed reply, or `None` at the end of the input.
pub fn read_reply(prompt: &str) -> Result<Option<String>> {
    ensure!(
        io::stdin().is_terminal(),
        "there is no terminal to ask at: pass --yes to a run, or --list or --ticket to a review"
    );
    eprint!("{prompt} ");

    let mut reply = String::new();
    if io::stdin().read_line(&mut reply)? == 0 {
        return Ok(None);
    }
    Ok(Some(reply.trim().to_owned()))
}

/// Replaces each run of whitespace in `text`, newlines included, with one space.
pub fn collapse_whitespace(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A table of aligned columns without borders.
pub struct TextTable(Table);

impl TextTable {
    /// Creates a table without rows. An empty `header` prints no header line.
    pub fn new(header: &[&str]) -> Self {
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        if !header.is_empty() {
            table.set_header(header);
        }
        Self(table)
    }

    /// Adds a row. Each value is collapsed to one line.
    pub fn add_row(&mut self, values: &[&str]) {
        self.0
            .add_row(values.iter().map(|value| collapse_whitespace(value)));
    }

    /// Formats the table, with a final newline.
    pub fn into_text(mut self) -> String {
        for column in self.0.column_iter_mut() {
            column.set_padding((0, 2));
        }
        self.0.trim_fmt() + "\n"
    }
}

/// Formats pairs of a label and a value as two columns. Empty values are omitted.
pub fn format_properties(properties: &[(&str, &str)]) -> String {
    let mut table = TextTable::new(&[]);
    for (label, value) in properties {
        if !value.is_empty() {
            table.add_row(&[label, value]);
        }
    }
    table.into_text()
}

/// Replaces control characters and bidirectional overrides with U+FFFD.
fn sanitize_text(text: &str) -> String {
    let is_unsafe = |character: char| match character {
        '\n' | '\t' => false,
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => true,
        _ => character.is_control(),
    };
    text.replace("\r\n", "\n").replace(is_unsafe, "\u{fffd}")
}
