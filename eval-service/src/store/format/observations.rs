//! What an attempt's rounds reported.

use std::borrow::Cow;

use dsh_eval_core::model::observed::{AttemptObservations, UsageTotals};
use serde::{Deserialize, Serialize};

/// The stored form of [`AttemptObservations`].
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StoredObservations<'a> {
    #[serde(rename = "spent")]
    spend: StoredSpend,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    models: Cow<'a, [String]>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    effort_mismatch: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    condition_sha: Option<Cow<'a, str>>,
    #[serde(rename = "materialization", skip_serializing_if = "Option::is_none")]
    materialization_hash: Option<Cow<'a, str>>,
    #[serde(rename = "fingerprint", skip_serializing_if = "Option::is_none")]
    container_fingerprint: Option<Cow<'a, str>>,
    #[serde(rename = "resource", skip_serializing_if = "Option::is_none")]
    container_name: Option<Cow<'a, str>>,
}

impl<'a> From<&'a AttemptObservations> for StoredObservations<'a> {
    fn from(observations: &'a AttemptObservations) -> Self {
        Self {
            spend: StoredSpend::from(&observations.spent),
            models: Cow::Borrowed(&observations.models),
            effort_mismatch: observations.effort_mismatch,
            condition_sha: observations.condition_sha.as_deref().map(Cow::Borrowed),
            materialization_hash: observations.materialization.as_deref().map(Cow::Borrowed),
            container_fingerprint: observations.fingerprint.as_deref().map(Cow::Borrowed),
            container_name: observations.resource.as_deref().map(Cow::Borrowed),
        }
    }
}

impl From<StoredObservations<'_>> for AttemptObservations {
    fn from(stored: StoredObservations<'_>) -> Self {
        Self {
            spent: stored.spend.into(),
            models: stored.models.into_owned(),
            effort_mismatch: stored.effort_mismatch,
            condition_sha: stored.condition_sha.map(Cow::into_owned),
            materialization: stored.materialization_hash.map(Cow::into_owned),
            fingerprint: stored.container_fingerprint.map(Cow::into_owned),
            resource: stored.container_name.map(Cow::into_owned),
        }
    }
}

/// The stored form of [`UsageTotals`].
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StoredSpend {
    #[serde(skip_serializing_if = "Option::is_none")]
    tokens: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cost: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_calls: Option<f64>,
}

impl From<&UsageTotals> for StoredSpend {
    fn from(spend: &UsageTotals) -> Self {
        Self {
            tokens: spend.tokens,
            seconds: spend.seconds,
            cost: spend.cost,
            tool_calls: spend.tool_calls,
        }
    }
}

impl From<StoredSpend> for UsageTotals {
    fn from(stored: StoredSpend) -> Self {
        Self {
            tokens: stored.tokens,
            seconds: stored.seconds,
            cost: stored.cost,
            tool_calls: stored.tool_calls,
        }
    }
}
