//! Reads commits and their trees from the source repository, which is never modified.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::Path,
};

use anyhow::{Context, Result, ensure};

use crate::authoring::git;

const MAX_COMMITS: usize = 10_000;
const SHA1_HEX_LENGTH: usize = 40;

/// A commit of the source repository.
pub struct Commit {
    pub id: String,
    /// The first parent. A root commit and the oldest commit of a shallow clone have none.
    pub parent_id: Option<String>,
    pub message: String,
}

/// Lists the distinct commits of `revisions`. A range excludes its merge commits.
pub fn list_commits(source_repository: &Path, revisions: &[String]) -> Result<Vec<Commit>> {
    let mut commits = Vec::new();
    let mut seen_ids = HashSet::new();
    for revision in revisions {
        for record in read_log(source_repository, revision)?.split_terminator('\0') {
            let commit = parse_commit(record)?;
            if seen_ids.insert(commit.id.clone()) {
                commits.push(commit);
            }
        }
    }

    ensure!(
        commits.len() <= MAX_COMMITS,
        "that is {} commits, and the limit is {MAX_COMMITS}",
        commits.len()
    );
    Ok(commits)
}

/// Copies the trees of `commits` and of their parents, and returns the tree ids by commit id.
/// The final repack drops the objects that no task uses.
pub fn copy_trees(
    source_repository: &Path,
    target_repository: &Path,
    commits: &[Commit],
) -> Result<HashMap<String, String>> {
    let mut commit_ids = Vec::new();
    for commit in commits {
        commit_ids.extend(commit.parent_id.clone());
        commit_ids.push(commit.id.clone());
    }
    let tree_revisions: String = commit_ids
        .iter()
        .map(|id| format!("{id}^{{tree}}\n"))
        .collect();

    // No object may be written while the source is an alternate object store: git would update
    // the modification time of those that it finds there.
    let arguments = [
        "rev-parse",
        "--path-format=absolute",
        "--git-path",
        "objects",
    ];
    let source_objects = git::query_repository(source_repository, &arguments)?;
    let alternates_path = target_repository.join(".git/objects/info/alternates");
    fs::write(&alternates_path, source_objects + "\n")?;

    let arguments = ["cat-file", "--batch-check=%(objectname)"];
    let tree_list = git::run_isolated(target_repository, &arguments, tree_revisions.as_bytes())?;
    let arguments = [
        "pack-objects",
        "--revs",
        "--quiet",
        ".git/objects/pack/pack",
    ];
    git::run_isolated(target_repository, &arguments, &tree_list)
        .context("copy the commits' files, which a partial clone may lack")?;
    fs::remove_file(alternates_path)?;

    let tree_list = git::decode_output(&tree_list);
    let tree_ids = tree_list.lines().map(str::to_owned);
    Ok(commit_ids.into_iter().zip(tree_ids).collect())
}

/// Returns a NUL-terminated record for each commit: its id, its parents, and its message.
fn read_log(repository: &Path, revision: &str) -> Result<String> {
    let walk_option = if revision.contains("..") {
        "--no-merges"
    } else {
        "--no-walk"
    };
    let arguments = [
        "log",
        walk_option,
        "-z",
        "--format=%H%n%P%n%B",
        "--end-of-options",
        revision,
        "--",
    ];
    git::query_repository(repository, &arguments).with_context(|| {
        format!(
            "{revision:?} names no commits there; \
             a range such as HEAD~10..HEAD needs that much history"
        )
    })
}

fn parse_commit(record: &str) -> Result<Commit> {
    let mut fields = record.splitn(3, '\n');
    let id = fields.next().unwrap_or_default();
    let parent_ids = fields.next().unwrap_or_default();
    let message = fields.next().unwrap_or_default();
    ensure!(
        id.len() == SHA1_HEX_LENGTH,
        "only repositories with SHA-1 ids can be read"
    );

    Ok(Commit {
        id: id.into(),
        parent_id: parent_ids.split_whitespace().next().map(str::to_owned),
        message: message.trim().into(),
    })
}
