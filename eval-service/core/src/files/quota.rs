//! The limits on the size of a workspace.

use std::path::Path;

use crate::{
    error::{Error, Result},
    limits::{MAX_DIRECTORY_DEPTH, MAX_PATH_BYTES, MAX_WORKSPACE_BYTES, MAX_WORKSPACE_ENTRIES},
    reason::Reason,
};

/// Counts a workspace against its limits.
#[derive(Default)]
pub struct WorkspaceQuota {
    entries: u64,
    bytes: u64,
}

impl WorkspaceQuota {
    pub const REASON: Reason = Reason::WorkspaceTooLarge;

    /// Counts one more entry.
    pub fn add_entry(&mut self, path: &Path, bytes: u64) -> Result<()> {
        self.entries += 1;
        if self.entries > MAX_WORKSPACE_ENTRIES {
            return Err(create_quota_error(format!("{MAX_WORKSPACE_ENTRIES} files")));
        }
        if path.as_os_str().len() > MAX_PATH_BYTES
            || path.components().count() > MAX_DIRECTORY_DEPTH
        {
            return Err(create_quota_error(format!(
                "{MAX_DIRECTORY_DEPTH} directories or {MAX_PATH_BYTES} bytes in a path"
            )));
        }
        self.add_bytes(bytes)
    }

    pub fn add_bytes(&mut self, bytes: u64) -> Result<()> {
        self.bytes = self.bytes.saturating_add(bytes);
        if self.bytes > MAX_WORKSPACE_BYTES {
            Err(create_quota_error(format!(
                "{} GiB",
                MAX_WORKSPACE_BYTES >> 30
            )))
        } else {
            Ok(())
        }
    }
}

fn create_quota_error(limit: String) -> Error {
    Error::invalid_argument(
        WorkspaceQuota::REASON,
        format!("the workspace is over the limit of {limit}"),
    )
}
