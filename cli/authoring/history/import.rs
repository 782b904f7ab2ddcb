//! Writes each suitable commit as a task.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsString,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use serde_json::json;

use super::{
    commits::{Commit, copy_trees, list_commits},
    test_files::is_test_file,
};
use crate::authoring::{
    git,
    set_builder::{ImportSummary, SetBuilder},
};

const TASK_ID_LENGTH: usize = 12;
const SUBMODULE_MODE: &[u8] = b"160000";
const SOLVE_PROMPT: &str = "Make the change that is described below in this repository. \
                            Tests that you cannot see will check it.";

/// Writes a task for each commit of `revisions` that changes both tests and other files.
/// `test_patterns` select the test files; without any, the conventional names do.
pub fn import_commits(
    builder: &mut SetBuilder,
    source_repository: &Path,
    revisions: &[String],
    test_patterns: &[String],
) -> Result<ImportSummary> {
    let commits = list_commits(source_repository, revisions)?;
    let repository = builder.get_repository_path();
    let mut importer = CommitImporter {
        tree_ids: copy_trees(source_repository, &repository, &commits)?,
        builder,
        repository,
        test_patterns,
        imported_commits: Vec::new(),
        tree_commands: String::new(),
        notes: Vec::new(),
    };

    for commit in &commits {
        importer.import_commit(commit)?;
    }
    ensure!(
        !importer.imported_commits.is_empty(),
        "none of the {} commits makes a task\n{}",
        commits.len(),
        importer.notes.join("\n")
    );
    importer.write_tasks()
}

struct CommitImporter<'a> {
    builder: &'a mut SetBuilder,
    /// The new repository.
    repository: PathBuf,
    test_patterns: &'a [String],
    /// The tree id of each commit and parent, by commit id.
    tree_ids: HashMap<String, String>,
    imported_commits: Vec<&'a Commit>,
    /// The `git fast-import` commands that add each task's workspace and hidden tests.
    tree_commands: String,
    notes: Vec<String>,
}

impl<'a> CommitImporter<'a> {
    /// Records the workspace, hidden tests and reference patch of `commit`, or why it is skipped.
    fn import_commit(&mut self, commit: &'a Commit) -> Result<()> {
        let task_id = get_task_id(commit);
        let Some(parent_id) = &commit.parent_id else {
            self.notes
                .push(format!("{task_id} is left out: it has no parent here"));
            return Ok(());
        };
        let old_tree = &self.tree_ids[parent_id];
        let new_tree = &self.tree_ids[&commit.id];

        let changes =
            self.run_git(&["diff-tree", "-r", "-z", "--name-only", old_tree, new_tree])?;
        let (changed_tests, other_changes): (Vec<&[u8]>, Vec<&[u8]>) =
            split_records(&changes).partition(|path| is_test_file(path, self.test_patterns));
        if let Some(reason) = find_skip_reason(commit, &changed_tests, &other_changes) {
            self.notes.push(format!("{task_id} is left out: {reason}"));
            return Ok(());
        }

        let listing = self.run_git(&["ls-tree", "-r", "-z", new_tree])?;
        if split_records(&listing).any(is_unsupported_entry) {
            self.notes.push(format!(
                "{task_id} has submodules, or names that are not UTF-8, which its workspace lacks"
            ));
        }

        // Every test is restored before scoring, not only the changed ones, so that a subject
        // gains nothing by weakening one.
        let test_entries: Vec<&[u8]> = split_records(&listing)
            .filter(|entry| is_test_file(get_entry_path(entry), self.test_patterns))
            .collect();
        let test_tree = self.write_tree(&test_entries)?;
        self.tree_commands += &format!("M 040000 {old_tree} {task_id}/visible\n");
        self.tree_commands += &format!("M 040000 {test_tree} {task_id}/verify/files\n");

        let removed_tests = list_removed_tests(&changed_tests, &test_entries);
        if !removed_tests.is_empty() {
            let path = format!("items/{task_id}/verify/removed.txt");
            let content = git::decode_output(&removed_tests.join(&b'\n'));
            self.builder.write_text(&path, &content)?;
        }

        let patch = self.create_patch(old_tree, new_tree, &changed_tests)?;
        let patch_path = format!("items/{task_id}/grading/reference.patch");
        self.builder.write_bytes(&patch_path, &patch)?;

        self.imported_commits.push(commit);
        Ok(())
    }

