//! The record of an attempt.

use std::borrow::Cow;

use dsh_eval_core::{
    clock::Millis,
    model::{
        attempt::{Artifact, Attempt, Checkpoint, Retry, RetryCategory, Submission, Transition},
        workspace::Workspace,
    },
    report::scored_cell::AttemptSummary,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    convert::convert_each, evidence::StoredEvidence, files::StoredBlob,
    observations::StoredObservations,
};

/// The `attempts.record` column.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredAttempt<'a> {
    #[serde(rename = "attempt")]
    pub(super) number: u32,
    pub(super) state: String,
    pub(super) opened_at: Millis,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) retry: Option<StoredRetry<'a>>,
    pub(super) history: Vec<StoredTransition<'a>>,
    pub(super) checkpoints: Vec<StoredCheckpoint<'a>>,
    pub(super) artifacts: Vec<StoredArtifact<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) submission: Option<StoredSubmission<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) workspace: Option<StoredWorkspace<'a>>,
    #[serde(default)]
    pub(super) evidence: StoredEvidence<'a>,
    #[serde(rename = "observed", default)]
    pub(super) observations: StoredObservations<'a>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_pruned: bool,
}

impl<'a> From<&'a Attempt> for StoredAttempt<'a> {
    fn from(attempt: &'a Attempt) -> Self {
        Self {
            number: attempt.number,
            state: attempt.state.to_string(),
            opened_at: attempt.opened_at,
            retry: attempt.retry.as_ref().map(Into::into),
            history: convert_each(&attempt.history),
            checkpoints: convert_each(&attempt.checkpoints),
            artifacts: convert_each(&attempt.artifacts),
            submission: attempt.submission.as_ref().map(Into::into),
            workspace: attempt.workspace.as_ref().map(Into::into),
            evidence: StoredEvidence::from(&attempt.evidence),
            observations: StoredObservations::from(&attempt.observed),
            is_pruned: attempt.is_pruned,
        }
    }
}

impl From<StoredAttempt<'_>> for Attempt {
    fn from(stored: StoredAttempt<'_>) -> Self {
        Self {
            number: stored.number,
            state: stored.state.into(),
            opened_at: stored.opened_at,
            retry: stored.retry.map(Into::into),
            history: convert_each(stored.history),
            checkpoints: convert_each(stored.checkpoints),
            artifacts: convert_each(stored.artifacts),
            submission: stored.submission.map(Into::into),
            workspace: stored.workspace.map(Into::into),
            evidence: stored.evidence.into(),
            observed: stored.observations.into(),
            is_pruned: stored.is_pruned,
        }
    }
}

/// The keys of [`StoredAttempt`] that a report reads. The others are skipped without allocation.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StoredAttemptExcerpt<'a> {
    retry: Option<StoredRetry<'a>>,
    evidence: StoredEvidence<'a>,
    #[serde(rename = "observed")]
    observations: StoredObservations<'a>,
}

impl From<StoredAttemptExcerpt<'_>> for AttemptSummary {
    fn from(stored: StoredAttemptExcerpt<'_>) -> Self {
        Self {
            retry: stored.retry.map(Into::into),
            evidence: stored.evidence.into(),
            observed: stored.observations.into(),
        }
    }
}

/// The stored form of [`Retry`].
#[derive(Serialize, Deserialize)]
pub struct StoredRetry<'a> {
    reason: Cow<'a, str>,
    category: RetryCategory,
    #[serde(rename = "at")]
    timestamp: Millis,
    #[serde(rename = "by")]
    author: Cow<'a, str>,
}

impl<'a> From<&'a Retry> for StoredRetry<'a> {
    fn from(retry: &'a Retry) -> Self {
        Self {
            reason: Cow::Borrowed(&retry.reason),
            category: retry.category,
            timestamp: retry.at,
            author: Cow::Borrowed(&retry.by),
        }
    }
}

impl From<StoredRetry<'_>> for Retry {
    fn from(stored: StoredRetry<'_>) -> Self {
        Self {
            reason: stored.reason.into_owned(),
            category: stored.category,
            at: stored.timestamp,
            by: stored.author.into_owned(),
        }
    }
}

/// The stored form of [`Transition`].
#[derive(Serialize, Deserialize)]
pub struct StoredTransition<'a> {
    from: String,
    to: String,
    #[serde(rename = "at")]
    timestamp: Millis,
    #[serde(rename = "by")]
    author: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<Cow<'a, str>>,
}

