//! File trees: streams of entries, archives, directories and redaction.

pub mod archive;
pub mod blob;
pub mod directory;
pub mod entry;
pub mod quota;
pub mod scrub;
