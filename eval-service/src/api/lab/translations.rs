//! The Chinese translations of the pages' phrases, keyed by the English phrase.

use std::{collections::HashMap, sync::LazyLock};

static CHINESE: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
    include_str!("chinese.tsv")
        .lines()
        .filter_map(|line| line.split_once('\t'))
        .collect()
});

/// Translates `english`. Text without a translation, such as a stage's name, is returned as it is.
pub fn to_chinese(english: &str) -> &str {
    CHINESE.get(english).unwrap_or(&english)
}

#[cfg(test)]
mod tests {
    use std::{fs, path::Path};

    use walkdir::WalkDir;

    use super::CHINESE;

    fn read_sources() -> String {
        let mut sources = String::new();
        for directory in ["templates", "src/api/lab"] {
            for entry in WalkDir::new(Path::new(env!("CARGO_MANIFEST_DIR")).join(directory)) {
                let entry = entry.unwrap();
                if entry.path().is_file() {
                    sources += &fs::read_to_string(entry.path()).unwrap();
                }
            }
        }
        sources
    }

    #[test]
    fn every_phrase_is_translated() {
        let sources = read_sources();
        let mut phrases = Vec::new();
        for method in ["translate", "translate_with"] {
            for arguments in sources.split(&format!(".{method}(")).skip(1) {
                if let Some(literal) = arguments.trim_start().strip_prefix('"') {
                    phrases.extend(literal.split('"').next());
                }
            }
        }
        assert!(phrases.len() > 100);

        phrases.retain(|phrase| !CHINESE.contains_key(phrase));
        assert!(phrases.is_empty(), "{phrases:?}");
    }
}
