//! What a judge or a person sees of an answer: the task, the submitted files and the changes to
//! the workspace.

use std::{
    collections::{BTreeMap, HashSet},
    io::Read,
    time::Duration,
};

use dsh_eval_core::{
    builtin::BuiltIn,
    contract::hash::hash_bytes,
    error::Result,
    files::{
        blob::{Blob, FileMode, StoredFile},
        entry::EntryBody,
        scrub::Scrubber,
    },
    model::{
        attempt::{Attempt, SUBMISSION_KIND},
        snapshot::{RunSpec, TaskSnapshot},
    },
    text::truncate_text,
};
use similar::TextDiff;

use super::anonymizer::Anonymizer;
use crate::{
    dataset::starting_files::load_starting_files,
    store::{Store, files, workspace},
};

const MAX_PART_BYTES: usize = 40_000;
const MAX_TOTAL_BYTES: usize = 200_000;
/// A larger file is listed by name, without a diff.
const MAX_COMPARED_BYTES: u64 = 1 << 20;
const MAX_LISTED_OMISSIONS: usize = 50;
const MAX_PATH_BYTES: usize = 300;
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);
/// Directories of development tools. The table of built-in harnesses lists each harness's own.
const TOOL_DIRECTORIES: [&str; 6] = [
    ".git",
    ".agents",
    "node_modules",
    "__pycache__",
    ".venv",
    ".pytest_cache",
];

/// An anonymized answer with its task.
pub struct Material {
    /// The prompts and the task's text.
    pub task: String,
    pub parts: Vec<Part>,
    /// Masked this material, and must mask any text that is shown with it.
    pub anonymizer: Anonymizer,
}

/// One file of an answer, or a notice about files that are not shown.
pub struct Part {
    pub title: String,
    pub text: String,
}

/// Reads the prompts of all stages, followed by the task's text.
pub fn read_task(store: &Store, spec: &RunSpec, snapshot: &TaskSnapshot) -> Result<String> {
    let mut text = Vec::new();
    for stage in &spec.stages {
        if let Some(prompt) = spec.prompts.get(&stage.id) {
            text.extend(store.read_blob(prompt)?);
            text.push(b'\n');
        }
    }
    text.extend(files::read_task_text(store, snapshot)?);
    Ok(truncate_text(
        &String::from_utf8_lossy(&text),
        MAX_TOTAL_BYTES,
    ))
}

/// Reads the answer of `attempt`, and masks it with `anonymizer`.
pub fn load_material(
    store: &Store,
    spec: &RunSpec,
    snapshot: &TaskSnapshot,
    attempt: &Attempt,
    anonymizer: &Anonymizer,
) -> Result<Material> {
    let task_text = read_task(store, spec, snapshot)?;
    let anonymizer = anonymizer.exempt_task_words(&task_text);
    let mut builder = PartsBuilder {
        store,
        anonymizer: &anonymizer,
        parts: Vec::new(),
        total_bytes: 0,
        omitted_paths: Vec::new(),
    };

    let mut submitted_paths = HashSet::new();
    for artifact in &attempt.artifacts {
        if artifact.kind == SUBMISSION_KIND {
            builder.add_submitted_file(&artifact.path, &artifact.blob)?;
            submitted_paths.insert(artifact.path.as_str());
        }
    }
    if attempt.is_pruned {
        builder.parts.push(Part {
            title: "The workspace was pruned".into(),
            text: String::new(),
        });
    }

    if let Some(stored_workspace) = &attempt.workspace {
        // A tool's own files are not part of the answer, and would identify the tool.
        let task_paths: HashSet<&str> = snapshot
            .visible
            .iter()
            .map(|file| file.path.as_str())
            .collect();
        let is_tool_file =
            |path: &str| !task_paths.contains(path) && path.split('/').any(is_tool_directory);

        let starting_files = load_starting_files(store, spec, snapshot)?;
        let mut unmatched_originals: BTreeMap<&str, &StoredFile> = starting_files
            .iter()
            .filter(|file| file.mode != FileMode::Directory && !is_tool_file(&file.path))
            .map(|file| (file.path.as_str(), file))
            .collect();
        workspace::restore_workspace(
            store,
            &stored_workspace.archive,
            Scrubber::no_op(),
            &mut |entry| {
                let path = entry.path.to_string_lossy();
                let original = unmatched_originals.remove(&*path);
                if submitted_paths.contains(&*path) || is_tool_file(&path) {
                    return Ok(());
                }
                builder.add_workspace_entry(&path, original, entry.body)
            },
        )?;
        for path in unmatched_originals.keys() {
            builder.add_part(path, "deleted", String::new);
        }
    }

    Ok(Material {
        task: anonymizer.mask_names(&task_text),
        parts: builder.into_parts(),
        anonymizer,
    })
}

