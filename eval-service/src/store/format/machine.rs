//! The state machine of a run's cells.

use std::{borrow::Cow, collections::BTreeMap};

use dsh_eval_core::model::machine::{Edge, Guard, GuardInput, StateMachine};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::convert::convert_each;

/// The stored form of [`StateMachine`].
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StoredMachine<'a> {
    name: Option<Cow<'a, str>>,
    states: Vec<String>,
    transitions: Vec<StoredEdge<'a>>,
    releasable_states: Vec<String>,
    schemas: Cow<'a, BTreeMap<String, Value>>,
}

impl<'a> From<&'a StateMachine> for StoredMachine<'a> {
    fn from(machine: &'a StateMachine) -> Self {
        Self {
            name: machine.name.as_deref().map(Cow::Borrowed),
            states: machine.states.iter().map(ToString::to_string).collect(),
            transitions: convert_each(&machine.transitions),
            releasable_states: machine
                .releasable_states
                .iter()
                .map(ToString::to_string)
                .collect(),
            schemas: Cow::Borrowed(&machine.schemas),
        }
    }
}

impl From<StoredMachine<'_>> for StateMachine {
    fn from(stored: StoredMachine<'_>) -> Self {
        Self {
            name: stored.name.map(Cow::into_owned),
            states: convert_each(stored.states),
            transitions: convert_each(stored.transitions),
            releasable_states: convert_each(stored.releasable_states),
            schemas: stored.schemas.into_owned(),
        }
    }
}

/// The stored form of [`Edge`].
#[derive(Serialize, Deserialize)]
pub struct StoredEdge<'a> {
    from: String,
    to: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    guard: Option<StoredGuard<'a>>,
}

impl<'a> From<&'a Edge> for StoredEdge<'a> {
    fn from(edge: &'a Edge) -> Self {
        Self {
            from: edge.from.to_string(),
            to: edge.to.to_string(),
            guard: edge.guard.as_ref().map(Into::into),
        }
    }
}

impl From<StoredEdge<'_>> for Edge {
    fn from(stored: StoredEdge<'_>) -> Self {
        Self {
            from: stored.from.into(),
            to: stored.to.into(),
            guard: stored.guard.map(Into::into),
        }
    }
}

/// The stored form of [`Guard`].
#[derive(Serialize, Deserialize)]
#[serde(
    tag = "type",
    rename_all = "kebab-case",
    rename_all_fields = "camelCase"
)]
pub enum StoredGuard<'a> {
    SchemaCheck {
        schema_path: Cow<'a, str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        input_from: Option<GuardInput>,
    },
    FileCheck {
        #[serde(rename = "dir")]
        directory: Cow<'a, str>,
        expected_files: Cow<'a, [String]>,
    },
}

impl<'a> From<&'a Guard> for StoredGuard<'a> {
    fn from(guard: &'a Guard) -> Self {
        match guard {
            Guard::SchemaCheck {
                schema_path,
                input_from,
            } => Self::SchemaCheck {
                schema_path: Cow::Borrowed(schema_path),
                input_from: *input_from,
            },
            Guard::FileCheck {
                dir: directory,
                expected_files,
            } => Self::FileCheck {
                directory: Cow::Borrowed(directory),
                expected_files: Cow::Borrowed(expected_files),
            },
        }
    }
}

impl From<StoredGuard<'_>> for Guard {
    fn from(stored: StoredGuard<'_>) -> Self {
        match stored {
            StoredGuard::SchemaCheck {
                schema_path,
                input_from,
            } => Self::SchemaCheck {
                schema_path: schema_path.into_owned(),
                input_from,
            },
            StoredGuard::FileCheck {
                directory,
                expected_files,
            } => Self::FileCheck {
                dir: directory.into_owned(),
                expected_files: expected_files.into_owned(),
            },
        }
    }
}
