//! Decides which of a repository's files are tests.

use gix::glob::{wildmatch, wildmatch::Mode};

const DEFAULT_DIRECTORY_NAMES: [&str; 6] = [
    "test",
    "tests",
    "__tests__",
    "spec",
    "testdata",
    "__snapshots__",
];

const DEFAULT_FILE_PATTERNS: [&str; 11] = [
    "test_*",
    "test-*",
    "*_test.*",
    "*.test.*",
    "*_spec.*",
    "*.spec.*",
    "*Test.*",
    "*Tests.*",
    "test.*",
    "tests.*",
    "conftest.py",
];

/// Returns whether `path` matches one of `patterns` or, if there are none, has a conventional
/// test name.
pub fn is_test_file(path: &[u8], patterns: &[String]) -> bool {
    if patterns.is_empty() {
        return has_conventional_test_name(path);
    }
    patterns
        .iter()
        .any(|pattern| matches_pattern(path, pattern))
}

fn has_conventional_test_name(path: &[u8]) -> bool {
    let mut components = split_path(path);
    let file_name = components.next_back().unwrap_or_default();

    components.any(is_test_directory_name)
        || DEFAULT_FILE_PATTERNS
            .iter()
            .any(|pattern| matches_glob(file_name, pattern))
}

fn is_test_directory_name(name: &[u8]) -> bool {
    DEFAULT_DIRECTORY_NAMES
        .iter()
        .any(|default_name| name.eq_ignore_ascii_case(default_name.as_bytes()))
}

/// As in `.gitignore`, a pattern without a slash matches a name at any depth, and a pattern that
/// matches a directory matches everything in it.
fn matches_pattern(path: &[u8], pattern: &str) -> bool {
    let pattern = pattern.trim_end_matches('/');
    if !pattern.contains('/') {
        return split_path(path).any(|name| matches_glob(name, pattern));
    }

    let anchored_pattern = pattern.trim_start_matches("./").trim_start_matches('/');
    matches_glob(path, anchored_pattern) || matches_glob(path, &format!("{anchored_pattern}/**"))
}

fn matches_glob(text: &[u8], glob: &str) -> bool {
    wildmatch(glob.into(), text.into(), Mode::NO_MATCH_SLASH_LITERAL)
}

fn split_path(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/')
}
