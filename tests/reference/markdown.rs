//! Writes Markdown, and converts help texts and proto comments to it.

const LINE_WIDTH: usize = 100;

/// A Markdown page, as a list of blocks.
pub struct Page {
    blocks: Vec<String>,
}

impl Page {
    pub fn new(title: &str) -> Self {
        Self {
            blocks: vec![format!("# {title}")],
        }
    }

    pub fn add_heading(&mut self, level: usize, text: &str) {
        self.blocks.push(format!("{} {text}", "#".repeat(level)));
    }

    /// Adds `text`, wrapped at [`LINE_WIDTH`].
    pub fn add_paragraph(&mut self, text: &str) {
        let mut lines: Vec<String> = Vec::new();
        for token in text.split_whitespace() {
            match lines.last_mut() {
                Some(line) if line.len() + 1 + token.len() <= LINE_WIDTH => {
                    *line += &format!(" {token}");
                }
                _ => lines.push(token.to_owned()),
            }
        }
        self.blocks.push(lines.join("\n"));
    }

    pub fn add_code_block(&mut self, code: &str) {
        self.blocks.push(format!("```text\n{code}\n```"));
    }

    /// Adds a table, unless `rows` is empty.
    pub fn add_table<const N: usize>(&mut self, header: [&str; N], rows: &[[String; N]]) {
        if rows.is_empty() {
            return;
        }

        let mut table = format!("| {} |\n|{}", header.join(" | "), "---|".repeat(N));
        for row in rows {
            let cells = row.each_ref().map(|cell| cell.replace('|', "\\|"));
            table += &format!("\n| {} |", cells.join(" | "));
        }
        self.blocks.push(table);
    }

    pub fn into_text(self) -> String {
        self.blocks.join("\n\n") + "\n"
    }
}

/// Converts plain `text` to Markdown. Its code spans are kept, flags and variable names become
/// code spans, and other markup characters are escaped.
pub fn format_prose(text: &str) -> String {
    let mut segments = Vec::new();
    for (index, segment) in text.split('`').enumerate() {
        let is_code_span = index % 2 == 1;
        if is_code_span {
            segments.push(segment.to_owned());
        } else {
            let tokens: Vec<String> = segment.split(' ').map(format_token).collect();
            segments.push(tokens.join(" "));
        }
    }
    segments.join("`")
}

/// Like [`format_prose`], with exactly one final period.
pub fn format_sentence(text: &str) -> String {
    format!("{}.", format_prose(text.trim().trim_suffix(".")))
}

/// Formats `values` as a comma-separated list of code spans.
pub fn format_code_list(values: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let spans = values
        .into_iter()
        .map(|value| format!("`{}`", value.as_ref()));
    spans.collect::<Vec<_>>().join(", ")
}

/// Formats a link to the heading on the same page that consists of the code span `heading`.
pub fn format_heading_link(label: &str, heading: &str) -> String {
    format!("[`{label}`](#{})", heading.replace(' ', "-"))
}

/// Returns whether `text` has the form of an environment variable's name.
pub fn is_variable_name(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_';
    text.starts_with(|character: char| character.is_ascii_uppercase())
        && text.bytes().all(is_allowed)
}

fn format_token(token: &str) -> String {
    let name = token.trim_end_matches([',', '.', ';', ':']);
    let is_flag = name.starts_with("--");
    let is_variable = name.starts_with('$') || (is_variable_name(name) && name.contains('_'));
    if is_flag || is_variable {
        return format!("`{name}`{}", &token[name.len()..]);
    }

    let mut escaped = String::new();
    for character in token.chars() {
        if "*<>[]".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}