    /// Commits the recorded trees, and writes the tasks that refer to that commit.
    fn write_tasks(self) -> Result<ImportSummary> {
        git::import_commit(
            &self.repository,
            "refs/heads/main",
            "Hold the tasks' workspaces and hidden tests",
            self.tree_commands.as_bytes(),
        )?;
        let trees_commit_id = git::decode_output(&self.run_git(&["rev-parse", "main"])?);

        self.builder
            .write_text("visible/prompts/solve.md", SOLVE_PROMPT)?;
        for commit in &self.imported_commits {
            let task_id = get_task_id(commit);
            let base_tree = format!("{trees_commit_id}:{task_id}");
            let metadata = json!({"commit": commit.id, "baseTree": base_tree});
            self.builder
                .write_task(task_id, &commit.message, metadata)?;
        }

        Ok(ImportSummary {
            task_count: self.imported_commits.len(),
            notes: self.notes,
        })
    }

    /// Writes a tree of `git ls-tree` entries, and returns its id.
    fn write_tree(&self, entries: &[&[u8]]) -> Result<String> {
        let mut index_info = Vec::new();
        for entry in entries {
            index_info.extend_from_slice(entry);
            index_info.push(0);
        }
        let arguments = ["update-index", "-z", "--index-info"];
        git::run_isolated(&self.repository, &arguments, &index_info)?;

        let tree_id = git::decode_output(&self.run_git(&["write-tree"])?);
        self.run_git(&["read-tree", "--empty"])?;
        Ok(tree_id)
    }

    fn create_patch(
        &self,
        old_tree: &str,
        new_tree: &str,
        excluded_paths: &[&[u8]],
    ) -> Result<Vec<u8>> {
        let mut arguments: Vec<OsString> = Vec::new();
        arguments.extend(["diff-tree", "-p", "--binary", "--ignore-submodules"].map(Into::into));
        arguments.extend([old_tree, new_tree, "--"].map(Into::into));
        for path in excluded_paths {
            let pathspec = [b":(exclude,literal)", *path].concat();
            arguments.push(OsString::from_vec(pathspec));
        }
        git::run_isolated(&self.repository, &arguments, &[])
    }

    fn run_git(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        git::run_isolated(&self.repository, arguments, &[])
    }
}

fn get_task_id(commit: &Commit) -> &str {
    &commit.id[..TASK_ID_LENGTH]
}

fn find_skip_reason(
    commit: &Commit,
    changed_tests: &[&[u8]],
    other_changes: &[&[u8]],
) -> Option<&'static str> {
    if changed_tests.is_empty() {
        Some("it changes no test file (--tests says which files are tests)")
    } else if other_changes.is_empty() {
        Some("it changes only test files")
    } else if commit.message.is_empty() {
        Some("it has no message to be the task")
    } else {
        None
    }
}

/// Lists the changed tests that are not among the new tree's `test_entries`.
fn list_removed_tests<'a>(changed_tests: &[&'a [u8]], test_entries: &[&[u8]]) -> Vec<&'a [u8]> {
    let remaining_paths: HashSet<&[u8]> = test_entries
        .iter()
        .map(|entry| get_entry_path(entry))
        .collect();
    let mut removed_tests = changed_tests.to_vec();
    removed_tests.retain(|path| !remaining_paths.contains(path));
    removed_tests
}

/// Splits the output of a git command that was run with `-z`.
fn split_records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output
        .split(|byte| *byte == 0)
        .filter(|record| !record.is_empty())
}

/// Returns the path of a `git ls-tree` entry, which follows the first tab.
fn get_entry_path(entry: &[u8]) -> &[u8] {
    entry
        .splitn(2, |byte| *byte == b'\t')
        .nth(1)
        .unwrap_or_default()
}

/// Returns whether a workspace cannot contain this `git ls-tree` entry.
fn is_unsupported_entry(entry: &[u8]) -> bool {
    entry.starts_with(SUBMODULE_MODE) || str::from_utf8(entry).is_err()
}
