//! Analyses: text files that an agent stores with an experiment.

use dsh_eval_core::{
    clock,
    error::{Error, Result},
    limits::{MAX_ANALYSES, MAX_ANALYSIS_BYTES, MAX_ANALYSIS_PATH_BYTES},
    reason::Reason,
    text::quote_text,
};

use crate::store::Store;

/// The first component of the path of every analysis.
pub const DIRECTORY: &str = "analysis";

/// The result of writing an analysis.
pub struct WrittenAnalysis {
    /// Its path below `analysis/`.
    pub name: String,
    /// False if it replaced an existing analysis.
    pub created: bool,
}

/// Stores `content` as the analysis at `path`. An existing one is replaced only with `overwrite`.
pub fn write_analysis(
    store: &Store,
    experiment_id: &str,
    path: &str,
    content: String,
    overwrite: bool,
) -> Result<WrittenAnalysis> {
    let experiment = store.read(|db| db.require_experiment(experiment_id))?;
    require_valid_content(path, &content)?;
    let name = parse_name(path).map_err(|cause| {
        let path = quote_text(path);
        let message = format!("`path` {path} {cause}; only {DIRECTORY}/<path> can be written");
        Error::invalid_argument(Reason::PathNotAllowed, message)
    })?;

    store.write(move |db| {
        let existing_names = db.list_analysis_names(experiment.key)?;
        let created = !existing_names.contains(&name);
        if !created && !overwrite {
            let message = format!(
                "{DIRECTORY}/{name} already exists in {}: choose another path, or pass \
                 `overwrite: true`",
                experiment.id
            );
            return Err(Error::already_exists(Reason::AnalysisExists, message));
        }
        require_no_path_conflict(&name, &existing_names)?;
        if created && existing_names.len() >= MAX_ANALYSES as usize {
            return Err(Error::over_limit(format!(
                "{} already has the limit of {MAX_ANALYSES} analyses: overwrite one",
                experiment.id
            )));
        }
        db.put_analysis(
            experiment.key,
            &name,
            content.as_bytes(),
            clock::get_current_time(),
        )?;
        Ok(WrittenAnalysis { name, created })
    })
}

/// Normalizes `path`, and returns the part below `analysis/`. An error can follow the path.
pub fn parse_name(path: &str) -> Result<String, &'static str> {
    let path = path.trim();
    let components: Vec<&str> = path
        .split(['/', '\\'])
        .filter(|component| !component.is_empty() && *component != ".")
        .collect();
    match components.as_slice() {
        [] => Err("is blank"),
        _ if path.len() > MAX_ANALYSIS_PATH_BYTES => Err("is longer than 255 bytes"),
        _ if path.starts_with(['/', '\\', '~']) => Err("is not relative to the experiment"),
        _ if components.contains(&"..") => Err("has a \"..\" part"),
        _ if path.contains(char::is_control) => Err("has a control character"),
        [DIRECTORY] => Err("names no file"),
        [DIRECTORY, rest @ ..] => Ok(rest.join("/")),
        _ => Err("is outside analysis/"),
    }
}

fn require_valid_content(path: &str, content: &str) -> Result<()> {
    if content.trim().is_empty() {
        let message = format!("`content` for {} is empty", quote_text(path));
        return Err(Error::invalid_argument(Reason::ContentEmpty, message));
    }
    if content.len() > MAX_ANALYSIS_BYTES {
        return Err(Error::over_limit(format!(
            "`content` has {} bytes, and the limit is {} MiB: split it into several files",
            content.len(),
            MAX_ANALYSIS_BYTES >> 20
        )));
    }
    Ok(())
}

/// Refuses a `name` that would make one path both a file and a directory in an export.
fn require_no_path_conflict(name: &str, existing_names: &[String]) -> Result<()> {
    let is_ancestor = |directory: &str, path: &str| {
        path.strip_prefix(directory)
            .is_some_and(|rest| rest.starts_with('/'))
    };
    for existing in existing_names {
        if is_ancestor(existing, name) || is_ancestor(name, existing) {
            let message = format!(
                "{DIRECTORY}/{name} clashes with {DIRECTORY}/{existing}: one name cannot \
                 be both a file \
                 and a directory"
            );
            return Err(Error::already_exists(Reason::AnalysisExists, message));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::parse_name;

    #[test]
    fn paths_are_normalized_and_confined_to_the_analysis_directory() {
        assert_eq!(
            parse_name(" ./analysis//a\\./结论.md ").unwrap(),
            "a/结论.md"
        );
        for path in [
            "",
            "/analysis/a",
            "~/analysis/a",
            "analysis/../plan.json",
            "Analysis/a",
            "analysis/",
            "plan.json",
            "analysis/a\0b",
        ] {
            assert!(parse_name(path).is_err(), "{path:?}");
        }
    }
}
