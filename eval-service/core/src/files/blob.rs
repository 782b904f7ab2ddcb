//! References to content by its hash.

use serde::{Deserialize, Serialize};

/// What kind of file a tree holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FileMode {
    Plain,
    Executable,
    Link,
    /// Git has none, but a setup command can leave an empty one.
    #[serde(rename = "folder")]
    Directory,
    /// A submodule, or a name that cannot be a file's.
    Unusable,
}

#[derive(Clone, Debug)]
pub struct StoredFile {
    pub path: String,
    pub blob: Blob,
    pub mode: FileMode,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Blob {
    pub sha: String,
    pub size: u64,
}
