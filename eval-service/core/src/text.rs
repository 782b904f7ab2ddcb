//! Formatting text for messages, with a bound on how much of a caller's text they repeat.

use std::{cmp::Ordering, fmt::Display};

pub const HEX: &str = "0123456789abcdef";
pub const BASE36: &str = "0123456789abcdefghijklmnopqrstuvwxyz";

const MAX_LISTED_NAMES: usize = 30;
const MAX_QUOTED_BYTES: usize = 120;

/// At most `max_bytes` of the text, followed by an ellipsis if it was truncated.
pub fn truncate_text(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(max_bytes)])
}

/// A caller's value, truncated and in quotes.
pub fn quote_text(text: &str) -> String {
    format!("{:?}", truncate_text(text, MAX_QUOTED_BYTES))
}

/// The first names, separated by commas, and the total count if some are omitted.
pub fn format_list<T: Display>(names: impl IntoIterator<Item = T>) -> String {
    let mut names = names.into_iter();
    let listed: Vec<String> = names
        .by_ref()
        .take(MAX_LISTED_NAMES)
        .map(|name| truncate_text(&name.to_string(), MAX_QUOTED_BYTES))
        .collect();
    let omitted_count = names.count();
    if listed.is_empty() {
        "none".into()
    } else if omitted_count == 0 {
        listed.join(", ")
    } else {
        let total = listed.len() + omitted_count;
        format!("{}, … ({total} in all)", listed.join(", "))
    }
}

/// "1 task", "2 tasks".
pub fn format_count(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    let suffix = if count == "1" { "" } else { "s" };
    format!("{count} {noun}{suffix}")
}

/// The trimmed text, unless it is blank.
pub fn trim_non_blank(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|text| !text.is_empty())
}

/// Compares by UTF-16 code units, which is what the document formats mean by "sorted".
pub fn compare_utf16(a: &str, b: &str) -> Ordering {
    a.encode_utf16().cmp(b.encode_utf16())
}

/// Random text over an ASCII alphabet, from a cryptographically secure generator.
pub fn generate_random_text(alphabet: &str, length: usize) -> String {
    let characters = alphabet.as_bytes();
    (0..length)
        .map(|_| char::from(characters[rand::random_range(0..characters.len())]))
        .collect()
}
