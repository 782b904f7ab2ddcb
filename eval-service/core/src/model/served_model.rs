//! Comparing the model that a provider served with the one that was declared.

use crate::contract::condition::DEFAULT;

/// Whether `served` is the declared model: the same name, a dated version of it, or a member of a
/// family that was declared without a version.
pub fn is_same_model(declared: &str, served: &str) -> bool {
    if declared == DEFAULT {
        return true;
    }

    let declared = normalize_model_name(declared);
    let served = normalize_model_name(served);
    let is_family_name = declared.bytes().all(|byte| byte.is_ascii_alphabetic());
    if is_family_name && served.split('-').any(|part| part == declared) {
        return true;
    }
    served
        .strip_prefix(&declared)
        .is_some_and(|suffix| suffix.is_empty() || is_date_suffix(suffix))
}

/// Removes a vendor prefix, an option in brackets and `-latest`, and lowers the case.
fn normalize_model_name(name: &str) -> String {
    let name = name.rsplit_once('/').map_or(name, |(_, model)| model);
    let name = name.split_once('[').map_or(name, |(model, _)| model);
    name.trim_end_matches("-latest").to_lowercase()
}

fn is_date_suffix(suffix: &str) -> bool {
    let pattern = suffix.replace(|character: char| character.is_ascii_digit(), "0");
    ["-0000", "-00000000", "-0000-00-00"].contains(&pattern.as_str())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_same_or_a_dated_name_is_the_same_model() {
        for (declared, served, expected) in [
            ("vendor/Big-4[1m]", "big-4", true),
            ("big-4", "big-4-2026-03-01", true),
            ("sonnet", "claude-sonnet-5-1", true),
            ("default", "anything", true),
            ("big-4", "big-4-mini", false),
            ("big-4", "big-4-1", false),
            ("big-4", "big-4-5-20250929", false),
            ("opus", "claude-sonnet-5", false),
        ] {
            assert_eq!(
                super::is_same_model(declared, served),
                expected,
                "{declared} {served}"
            );
        }
    }
}