impl<'a> From<&'a Transition> for StoredTransition<'a> {
    fn from(transition: &'a Transition) -> Self {
        Self {
            from: transition.from.to_string(),
            to: transition.to.to_string(),
            timestamp: transition.at,
            author: Cow::Borrowed(&transition.by),
            note: transition.note.as_deref().map(Cow::Borrowed),
        }
    }
}

impl From<StoredTransition<'_>> for Transition {
    fn from(stored: StoredTransition<'_>) -> Self {
        Self {
            from: stored.from.into(),
            to: stored.to.into(),
            at: stored.timestamp,
            by: stored.author.into_owned(),
            note: stored.note.map(Cow::into_owned),
        }
    }
}

/// The stored form of [`Checkpoint`].
#[derive(Serialize, Deserialize)]
pub struct StoredCheckpoint<'a> {
    name: Cow<'a, str>,
    #[serde(rename = "at")]
    timestamp: Millis,
    #[serde(rename = "artifacts")]
    artifact_paths: Cow<'a, [String]>,
}

impl<'a> From<&'a Checkpoint> for StoredCheckpoint<'a> {
    fn from(checkpoint: &'a Checkpoint) -> Self {
        Self {
            name: Cow::Borrowed(&checkpoint.name),
            timestamp: checkpoint.at,
            artifact_paths: Cow::Borrowed(&checkpoint.artifacts),
        }
    }
}

impl From<StoredCheckpoint<'_>> for Checkpoint {
    fn from(stored: StoredCheckpoint<'_>) -> Self {
        Self {
            name: stored.name.into_owned(),
            at: stored.timestamp,
            artifacts: stored.artifact_paths.into_owned(),
        }
    }
}

/// The stored form of [`Artifact`].
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredArtifact<'a> {
    path: Cow<'a, str>,
    kind: Cow<'a, str>,
    added_at: Millis,
    pub(super) blob: StoredBlob<'a>,
}

impl<'a> From<&'a Artifact> for StoredArtifact<'a> {
    fn from(artifact: &'a Artifact) -> Self {
        Self {
            path: Cow::Borrowed(&artifact.path),
            kind: Cow::Borrowed(&artifact.kind),
            added_at: artifact.added_at,
            blob: StoredBlob::from(&artifact.blob),
        }
    }
}

impl From<StoredArtifact<'_>> for Artifact {
    fn from(stored: StoredArtifact<'_>) -> Self {
        Self {
            path: stored.path.into_owned(),
            kind: stored.kind.into_owned(),
            added_at: stored.added_at,
            blob: stored.blob.into(),
        }
    }
}

/// The stored form of [`Submission`].
#[derive(Serialize, Deserialize)]
pub struct StoredSubmission<'a> {
    json: Cow<'a, Value>,
    state: String,
    #[serde(rename = "at")]
    timestamp: Millis,
    #[serde(rename = "by")]
    author: Cow<'a, str>,
}

impl<'a> From<&'a Submission> for StoredSubmission<'a> {
    fn from(submission: &'a Submission) -> Self {
        Self {
            json: Cow::Borrowed(&submission.json),
            state: submission.state.to_string(),
            timestamp: submission.at,
            author: Cow::Borrowed(&submission.by),
        }
    }
}

impl From<StoredSubmission<'_>> for Submission {
    fn from(stored: StoredSubmission<'_>) -> Self {
        Self {
            json: stored.json.into_owned(),
            state: stored.state.into(),
            at: stored.timestamp,
            by: stored.author.into_owned(),
        }
    }
}

/// The stored form of [`Workspace`].
#[derive(Serialize, Deserialize)]
pub struct StoredWorkspace<'a> {
    pub(super) archive: StoredBlob<'a>,
    #[serde(rename = "files")]
    file_count: u32,
    #[serde(rename = "changed")]
    changed_paths: Cow<'a, [String]>,
    #[serde(rename = "unlisted")]
    unlisted_count: u32,
}

impl<'a> From<&'a Workspace> for StoredWorkspace<'a> {
    fn from(workspace: &'a Workspace) -> Self {
        Self {
            archive: StoredBlob::from(&workspace.archive),
            file_count: workspace.file_count,
            changed_paths: Cow::Borrowed(&workspace.changed_paths),
            unlisted_count: workspace.unlisted_count,
        }
    }
}

impl From<StoredWorkspace<'_>> for Workspace {
    fn from(stored: StoredWorkspace<'_>) -> Self {
        Self {
            archive: stored.archive.into(),
            file_count: stored.file_count,
            changed_paths: stored.changed_paths.into_owned(),
            unlisted_count: stored.unlisted_count,
        }
    }
}
