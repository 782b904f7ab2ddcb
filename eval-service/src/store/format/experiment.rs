//! The record of an experiment.

use std::borrow::Cow;

use dsh_eval_core::{
    contract::{diagnostic::Diagnostic, plan::UnitSummary},
    dataset::pin::Pin,
    model::experiment::{ExperimentRecord, PlanOrigin},
};
use serde::{Deserialize, Serialize};

use super::convert::convert_each;

/// The `experiments.record` column.
#[derive(Serialize, Deserialize)]
pub struct StoredExperiment<'a> {
    name: Cow<'a, str>,
    origin_session: Option<Cow<'a, str>>,
    pin: StoredPin<'a>,
    question: Option<Cow<'a, str>>,
    #[serde(rename = "players")]
    subjects: Cow<'a, [String]>,
    judges: Cow<'a, [String]>,
    #[serde(rename = "items")]
    task_count: u32,
    #[serde(rename = "reps")]
    rep_count: u32,
    unit: Option<StoredUnitSummary<'a>>,
    #[serde(rename = "fixed_errors")]
    fixed_error_count: u32,
    #[serde(rename = "fixed_warnings")]
    fixed_warning_count: u32,
    pin_warnings: Vec<StoredDiagnostic<'a>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    source: Option<StoredPlanOrigin<'a>>,
}

impl<'a> From<&'a ExperimentRecord> for StoredExperiment<'a> {
    fn from(record: &'a ExperimentRecord) -> Self {
        Self {
            name: Cow::Borrowed(&record.name),
            origin_session: record.origin_session.as_deref().map(Cow::Borrowed),
            pin: StoredPin::from(&record.pin),
            question: record.question.as_deref().map(Cow::Borrowed),
            subjects: Cow::Borrowed(&record.subjects),
            judges: Cow::Borrowed(&record.judges),
            task_count: record.item_count,
            rep_count: record.reps,
            unit: record.unit.as_ref().map(Into::into),
            fixed_error_count: record.fixed_error_count,
            fixed_warning_count: record.fixed_warning_count,
            pin_warnings: convert_each(&record.pin_warnings),
            source: record.source.as_ref().map(Into::into),
        }
    }
}

impl From<StoredExperiment<'_>> for ExperimentRecord {
    fn from(stored: StoredExperiment<'_>) -> Self {
        Self {
            name: stored.name.into_owned(),
            origin_session: stored.origin_session.map(Cow::into_owned),
            pin: stored.pin.into(),
            question: stored.question.map(Cow::into_owned),
            subjects: stored.subjects.into_owned(),
            judges: stored.judges.into_owned(),
            item_count: stored.task_count,
            reps: stored.rep_count,
            unit: stored.unit.map(Into::into),
            fixed_error_count: stored.fixed_error_count,
            fixed_warning_count: stored.fixed_warning_count,
            pin_warnings: convert_each(stored.pin_warnings),
            source: stored.source.map(Into::into),
        }
    }
}

/// The stored form of [`Pin`].
#[derive(Serialize, Deserialize)]
pub struct StoredPin<'a> {
    registry: Cow<'a, str>,
    set: Cow<'a, str>,
    commit: Cow<'a, str>,
}

impl<'a> From<&'a Pin> for StoredPin<'a> {
    fn from(pin: &'a Pin) -> Self {
        Self {
            registry: Cow::Borrowed(&pin.registry),
            set: Cow::Borrowed(&pin.set),
            commit: Cow::Borrowed(&pin.commit),
        }
    }
}

impl From<StoredPin<'_>> for Pin {
    fn from(stored: StoredPin<'_>) -> Self {
        Self {
            registry: stored.registry.into_owned(),
            set: stored.set.into_owned(),
            commit: stored.commit.into_owned(),
        }
    }
}

/// The stored form of [`UnitSummary`].
#[derive(Serialize, Deserialize)]
pub struct StoredUnitSummary<'a> {
    image: Cow<'a, str>,
    network: Option<Cow<'a, str>>,
    user: Option<Cow<'a, str>>,
}

impl<'a> From<&'a UnitSummary> for StoredUnitSummary<'a> {
    fn from(unit: &'a UnitSummary) -> Self {
        Self {
            image: Cow::Borrowed(&unit.image),
            network: unit.network.as_deref().map(Cow::Borrowed),
            user: unit.user.as_deref().map(Cow::Borrowed),
        }
    }
}

impl From<StoredUnitSummary<'_>> for UnitSummary {
    fn from(stored: StoredUnitSummary<'_>) -> Self {
        Self {
            image: stored.image.into_owned(),
            network: stored.network.map(Cow::into_owned),
            user: stored.user.map(Cow::into_owned),
        }
    }
}

/// The stored form of [`Diagnostic`].
#[derive(Serialize, Deserialize)]
pub struct StoredDiagnostic<'a> {
    code: Cow<'a, str>,
    message: Cow<'a, str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    condition: Option<Cow<'a, str>>,
}

impl<'a> From<&'a Diagnostic> for StoredDiagnostic<'a> {
    fn from(diagnostic: &'a Diagnostic) -> Self {
        Self {
            code: Cow::Borrowed(&diagnostic.code),
            message: Cow::Borrowed(&diagnostic.message),
            condition: diagnostic.condition.as_deref().map(Cow::Borrowed),
        }
    }
}

impl From<StoredDiagnostic<'_>> for Diagnostic {
    fn from(stored: StoredDiagnostic<'_>) -> Self {
        Self {
            code: stored.code.into_owned(),
            message: stored.message.into_owned(),
            condition: stored.condition.map(Cow::into_owned),
        }
    }
}

/// The stored form of [`PlanOrigin`].
#[derive(Serialize, Deserialize)]
pub struct StoredPlanOrigin<'a> {
    from: Cow<'a, str>,
    path: Cow<'a, str>,
}

impl<'a> From<&'a PlanOrigin> for StoredPlanOrigin<'a> {
    fn from(origin: &'a PlanOrigin) -> Self {
        Self {
            from: Cow::Borrowed(&origin.from),
            path: Cow::Borrowed(&origin.path),
        }
    }
}

impl From<StoredPlanOrigin<'_>> for PlanOrigin {
    fn from(stored: StoredPlanOrigin<'_>) -> Self {
        Self {
            from: stored.from.into_owned(),
            path: stored.path.into_owned(),
        }
    }
}
