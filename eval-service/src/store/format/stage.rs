//! The stages of a run.

use std::borrow::Cow;

use dsh_eval_core::dataset::manifest::{HaltOn, Output, Stage};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The stored form of [`Stage`].
#[derive(Serialize, Deserialize)]
pub struct StoredStage<'a> {
    id: Cow<'a, str>,
    position: usize,
    exclusive: bool,
    #[serde(rename = "time_limit_min")]
    time_limit_minutes: Option<f64>,
    halt_on: Option<StoredHaltRule<'a>>,
    output: StoredOutput<'a>,
}

impl<'a> From<&'a Stage> for StoredStage<'a> {
    fn from(stage: &'a Stage) -> Self {
        Self {
            id: Cow::Borrowed(&stage.id),
            position: stage.position,
            exclusive: stage.exclusive,
            time_limit_minutes: stage.time_limit_min,
            halt_on: stage.halt_on.as_ref().map(Into::into),
            output: StoredOutput::from(&stage.output),
        }
    }
}

impl From<StoredStage<'_>> for Stage {
    fn from(stored: StoredStage<'_>) -> Self {
        Self {
            id: stored.id.into_owned(),
            position: stored.position,
            exclusive: stored.exclusive,
            time_limit_min: stored.time_limit_minutes,
            halt_on: stored.halt_on.map(Into::into),
            output: stored.output.into(),
        }
    }
}

/// The stored form of [`HaltOn`].
#[derive(Serialize, Deserialize)]
pub struct StoredHaltRule<'a> {
    field: Cow<'a, str>,
    equals: Cow<'a, Value>,
}

impl<'a> From<&'a HaltOn> for StoredHaltRule<'a> {
    fn from(rule: &'a HaltOn) -> Self {
        Self {
            field: Cow::Borrowed(&rule.field),
            equals: Cow::Borrowed(&rule.equals),
        }
    }
}

impl From<StoredHaltRule<'_>> for HaltOn {
    fn from(stored: StoredHaltRule<'_>) -> Self {
        Self {
            field: stored.field.into_owned(),
            equals: stored.equals.into_owned(),
        }
    }
}

/// The stored form of [`Output`].
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StoredOutput<'a> {
    FreeForm,
    Structured {
        schema: Cow<'a, str>,
        narrative: Cow<'a, str>,
    },
    Inline,
}

impl<'a> From<&'a Output> for StoredOutput<'a> {
    fn from(output: &'a Output) -> Self {
        match output {
            Output::FreeForm => Self::FreeForm,
            Output::Structured { schema, narrative } => Self::Structured {
                schema: Cow::Borrowed(schema),
                narrative: Cow::Borrowed(narrative),
            },
            Output::Inline => Self::Inline,
        }
    }
}

impl From<StoredOutput<'_>> for Output {
    fn from(stored: StoredOutput<'_>) -> Self {
        match stored {
            StoredOutput::FreeForm => Self::FreeForm,
            StoredOutput::Structured { schema, narrative } => Self::Structured {
                schema: schema.into_owned(),
                narrative: narrative.into_owned(),
            },
            StoredOutput::Inline => Self::Inline,
        }
    }
}
