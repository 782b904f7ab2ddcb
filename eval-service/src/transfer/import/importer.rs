//! The state of one import.

use std::{collections::HashSet, fmt::Display, path::Path};

use dsh_eval_core::{
    error::{Error, Result},
    reason::Reason,
    text::truncate_text,
};
use dsh_eval_proto::v1::{Imported, imported::Skipped};

use crate::transfer::{context::TransferContext, spool::FileSpool};

const MAX_SKIP_REASON_BYTES: usize = 500;

/// The uploaded files, and what has been imported from them so far.
pub struct Importer<'a> {
    pub context: TransferContext<'a>,
    pub spool: &'a FileSpool,
    pub summary: Imported,
    /// The ids of uploaded experiments that this home already uses for other experiments.
    pub conflicting_ids: HashSet<String>,
}

impl Importer<'_> {
    /// Runs `import`. If that is refused, reports `path` as skipped, so that the import continues.
    /// A fault or a full disk is returned.
    pub fn import_or_skip(
        &mut self,
        path: impl AsRef<Path>,
        import: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        match import(self) {
            Err(Error::Refused {
                reason, message, ..
            }) if reason != Reason::DiskFull => {
                self.report_skipped(path, &message);
                Ok(())
            }
            result => result,
        }
    }

    pub fn report_skipped(&mut self, path: impl AsRef<Path>, reason: &str) {
        self.summary.skipped.push(Skipped {
            path: path.as_ref().to_string_lossy().into_owned(),
            reason: truncate_text(reason, MAX_SKIP_REASON_BYTES),
        });
    }
}

/// The refusal of an unreadable file. `description` completes the sentence "it ...".
pub fn reject_file(description: impl Display) -> Error {
    Error::invalid_argument(Reason::ImportUnreadable, format!("it {description}"))
}
