//! The verdicts on an attempt.

use std::borrow::Cow;

use dsh_eval_core::{
    contract::verdict::VerdictSource,
    score::{Evidence, SampleKey, VerdictSummary},
};
use serde::{Deserialize, Serialize};

use super::convert::convert_each;

/// The stored form of [`Evidence`].
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoredEvidence<'a> {
    #[serde(rename = "marks")]
    verdicts: Vec<StoredVerdictSummary<'a>>,
    probe_failure: Option<Cow<'a, str>>,
    probe_skipped: bool,
    #[serde(rename = "probed")]
    probes_completed: bool,

    #[serde(rename = "sampled")]
    completed_samples: Vec<StoredSampleKey<'a>>,
}

impl<'a> From<&'a Evidence> for StoredEvidence<'a> {
    fn from(evidence: &'a Evidence) -> Self {
        Self {
            verdicts: convert_each(&evidence.verdicts),
            probe_failure: evidence.probe_failure.as_deref().map(Cow::Borrowed),
            probe_skipped: evidence.probe_skipped,
            probes_completed: evidence.is_probed,
            completed_samples: convert_each(&evidence.taken_samples),
        }
    }
}

impl From<StoredEvidence<'_>> for Evidence {
    fn from(stored: StoredEvidence<'_>) -> Self {
        Self {
            verdicts: convert_each(stored.verdicts),
            probe_failure: stored.probe_failure.map(Cow::into_owned),
            probe_skipped: stored.probe_skipped,
            is_probed: stored.probes_completed,
            taken_samples: convert_each(stored.completed_samples),
        }
    }
}

/// The stored form of [`SampleKey`]: an array of the judge's id and the sample number.
#[derive(Serialize, Deserialize)]
struct StoredSampleKey<'a>(Cow<'a, str>, u32);

impl<'a> From<&'a SampleKey> for StoredSampleKey<'a> {
    fn from(key: &'a SampleKey) -> Self {
        Self(Cow::from(&key.judge_id), key.number)
    }
}

impl From<StoredSampleKey<'_>> for SampleKey {
    fn from(StoredSampleKey(judge_id, number): StoredSampleKey<'_>) -> Self {
        Self {
            judge_id: judge_id.into_owned(),
            number,
        }
    }
}

/// The stored form of [`VerdictSummary`].
#[derive(Serialize, Deserialize)]
pub struct StoredVerdictSummary<'a> {
    source: VerdictSource,
    #[serde(rename = "by")]
    author: Cow<'a, str>,
    sample: u32,
    criterion: Cow<'a, str>,
    pass: bool,
    credit: f64,
}

impl<'a> From<&'a VerdictSummary> for StoredVerdictSummary<'a> {
    fn from(verdict: &'a VerdictSummary) -> Self {
        Self {
            source: verdict.source,
            author: Cow::Borrowed(&verdict.by),
            sample: verdict.sample,
            criterion: Cow::Borrowed(&verdict.criterion),
            pass: verdict.pass,
            credit: verdict.credit,
        }
    }
}

impl From<StoredVerdictSummary<'_>> for VerdictSummary {
    fn from(stored: StoredVerdictSummary<'_>) -> Self {
        Self {
            source: stored.source,
            by: stored.author.into_owned(),
            sample: stored.sample,
            criterion: stored.criterion.into_owned(),
            pass: stored.pass,
            credit: stored.credit,
        }
    }
}
