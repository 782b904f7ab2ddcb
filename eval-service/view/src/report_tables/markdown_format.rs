//! Renders tables as Markdown.

use super::table::{Field, Table};

const MARKUP_CHARACTERS: &str = "\\`*_[]<>|#~&$";

/// Renders a document with the heading `title`. Tables without rows are omitted.
pub fn render_markdown(title: &str, tables: &[Table]) -> String {
    let mut document = format!("# {}\n", escape_text(title));
    for table in tables {
        let Some(first_row) = table.rows.first() else {
            continue;
        };

        document.push('\n');
        if !table.title.is_empty() {
            document += &format!("## {}\n\n", table.title);
        }

        let is_list = table.header.is_empty();
        if !is_list {
            document += &format_row(table.header.iter().map(|name| escape_text(name)));
            document += &format_row(first_row.iter().map(format_alignment));
        }

        for row in &table.rows {
            let texts: Vec<String> = row
                .iter()
                .map(|field| escape_text(&field.to_display_text()))
                .collect();
            document += &match texts.as_slice() {
                [label, value] if is_list => format!("- **{label}:** {value}\n"),
                [note] if is_list => format!("- {note}\n"),
                _ => format_row(texts),
            };
        }
    }
    document
}

fn format_row(texts: impl IntoIterator<Item = String>) -> String {
    format!("| {} |\n", Vec::from_iter(texts).join(" | "))
}

/// Aligns text to the left and numbers to the right.
fn format_alignment(field: &Field) -> String {
    match field {
        Field::Text(_) => "---".into(),
        Field::Count(_) | Field::Number(_) => "--:".into(),
    }
}

/// Escapes `text`, so that no part of it is parsed as markup or as an autolink.
fn escape_text(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if MARKUP_CHARACTERS.contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped.replace("://", "\\://").replace("www.", "www\\.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_and_links_are_escaped() {
        let mut table = Table::new("t", "", &["Text", "Number"]);
        let text = "a|b\n# ![x](http://y) <i>";
        table.rows.push(vec![text.into(), Field::from(-0.5)]);

        let expected_row = r"| a\|b \# !\[x\](http\://y) \<i\> | -0.500 |";
        assert_eq!(
            render_markdown("<b>", &[table]),
            format!("# \\<b\\>\n\n| Text | Number |\n| --- | --: |\n{expected_row}\n")
        );
    }
}
