//! Compares text with a file in `expected/`, and formats JSON for such files.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use crate::support::format_output;

/// A JSON value that is longer than this is split into one line per member.
const MAX_INLINE_JSON_LENGTH: usize = 240;

pub fn read_expected_file(file_name: &str) -> String {
    fs::read_to_string(get_expected_path(file_name)).unwrap()
}

#[track_caller]
pub fn assert_matches_expected_file(file_name: &str, actual: &str) {
    if actual == read_expected_file(file_name) {
        return;
    }

    let actual_path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(file_name);
    fs::write(&actual_path, actual).unwrap();
    panic!(
        "the output differs from {file_name}:\n{}",
        diff_files(&get_expected_path(file_name), &actual_path)
    );
}

pub fn diff_files(expected_path: &Path, actual_path: &Path) -> String {
    let mut command = Command::new("diff");
    command.arg("-u").args([expected_path, actual_path]);
    format_output(&command.output().unwrap())
}

/// Formats JSON in fewer lines than pretty printing does. It preserves the order of keys.
pub fn format_json(value: &Value) -> String {
    let inline = value.to_string();
    if inline.len() <= MAX_INLINE_JSON_LENGTH {
        return inline;
    }

    match value {
        Value::Array(elements) => {
            let elements: Vec<_> = elements.iter().map(format_json).collect();
            format!("[\n{}\n]", indent_members(&elements))
        }
        Value::Object(members) => {
            let members: Vec<_> = members
                .iter()
                .map(|(key, member)| format!("{key:?}: {}", format_json(member)))
                .collect();
            format!("{{\n{}\n}}", indent_members(&members))
        }
        _ => inline,
    }
}

/// Joins the members of an array or object, one to a line.
pub fn indent_members(members: &[String]) -> String {
    format!("  {}", members.join(",\n").replace('\n', "\n  "))
}

fn get_expected_path(file_name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/compatibility/expected")
        .join(file_name)
}
