//! Chooses the commit of a draft, so that results of different dataset versions are never compared
//! by accident.

use std::{cmp::Reverse, collections::HashSet};

use dsh_eval_core::{
    clock,
    contract::diagnostic::Diagnostic,
    error::{Error, Result},
    model::registration::Registration,
    reason::Reason,
    text::{quote_text, trim_non_blank},
};
use gix::ObjectId;

use super::draft_arguments::DraftArguments;
use crate::{dataset::repository::Repository, store::Db};

/// The number of candidates that an error message lists.
const MAX_LISTED_CANDIDATES: usize = 20;

/// The commit to pin.
pub struct CommitChoice {
    pub commit: ObjectId,
    /// Reports a difference from earlier experiments that affects neither items nor schemas.
    pub warnings: Vec<Diagnostic>,
}

/// A commit that a draft may pin.
struct Candidate {
    commit: ObjectId,
    /// Why it is a candidate.
    description: String,
}

/// Chooses the requested commit, or else the tip of the tracked branch. Without a requested commit,
/// refuses if earlier experiments with the draft's conditions used other items or schemas.
pub fn choose_commit(
    db: &Db,
    repository: &Repository,
    registration: &Registration,
    arguments: &DraftArguments,
) -> Result<CommitChoice> {
    let candidates = list_candidates(db, repository, registration, arguments)?;
    let dataset = format!("{}/{}", registration.id, arguments.set);
    let mut warnings = Vec::new();

    if let Some(revision) = trim_non_blank(&arguments.request.commit) {
        if let Some(commit) = repository.resolve_commit(revision)
            && candidates
                .iter()
                .any(|candidate| candidate.commit == commit)
        {
            return Ok(CommitChoice { commit, warnings });
        }
        let message = format!(
            "`commit` {} is not a version of {dataset} that a draft can use. These are:\n{}",
            quote_text(revision),
            format_candidates(&candidates)
        );
        return Err(Error::invalid_argument(Reason::CommitNotCandidate, message));
    }

    let differs_at = |suffix: &str| {
        let path = format!("datasets/{}{suffix}", arguments.set);
        differs_between_candidates(repository, &candidates, &path)
    };
    if differs_at("")? {
        if differs_at("/items")? || differs_at("/schemas")? {
            let message = format!(
                "version is ambiguous (版本不唯一): the items or schemas of {dataset} differ \
                 between these commits:\n{}\n\
                 Ask the person which to use, with ask_user_question, then draft again with \
                 `commit`. If they skip the question, stop. Do not choose for them. (On the \
                 command line: --commit.)",
                format_candidates(&candidates)
            );
            return Err(Error::failed_precondition(
                Reason::VersionAmbiguous,
                message,
            ));
        }
        let message = format!(
            "the manifest, prompts or shared probes of {dataset} have changed since earlier \
             experiments with these conditions, so scores may not compare with theirs"
        );
        warnings.push(Diagnostic::new("DATASET_CHANGED", message));
    }
    let commit = candidates[0].commit;
    Ok(CommitChoice { commit, warnings })
}

/// The tip, then the commits of earlier experiments with the draft's conditions, newest first.
fn list_candidates(
    db: &Db,
    repository: &Repository,
    registration: &Registration,
    arguments: &DraftArguments,
) -> Result<Vec<Candidate>> {
    let tip = repository.require_tip(registration)?;
    let date = clock::format_time(repository.get_commit_time(tip)?, "%Y-%m-%d");
    let mut candidates = vec![Candidate {
        commit: tip,
        description: format!("tip of {} ({date})", registration.branch),
    }];

    let mut pins = Vec::new();
    for condition_id in arguments.list_referenced_conditions() {
        pins.extend(db.list_pinned_commits(&registration.id, arguments.set, condition_id)?);
    }
    pins.sort_by_key(|pin| Reverse((pin.newest_key, pin.experiment_count)));

    let mut visited_commits = HashSet::new();
    for pin in &pins {
        if !visited_commits.insert(&pin.commit) {
            continue;
        }
        // A force-push may have removed the commit.
        let Some(commit) = repository.find_object_id(&pin.commit) else {
            continue;
        };
        let mut description = format!("pinned by {}", pin.newest_id);
        if pin.experiment_count > 1 {
            description += " and earlier experiments";
        }
        if commit == tip {
            candidates[0].description += &format!(", {description}");
        } else {
            candidates.push(Candidate {
                commit,
                description,
            });
        }
    }
    Ok(candidates)
}

fn differs_between_candidates(
    repository: &Repository,
    candidates: &[Candidate],
    path: &str,
) -> Result<bool> {
    let mut trees = HashSet::new();
    for candidate in candidates {
        trees.insert(repository.find_entry(candidate.commit, path)?);
    }
    Ok(trees.len() > 1)
}

fn format_candidates(candidates: &[Candidate]) -> String {
    let mut lines = Vec::new();
    for Candidate {
        commit,
        description,
    } in candidates.iter().take(MAX_LISTED_CANDIDATES)
    {
        lines.push(format!("- {}: {description}", commit.to_hex_with_len(7)));
    }
    if candidates.len() > MAX_LISTED_CANDIDATES {
        lines.push(format!("- … ({} in all)", candidates.len()));
    }
    lines.join("\n")
}
