//! One file of a set.

use crate::files::blob::FileMode;

/// A file of a set.
#[derive(Clone, Debug)]
pub struct TreeFile {
    /// Its path from the set's directory.
    pub path: String,
    /// The key by which its content is read. Equal keys mean equal content.
    pub key: String,
    pub mode: FileMode,
}