fn is_tool_directory(name: &str) -> bool {
    TOOL_DIRECTORIES.contains(&name)
        || BuiltIn::iter().any(|builtin| builtin.spec().state_directories.contains(&name))
}

/// Collects the parts of a [`Material`] within the size limits.
struct PartsBuilder<'a> {
    store: &'a Store,
    anonymizer: &'a Anonymizer,
    parts: Vec<Part>,
    total_bytes: usize,
    /// The changed files that are binary or too large to show.
    omitted_paths: Vec<String>,
}

impl PartsBuilder<'_> {
    fn add_submitted_file(&mut self, path: &str, blob: &Blob) -> Result<()> {
        let mut content = Vec::new();
        let reader = self.store.open_blob(blob)?;
        reader.take(MAX_COMPARED_BYTES).read_to_end(&mut content)?;
        self.add_part(path, "handed in", || String::from_utf8_lossy_owned(content));
        Ok(())
    }

    /// Adds the entry at `path` if it differs from `original`, its starting file.
    fn add_workspace_entry(
        &mut self,
        path: &str,
        original: Option<&StoredFile>,
        body: EntryBody,
    ) -> Result<()> {
        let mut content = Vec::new();
        match body {
            EntryBody::Directory => return Ok(()),
            EntryBody::Link(target) => content.extend(target.as_os_str().as_encoded_bytes()),
            EntryBody::File(file) if file.size > MAX_COMPARED_BYTES => {
                if original.is_none_or(|original| original.blob.size != file.size) {
                    self.omitted_paths.push(path.into());
                }
                return Ok(());
            }
            EntryBody::File(file) => {
                file.content.read_to_end(&mut content)?;
            }
        }
        if original.is_some_and(|original| original.blob.sha == hash_bytes(&content)) {
            return Ok(());
        }

        let old_content = match original {
            Some(file) if file.blob.size <= MAX_COMPARED_BYTES && file.mode != FileMode::Link => {
                Some(self.store.read_blob(&file.blob)?)
            }
            _ => None,
        };
        let old_text = old_content.as_deref().map(str::from_utf8);
        match (old_text, str::from_utf8(&content)) {
            (None, Ok(new)) => self.add_part(path, "new", || new.into()),
            (Some(Ok(old)), Ok(new)) => self.add_part(path, "changed", || format_diff(old, new)),
            _ => self.omitted_paths.push(path.into()),
        }
        Ok(())
    }

    /// Adds one part. `get_text` is not called once the total limit is reached.
    fn add_part(&mut self, path: &str, change: &str, get_text: impl FnOnce() -> String) {
        if self.total_bytes >= MAX_TOTAL_BYTES {
            self.omitted_paths.push(path.into());
            return;
        }
        let text = self.anonymizer.mask_names(&get_text());
        let truncation_note = if text.len() > MAX_PART_BYTES {
            ", cut short"
        } else {
            ""
        };
        // `{:?}` escapes line breaks, so that a file name stays on one line.
        let part = Part {
            title: format!("{:?} ({change}{truncation_note})", self.mask_path(path)),
            text: truncate_text(&text, MAX_PART_BYTES),
        };
        self.total_bytes += part.title.len() + part.text.len();
        self.parts.push(part);
    }

    fn mask_path(&self, path: &str) -> String {
        truncate_text(&self.anonymizer.mask_names(path), MAX_PATH_BYTES)
    }

    fn into_parts(mut self) -> Vec<Part> {
        let omitted_count = self.omitted_paths.len();
        if omitted_count > 0 {
            let listed_paths = self.omitted_paths.iter().take(MAX_LISTED_OMISSIONS);
            let lines: Vec<String> = listed_paths.map(|path| self.mask_path(path)).collect();
            self.parts.push(Part {
                title: format!(
                    "{omitted_count} more files changed, which are binary or did not fit"
                ),
                text: lines.join("\n"),
            });
        }
        self.parts
    }
}

fn format_diff(old: &str, new: &str) -> String {
    let diff = TextDiff::configure()
        .timeout(DIFF_TIMEOUT)
        .diff_lines(old, new);
    diff.unified_diff().to_string()
}

#[cfg(test)]
mod tests {
    use super::is_tool_directory;

    #[test]
    fn state_directories_of_builtin_harnesses_are_tool_directories() {
        for name in [".claude", ".codex", ".kimi", ".kimi-code", ".dsh", ".git"] {
            assert!(is_tool_directory(name), "{name}");
        }
        assert!(!is_tool_directory(".github"));
    }
}
