//! Creates tasks from a repository's commits. A commit's parent is the workspace, its tests are
//! hidden, and its other changes are the reference solution.
//!
//! The workspaces are stored as git trees in the new repository's first commit. They therefore
//! share their files, and the checkout contains none of them.

mod commits;
mod import;
mod test_files;

pub use self::import::import_commits;
