//! The state machine of a run's cells, generated from the manifest and frozen into the run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::cell_state::CellState;
use crate::{
    dataset::{
        manifest::{HaltOn, Output, Stage},
        set::{RUN_META_SCHEMA, Set},
    },
    error::{Error, Result},
    reason::Reason,
    text::{format_list, quote_text},
};

#[derive(Clone, Debug, Default)]
pub struct StateMachine {
    pub name: Option<String>,
    pub states: Vec<CellState>,
    pub transitions: Vec<Edge>,
    pub releasable_states: Vec<CellState>,
    /// The schemas that its guards name, by path.
    pub schemas: BTreeMap<String, Value>,
}

#[derive(Clone, Debug)]
pub struct Edge {
    pub from: CellState,
    pub to: CellState,
    pub guard: Option<Guard>,
}

#[derive(Clone, Debug)]
pub enum Guard {
    SchemaCheck {
        schema_path: String,
        /// `None` means the submission.
        input_from: Option<GuardInput>,
    },
    FileCheck {
        dir: String,
        expected_files: Vec<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GuardInput {
    RunMeta,
}

impl StateMachine {
    /// The machine of a run of `stages`, which are in the manifest's order.
    pub fn from_stages(set: &Set, stages: &[Stage]) -> Self {
        let suite_id = set
            .manifest
            .as_ref()
            .and_then(|manifest| manifest.suite_id.as_ref());
        let mut machine = Self {
            name: suite_id.map(|suite_id| format!("{suite_id}-v1")),
            releasable_states: vec![CellState::Releasable],
            ..Self::default()
        };

        let mut working_states: Vec<CellState> = stages.iter().map(CellState::from_stage).collect();
        working_states.push(CellState::Answered);
        let can_halt = stages.iter().any(|stage| stage.halt_on.is_some());

        machine.states = vec![CellState::Pending, CellState::WorkspaceReady];
        machine.states.extend(working_states.iter().cloned());
        if can_halt {
            machine.states.push(CellState::Halted);
        }
        machine.states.extend([
            CellState::Archived,
            CellState::Releasable,
            CellState::Released,
        ]);

        // The order of the edges is part of the bundle format.
        machine.add_start_edges(set, working_states[0].clone());
        for (stage, next_state) in stages.iter().zip(&working_states[1..]) {
            machine.add_stage_edge(set, stage, next_state.clone());
        }
        machine.add_release_edges(can_halt);
        for stage in stages {
            if let Some(rule) = &stage.halt_on {
                machine.add_halt_edge(set, stage, rule);
            }
        }
        machine
    }

    pub fn list_edges_from<'a>(&'a self, state: &CellState) -> impl Iterator<Item = &'a Edge> {
        self.transitions
            .iter()
            .filter(move |edge| edge.from == *state)
    }

    pub fn require_edge(&self, from: &CellState, to: &CellState) -> Result<&Edge> {
        if let Some(edge) = self.list_edges_from(from).find(|edge| edge.to == *to) {
            return Ok(edge);
        }
        let targets = format_list(self.list_edges_from(from).map(|edge| &edge.to));
        let message = format!(
            "a cell cannot go from {from} to {}; from there it can go to: {targets}",
            quote_text(&to.to_string())
        );
        Err(Error::failed_precondition(Reason::EdgeUndeclared, message))
    }

    /// The schema that a submission must satisfy in order to pass `edge`.
    pub fn find_submission_schema(&self, edge: &Edge) -> Option<&Value> {
        match &edge.guard {
            Some(Guard::SchemaCheck {
                schema_path,
                input_from: None,
            }) => self.schemas.get(schema_path),
            _ => None,
        }
    }

    fn add_start_edges(&mut self, set: &Set, first_state: CellState) {
        let guard = find_schema(set, RUN_META_SCHEMA)
            .map(|schema| self.add_schema(RUN_META_SCHEMA, schema, Some(GuardInput::RunMeta)));
        self.add_edge(CellState::Pending, CellState::WorkspaceReady, guard);
        self.add_edge(CellState::WorkspaceReady, first_state, None);
    }

    fn add_stage_edge(&mut self, set: &Set, stage: &Stage, next_state: CellState) {
        let guard = match &stage.output {
            Output::Structured { schema: path, .. } => {
                find_schema(set, path).map(|schema| self.add_schema(path, schema, None))
            }
            Output::FreeForm | Output::Inline => None,
        };
        self.add_edge(CellState::from_stage(stage), next_state, guard);
    }

    /// Without a schema file for the halted output, the guard checks only the halting rule.
    fn add_halt_edge(&mut self, set: &Set, stage: &Stage, rule: &HaltOn) {
        let path = format!("schemas/{}-halted.json", stage.id);
        let schema = find_schema(set, &path).unwrap_or_else(|| {
            json!({
                "type": "object",
                "required": [rule.field],
                "properties": {&rule.field: {"const": rule.equals}},
            })
        });
        let guard = self.add_schema(&path, schema, None);
        self.add_edge(CellState::from_stage(stage), CellState::Halted, Some(guard));
    }

    fn add_release_edges(&mut self, can_halt: bool) {
        self.add_edge(CellState::Answered, CellState::Archived, None);
        if can_halt {
            self.add_edge(CellState::Halted, CellState::Archived, None);
        }
        let archive_guard = Guard::FileCheck {
            dir: "archive".into(),
            expected_files: vec!["workspace/".into(), "verdicts/".into()],
        };
        self.add_edge(
            CellState::Archived,
            CellState::Releasable,
            Some(archive_guard),
        );
        self.add_edge(CellState::Releasable, CellState::Released, None);
    }

    fn add_edge(&mut self, from: CellState, to: CellState, guard: Option<Guard>) {
        self.transitions.push(Edge { from, to, guard });
    }

    /// Stores `schema`, and returns a guard that checks it.
    fn add_schema(&mut self, path: &str, schema: Value, input_from: Option<GuardInput>) -> Guard {
        self.schemas.insert(path.into(), schema);
        Guard::SchemaCheck {
            schema_path: path.into(),
            input_from,
        }
    }
}

fn find_schema(set: &Set, path: &str) -> Option<Value> {
    set.schemas.get(path)?.0.clone().ok()
}
