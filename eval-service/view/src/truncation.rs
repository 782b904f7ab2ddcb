//! Truncates texts and lists, so that a response stays within its size limit.

use dsh_eval_core::text::truncate_text;

const MAX_TEXT_BYTES: usize = 150;

/// Truncates a free-form text to the length that a size-limited response shows.
pub fn truncate_field(text: &str) -> String {
    truncate_text(text, MAX_TEXT_BYTES)
}

/// Converts the first `count` of `items`.
pub fn convert_first<T, U>(items: &[T], count: usize, convert: impl Fn(&T) -> U) -> Vec<U> {
    items.iter().take(count).map(convert).collect()
}
