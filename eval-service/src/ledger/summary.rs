//! Deriving a cell's row from its current attempt, so that listings never load attempts.

use std::collections::BTreeSet;

use dsh_eval_core::{
    contract::verdict::VerdictSource,
    error::{Error, Result},
    model::{
        attempt::Attempt,
        cell::{AnswerFile, Cell, UnitRef},
    },
};

// These limits bound the size of a cell's row.
pub const MAX_NAME_BYTES: usize = 200;
const MAX_LISTED_FILES: usize = 8;
const MAX_NAMESPACES: usize = 32;
const MAX_CHECKPOINTS: usize = 64;

/// Copies the state and the summary of `attempt` into `cell`.
pub fn refresh_cell(cell: &mut Cell, attempt: &Attempt) -> Result<()> {
    cell.state.clone_from(&attempt.state);
    cell.entered_at = attempt.entered_at();

    let summary = &mut cell.summary;
    let (files, file_count) = attempt.list_answer_files();
    summary.files = files
        .into_iter()
        .filter(|(name, _)| name.len() <= MAX_NAME_BYTES)
        .take(MAX_LISTED_FILES)
        .map(|(name, kind)| AnswerFile {
            name: name.into(),
            kind: kind.into(),
        })
        .collect();
    summary.files_total = file_count;

    let observed = &attempt.observed;
    summary.spent = observed.spent;
    summary.unit = observed.fingerprint.clone().map(|fingerprint| UnitRef {
        resource: observed.resource.clone(),
        fingerprint,
    });

    summary.graders = list_graders(attempt);
    summary.checkpoints = attempt
        .checkpoints
        .iter()
        .map(|checkpoint| checkpoint.name.clone())
        .collect();

    if summary.annotations.len() > MAX_NAMESPACES || summary.checkpoints.len() > MAX_CHECKPOINTS {
        return Err(Error::over_limit(format!(
            "a cell may have {MAX_NAMESPACES} annotation namespaces and \
             {MAX_CHECKPOINTS} checkpoints"
        )));
    }
    Ok(())
}

/// The authors of the attempt's human verdicts, sorted and without duplicates.
fn list_graders(attempt: &Attempt) -> Vec<String> {
    let graders: BTreeSet<&String> = attempt
        .evidence
        .verdicts
        .iter()
        .filter(|verdict| verdict.source == VerdictSource::HumanFinal)
        .map(|verdict| &verdict.by)
        .collect();
    graders.into_iter().cloned().collect()
}
