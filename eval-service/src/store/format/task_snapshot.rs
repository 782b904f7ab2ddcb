//! The inputs that the cells of one task share.

use std::borrow::Cow;

use dsh_eval_core::{
    dataset::rubric::{Criterion, CriterionKind},
    model::snapshot::{Probe, TaskSnapshot, TestCommand},
};
use serde::{Deserialize, Serialize};

use super::{
    convert::convert_each,
    files::{StoredBlob, StoredFileEntry},
};

/// The `run_items.kit` column.
#[derive(Serialize, Deserialize)]
pub struct StoredTaskSnapshot<'a> {
    #[serde(rename = "visible")]
    pub(super) visible_files: Vec<StoredFileEntry<'a>>,
    pub(super) materialization: StoredBlob<'a>,
    #[serde(rename = "verify")]
    pub(super) verify_files: Vec<StoredFileEntry<'a>>,
    pub(super) probes: Vec<StoredProbe<'a>>,
    pub(super) test: Option<StoredTestCommand<'a>>,
    #[serde(rename = "probe_folder")]
    pub(super) probe_directory: Cow<'a, str>,
    pub(super) rubric: Option<StoredBlob<'a>>,
    pub(super) criteria: Option<Vec<StoredCriterion<'a>>>,
    pub(super) cluster: Option<Cow<'a, str>>,
}

impl<'a> From<&'a TaskSnapshot> for StoredTaskSnapshot<'a> {
    fn from(snapshot: &'a TaskSnapshot) -> Self {
        Self {
            visible_files: convert_each(&snapshot.visible),
            materialization: StoredBlob::from(&snapshot.materialization),
            verify_files: convert_each(&snapshot.verify),
            probes: convert_each(&snapshot.probes),
            test: snapshot.test.as_ref().map(Into::into),
            probe_directory: Cow::Borrowed(&snapshot.probe_directory),
            rubric: snapshot.rubric.as_ref().map(Into::into),
            criteria: snapshot.criteria.as_ref().map(convert_each),
            cluster: snapshot.cluster.as_deref().map(Cow::Borrowed),
        }
    }
}

impl From<StoredTaskSnapshot<'_>> for TaskSnapshot {
    fn from(stored: StoredTaskSnapshot<'_>) -> Self {
        Self {
            visible: convert_each(stored.visible_files),
            materialization: stored.materialization.into(),
            verify: convert_each(stored.verify_files),
            probes: convert_each(stored.probes),
            test: stored.test.map(Into::into),
            probe_directory: stored.probe_directory.into_owned(),
            rubric: stored.rubric.map(Into::into),
            criteria: stored.criteria.map(convert_each),
            cluster: stored.cluster.map(Cow::into_owned),
        }
    }
}

/// The stored form of [`TestCommand`].
#[derive(Serialize, Deserialize)]
pub struct StoredTestCommand<'a> {
    pub(super) command: Cow<'a, str>,
    #[serde(rename = "seconds")]
    pub(super) timeout_seconds: u32,
    pub(super) files: Vec<StoredFileEntry<'a>>,
    #[serde(rename = "removed")]
    pub(super) removed_paths: Cow<'a, [String]>,
}

impl<'a> From<&'a TestCommand> for StoredTestCommand<'a> {
    fn from(test: &'a TestCommand) -> Self {
        Self {
            command: Cow::Borrowed(&test.command),
            timeout_seconds: test.timeout_seconds,
            files: convert_each(&test.files),
            removed_paths: Cow::Borrowed(&test.removed),
        }
    }
}

impl From<StoredTestCommand<'_>> for TestCommand {
    fn from(stored: StoredTestCommand<'_>) -> Self {
        Self {
            command: stored.command.into_owned(),
            timeout_seconds: stored.timeout_seconds,
            files: convert_each(stored.files),
            removed: stored.removed_paths.into_owned(),
        }
    }
}

/// The stored form of [`Probe`].
#[derive(Serialize, Deserialize)]
pub struct StoredProbe<'a> {
    #[serde(rename = "by")]
    name: Cow<'a, str>,
    path: Cow<'a, str>,
    #[serde(rename = "bash")]
    uses_bash: bool,
}

impl<'a> From<&'a Probe> for StoredProbe<'a> {
    fn from(probe: &'a Probe) -> Self {
        Self {
            name: Cow::Borrowed(&probe.by),
            path: Cow::Borrowed(&probe.path),
            uses_bash: probe.needs_bash,
        }
    }
}

impl From<StoredProbe<'_>> for Probe {
    fn from(stored: StoredProbe<'_>) -> Self {
        Self {
            by: stored.name.into_owned(),
            path: stored.path.into_owned(),
            needs_bash: stored.uses_bash,
        }
    }
}

/// The stored form of [`Criterion`].
#[derive(Serialize, Deserialize)]
pub struct StoredCriterion<'a> {
    id: Cow<'a, str>,
    kind: CriterionKind,
    weight: f64,
    veto: bool,
    #[serde(rename = "criterion")]
    statement: Cow<'a, str>,
    #[serde(rename = "withheld", default, skip_serializing_if = "Option::is_none")]
    withheld_hash: Option<Cow<'a, str>>,
    evidence: Cow<'a, str>,
    note: Cow<'a, str>,
    axis: Cow<'a, str>,
    stages: Cow<'a, [String]>,
}

impl<'a> From<&'a Criterion> for StoredCriterion<'a> {
    fn from(criterion: &'a Criterion) -> Self {
        Self {
            id: Cow::Borrowed(&criterion.id),
            kind: criterion.kind,
            weight: criterion.weight,
            veto: criterion.veto,
            statement: Cow::Borrowed(&criterion.statement),
            withheld_hash: criterion.withheld_hash.as_deref().map(Cow::Borrowed),
            evidence: Cow::Borrowed(&criterion.evidence),
            note: Cow::Borrowed(&criterion.note),
            axis: Cow::Borrowed(&criterion.axis),
            stages: Cow::Borrowed(&criterion.stages),
        }
    }
}

impl From<StoredCriterion<'_>> for Criterion {
    fn from(stored: StoredCriterion<'_>) -> Self {
        Self {
            id: stored.id.into_owned(),
            kind: stored.kind,
            weight: stored.weight,
            veto: stored.veto,
            statement: stored.statement.into_owned(),
            withheld_hash: stored.withheld_hash.map(Cow::into_owned),
            evidence: stored.evidence.into_owned(),
            note: stored.note.into_owned(),
            axis: stored.axis.into_owned(),
            stages: stored.stages.into_owned(),
        }
    }
}
