//! Finds the environment variables that the programs' source reads.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    path::Path,
};

use walkdir::WalkDir;

use super::markdown::is_variable_name;

const SOURCE_DIRECTORIES: [&str; 6] = [
    "cli",
    "document",
    "eval-service",
    "proto/src",
    "tool-gateway",
    "transport",
];

const READ_CALLS: [&str; 2] = ["var(", "var_os("];

/// Lists the names that are passed, as a literal or a constant, to `env::var`, to `env::var_os`, or
/// to a function of the same file that wraps one of them.
pub fn list_read_variables(repository_root: &Path) -> BTreeSet<String> {
    let sources = read_sources(repository_root);
    let constants = collect_constants(&sources);

    let mut names = BTreeSet::new();
    for source in &sources {
        let mut calls = READ_CALLS.map(str::to_owned).to_vec();
        calls.extend(list_wrapper_calls(source));

        for call in &calls {
            for offset in find_call_offsets(source, call) {
                for argument in split_arguments(&source[offset + call.len()..]) {
                    names.extend(resolve_name(argument, &constants));
                }
            }
        }
    }
    names
}

/// Reads each Rust file, without its unit tests.
fn read_sources(repository_root: &Path) -> Vec<String> {
    let mut sources = Vec::new();
    for directory in SOURCE_DIRECTORIES {
        for entry in WalkDir::new(repository_root.join(directory)) {
            let path = entry.unwrap().into_path();
            if path.extension().is_none_or(|extension| extension != "rs") {
                continue;
            }

            let mut source = fs::read_to_string(&path).unwrap();
            if let Some(offset) = source.find("#[cfg(test)]\nmod tests {") {
                source.truncate(offset);
            }
            sources.push(source);
        }
    }
    sources
}

/// Maps the name of each string constant to its values. Constants of two modules may share a name.
fn collect_constants(sources: &[String]) -> HashMap<&str, Vec<&str>> {
    let mut constants: HashMap<&str, Vec<&str>> = HashMap::new();
    for line in sources.iter().flat_map(|source| source.lines()) {
        if let Some((_, declaration)) = line.split_once("const ")
            && let Some((name, value)) = declaration.split_once(": &str = ")
        {
            constants
                .entry(name)
                .or_default()
                .push(value.trim_matches(['"', ';']));
        }
    }
    constants
}

/// Lists the functions in `source` that read a variable whose name is not fixed, each as `name(`.
fn list_wrapper_calls(source: &str) -> Vec<String> {
    let mut calls = Vec::new();
    for call in READ_CALLS {
        for offset in find_call_offsets(source, call) {
            let argument = split_arguments(&source[offset + call.len()..])
                .next()
                .unwrap();
            let is_parameter = argument
                .bytes()
                .all(|byte| byte.is_ascii_lowercase() || byte == b'_');
            if is_parameter && let Some((_, signature)) = source[..offset].rsplit_once("fn ") {
                calls.push(format!("{}(", signature.split(['(', '<']).next().unwrap()));
            }
        }
    }
    calls
}

/// Finds where `call` occurs in `source`, other than as the end of a longer identifier.
fn find_call_offsets(source: &str, call: &str) -> Vec<usize> {
    let is_identifier_part = |character: char| character.is_alphanumeric() || character == '_';
    source
        .match_indices(call)
        .map(|(offset, _)| offset)
        .filter(|offset| !source[..*offset].ends_with(is_identifier_part))
        .collect()
}

/// Splits the text that follows a call's opening parenthesis into its arguments.
fn split_arguments(text: &str) -> impl Iterator<Item = &str> {
    text.split(')').next().unwrap().split(',').map(str::trim)
}

fn resolve_name(argument: &str, constants: &HashMap<&str, Vec<&str>>) -> Vec<String> {
    let values = if argument.starts_with('"') {
        vec![argument.trim_matches('"')]
    } else {
        let identifier = argument.rsplit("::").next().unwrap();
        constants.get(identifier).cloned().unwrap_or_default()
    };
    values
        .into_iter()
        .filter(|value| is_variable_name(value))
        .map(str::to_owned)
        .collect()
}
