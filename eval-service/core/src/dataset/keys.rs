//! Detecting misspelled keys in a set's documents.

use serde_json::Value;

use crate::text::quote_text;

/// Shorter keys are within one edit of too many unrelated words.
const MIN_KEY_BYTES: usize = 3;
/// An abbreviation of at least this length counts as a misspelling.
const MIN_PREFIX_BYTES: usize = 8;

/// Refuses a key that is nearly one of `known_keys`. Authors may add keys of their own, but a typo
/// would silently change what is measured.
pub(super) fn check_key_spelling(object: &Value, known_keys: &[&str]) -> Result<(), String> {
    for (key, _) in object.as_object().into_iter().flatten() {
        if known_keys.contains(&key.as_str()) {
            continue;
        }
        let normalized = key.to_lowercase().replace('-', "_");
        if let Some(intended) = known_keys
            .iter()
            .find(|candidate| is_misspelling(&normalized, candidate))
        {
            let key = quote_text(key);
            return Err(format!("{key} is no known key: did you mean `{intended}`?"));
        }
    }
    Ok(())
}

fn is_misspelling(key: &str, candidate: &str) -> bool {
    let is_abbreviation = key.len() >= MIN_PREFIX_BYTES && candidate.starts_with(key);
    candidate.len() >= MIN_KEY_BYTES
        && (is_abbreviation || strsim::osa_distance(key, candidate) <= 1)
}
