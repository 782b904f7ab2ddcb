//! The rules for names.

use crate::{
    clock::{self, Millis},
    error::{Error, Result},
    limits::MAX_ID_BYTES,
    reason::Reason,
    text::{self, quote_text},
};

pub const ID_RULE: &str =
    "an id has up to 100 letters, digits, '.', '_' and '-', and starts with a letter or digit";

const MAX_SLUG_BYTES: usize = 40;
const MAX_EXPERIMENT_ID_BYTES: usize = 63;

/// The rule for conditions, registrations, sets, items, stages and layers.
pub fn is_id(text: &str) -> bool {
    text.len() <= MAX_ID_BYTES
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// `label` names the value in the refusal, as in "the harness name".
pub fn require_id(label: &str, text: &str) -> Result<()> {
    if is_id(text) {
        return Ok(());
    }
    let message = format!("{label} {} is not an id: {ID_RULE}", quote_text(text));
    Err(Error::invalid_argument(Reason::InvalidName, message))
}

/// A condition is exported as `<id>.json` beside `<id>.lock.json`, so its id may not end in
/// `.lock`.
pub fn require_condition_id(label: &str, text: &str) -> Result<()> {
    require_id(label, text)?;
    if text.to_ascii_lowercase().ends_with(".lock") {
        let message = format!(
            "{label} {} ends in \".lock\", which names another condition's lock: choose another id",
            quote_text(text)
        );
        return Err(Error::invalid_argument(Reason::InvalidName, message));
    }
    Ok(())
}

pub fn is_sha256(text: &str) -> bool {
    text.len() == 64
        && text
            .bytes()
            .all(|byte| text::HEX.as_bytes().contains(&byte))
}

pub fn is_scope(text: &str) -> bool {
    !text.is_empty()
        && text
            .bytes()
            .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
}

pub fn is_experiment_id(text: &str) -> bool {
    text.len() <= MAX_EXPERIMENT_ID_BYTES && is_scope(text) && !text.starts_with('-')
}

pub fn generate_experiment_id(name: &str, now: Millis) -> String {
    let slug = to_slug(name, |character| character.is_ascii_alphanumeric());
    let slug = slug.trim_matches('-');
    let slug = slug[..slug.len().min(MAX_SLUG_BYTES)].trim_end_matches('-');
    let slug = if slug.is_empty() { "experiment" } else { slug };
    format!(
        "{slug}-{}-{}",
        clock::format_time(now, "%Y%m%d"),
        text::generate_random_text(text::HEX, 4)
    )
}

pub fn generate_run_id(now: Millis) -> String {
    format!(
        "run-{}-{}",
        clock::format_time(now, "%Y%m%d%H%M%S"),
        text::generate_random_text(text::BASE36, 4)
    )
}

/// The text in lower case, with each run of characters that are not allowed turned into one dash.
pub fn to_slug(text: &str, is_allowed: impl Fn(char) -> bool) -> String {
    let mut slug = String::new();
    let mut was_allowed = true;
    for character in text.to_lowercase().chars() {
        if is_allowed(character) {
            slug.push(character);
        } else if was_allowed {
            slug.push('-');
        }
        was_allowed = is_allowed(character);
    }
    slug
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_gives_a_readable_experiment_id() {
        let long = format!("{} b", "a".repeat(39));
        for (name, slug) in [
            ("  High vs. LOW!", "high-vs-low"),
            ("推理强度", "experiment"),
            (long.as_str(), &long[..39]),
        ] {
            let id = generate_experiment_id(name, 1_798_848_000_000);
            assert_eq!(&id[..id.len() - 4], format!("{slug}-20270102-"));
            assert!(is_experiment_id(&id));
        }
    }
}
