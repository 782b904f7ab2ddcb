//! The summary of a cell.

use std::{borrow::Cow, collections::BTreeMap};

use dsh_eval_core::{
    clock::Millis,
    model::cell::{AnswerFile, CellSummary, LastAnnotation, UnitRef},
};
use serde::{Deserialize, Serialize};

use super::{convert::convert_each, observations::StoredSpend};

/// The `cells.digest` column.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredCellSummary<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    checkpoints: Cow<'a, [String]>,
    #[serde(rename = "annotations", skip_serializing_if = "BTreeMap::is_empty")]
    annotation_counts: Cow<'a, BTreeMap<String, u32>>,
    #[serde(rename = "last_note", skip_serializing_if = "Option::is_none")]
    last_annotation: Option<StoredLastAnnotation<'a>>,
    #[serde(rename = "rejections", skip_serializing_if = "is_zero")]
    rejection_count: u32,
    #[serde(rename = "retries", skip_serializing_if = "is_zero")]
    retry_count: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    session: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    files: Vec<StoredAnswerFile<'a>>,
    #[serde(rename = "files_total", skip_serializing_if = "is_zero")]
    file_count: u32,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    graders: Cow<'a, [String]>,

    #[serde(skip_serializing_if = "Option::is_none")]
    unit: Option<StoredUnitRef<'a>>,
    #[serde(rename = "spent")]
    spend: StoredSpend,
}

impl<'a> From<&'a CellSummary> for StoredCellSummary<'a> {
    fn from(summary: &'a CellSummary) -> Self {
        Self {
            detail: summary.detail.as_deref().map(Cow::Borrowed),
            checkpoints: Cow::Borrowed(&summary.checkpoints),
            annotation_counts: Cow::Borrowed(&summary.annotations),
            last_annotation: summary.last_annotation.as_ref().map(Into::into),
            rejection_count: summary.rejections,
            retry_count: summary.retries,
            session: summary.session.as_deref().map(Cow::Borrowed),
            files: convert_each(&summary.files),
            file_count: summary.files_total,
            graders: Cow::Borrowed(&summary.graders),
            unit: summary.unit.as_ref().map(Into::into),
            spend: StoredSpend::from(&summary.spent),
        }
    }
}

impl From<StoredCellSummary<'_>> for CellSummary {
    fn from(stored: StoredCellSummary<'_>) -> Self {
        Self {
            detail: stored.detail.map(Cow::into_owned),
            checkpoints: stored.checkpoints.into_owned(),
            annotations: stored.annotation_counts.into_owned(),
            last_annotation: stored.last_annotation.map(Into::into),
            rejections: stored.rejection_count,
            retries: stored.retry_count,
            session: stored.session.map(Cow::into_owned),
            files: convert_each(stored.files),
            files_total: stored.file_count,
            graders: stored.graders.into_owned(),
            unit: stored.unit.map(Into::into),
            spent: stored.spend.into(),
        }
    }
}

/// The stored form of [`AnswerFile`]: an array of the name and the kind.
#[derive(Serialize, Deserialize)]
struct StoredAnswerFile<'a>(Cow<'a, str>, Cow<'a, str>);

impl<'a> From<&'a AnswerFile> for StoredAnswerFile<'a> {
    fn from(file: &'a AnswerFile) -> Self {
        Self(Cow::from(&file.name), Cow::from(&file.kind))
    }
}

impl From<StoredAnswerFile<'_>> for AnswerFile {
    fn from(StoredAnswerFile(name, kind): StoredAnswerFile<'_>) -> Self {
        Self {
            name: name.into_owned(),
            kind: kind.into_owned(),
        }
    }
}

/// The stored form of [`UnitRef`]: an array of the resource and the fingerprint.
#[derive(Serialize, Deserialize)]
struct StoredUnitRef<'a>(Option<Cow<'a, str>>, Cow<'a, str>);

impl<'a> From<&'a UnitRef> for StoredUnitRef<'a> {
    fn from(unit: &'a UnitRef) -> Self {
        Self(
            unit.resource.as_deref().map(Cow::Borrowed),
            Cow::from(&unit.fingerprint),
        )
    }
}

impl From<StoredUnitRef<'_>> for UnitRef {
    fn from(StoredUnitRef(resource, fingerprint): StoredUnitRef<'_>) -> Self {
        Self {
            resource: resource.map(Cow::into_owned),
            fingerprint: fingerprint.into_owned(),
        }
    }
}

/// The stored form of [`LastAnnotation`].
#[derive(Serialize, Deserialize)]
pub struct StoredLastAnnotation<'a> {
    kind: Option<Cow<'a, str>>,
    #[serde(rename = "at")]
    timestamp: Millis,
    attempt: u32,
}

impl<'a> From<&'a LastAnnotation> for StoredLastAnnotation<'a> {
    fn from(annotation: &'a LastAnnotation) -> Self {
        Self {
            kind: annotation.kind.as_deref().map(Cow::Borrowed),
            timestamp: annotation.at,
            attempt: annotation.attempt,
        }
    }
}

impl From<StoredLastAnnotation<'_>> for LastAnnotation {
    fn from(stored: StoredLastAnnotation<'_>) -> Self {
        Self {
            kind: stored.kind.map(Cow::into_owned),
            at: stored.timestamp,
            attempt: stored.attempt,
        }
    }
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}
