//! One attempt at a cell, and the rules by which it changes. Nothing here does I/O.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    cell_state::CellState,
    machine::{Edge, Guard, GuardInput, StateMachine},
    observed::AttemptObservations,
    workspace::Workspace,
};
use crate::{
    clock::Millis,
    contract::schema::list_violations,
    dataset::manifest::Stage,
    error::{Error, Result},
    files::blob::Blob,
    reason::Reason,
    score::Evidence,
    text::{format_list, quote_text},
};

/// The artifact kind of the files that a subject submits.
pub const SUBMISSION_KIND: &str = "submission";
/// The kind of the other files that a subject changed.
pub const WORKSPACE_KIND: &str = "workspace";

#[derive(Clone, Debug)]
pub struct Attempt {
    /// The attempt's number within its cell, from 1.
    pub number: u32,
    pub state: CellState,
    pub opened_at: Millis,
    /// Why it was opened. `None` for the first attempt.
    pub retry: Option<Retry>,
    pub history: Vec<Transition>,
    pub checkpoints: Vec<Checkpoint>,
    pub artifacts: Vec<Artifact>,
    pub submission: Option<Submission>,
    pub workspace: Option<Workspace>,
    pub evidence: Evidence,
    pub observed: AttemptObservations,
    /// Whether an operator has removed its workspace and its programs' output.
    pub is_pruned: bool,
}

/// Who makes a change, and when.
#[derive(Clone, Debug)]
pub struct Authorship {
    pub at: Millis,
    pub by: String,
}

/// Why an attempt replaced the previous one.
#[derive(Clone, Debug)]
pub struct Retry {
    pub reason: String,
    pub category: RetryCategory,
    pub at: Millis,
    pub by: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RetryCategory {
    Infrastructure,
    #[serde(alias = "outcome")]
    Operator,
}

/// One state change in an attempt's history.
#[derive(Clone, Debug)]
pub struct Transition {
    pub from: CellState,
    pub to: CellState,
    pub at: Millis,
    pub by: String,
    pub note: Option<String>,
}

/// A named group of submitted files.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    pub name: String,
    pub at: Millis,
    /// The paths of its files.
    pub artifacts: Vec<String>,
}

/// A file that is stored with an attempt.
#[derive(Clone, Debug)]
pub struct Artifact {
    pub path: String,
    pub kind: String,
    pub added_at: Millis,
    pub blob: Blob,
}

/// The structured output that was submitted last.
#[derive(Clone, Debug)]
pub struct Submission {
    pub json: Value,
    /// The state in which it was submitted. It satisfies only the guards that leave that state.
    pub state: CellState,
    pub at: Millis,
    pub by: String,
}

/// What one stage submits.
#[derive(Default)]
pub struct StageOutput {
    /// The state that the output is meant to reach.
    pub to: Option<CellState>,
    pub json: Option<Value>,
    pub files: Vec<(String, Blob)>,
    pub checkpoint: String,
}

/// What guards read besides the attempt.
#[derive(Clone, Copy)]
pub struct TransitionRules<'a> {
    pub machine: &'a StateMachine,
    pub run_meta: &'a Value,
}

impl Attempt {
    pub fn new(number: u32, opened_at: Millis, retry: Option<Retry>) -> Self {
        Self {
            number,
            state: CellState::Pending,
            opened_at,
            retry,
            history: Vec::new(),
            checkpoints: Vec::new(),
            artifacts: Vec::new(),
            submission: None,
            workspace: None,
            evidence: Evidence::default(),
            observed: AttemptObservations::default(),
            is_pruned: false,
        }
    }

    /// When it entered its current state.
    pub fn entered_at(&self) -> Millis {
        self.history
            .last()
            .map_or(self.opened_at, |transition| transition.at)
    }

    pub fn has_halted(&self) -> bool {
        self.has_entered(&CellState::Halted)
    }

    /// The ids of the stages that it never entered.
    pub fn list_unreached_stages<'a>(&self, stages: &'a [Stage]) -> Vec<&'a str> {
        stages
            .iter()
            .filter(|stage| !self.has_entered(&CellState::from_stage(stage)))
            .map(|stage| stage.id.as_str())
            .collect()
    }

    /// Follows a declared edge whose guard passes. Returns false if `to` is the current state.
    pub fn transition_to(
        &mut self,
        rules: TransitionRules,
        to: &CellState,
        authorship: &Authorship,
        note: Option<String>,
    ) -> Result<bool> {
        if self.state == *to {
            return Ok(false);
        }

        let edge = rules.machine.require_edge(&self.state, to)?;
        let errors = self.check_guard(rules, edge);
        if !errors.is_empty() {
            let message = format!(
                "the cell cannot go from {} to {to}: {}",
                self.state,
                format_list(errors)
            );
            return Err(Error::failed_precondition(Reason::GuardFailed, message));
        }

        let from = std::mem::replace(&mut self.state, to.clone());
        self.history.push(Transition {
            from,
            to: to.clone(),
            at: authorship.at,
            by: authorship.by.clone(),
            note,
        });
        Ok(true)
    }

    /// Records a stage's output without changing the state. Returns the paths of the new files.
    pub fn submit_output(
        &mut self,
        machine: &StateMachine,
        output: StageOutput,
        authorship: &Authorship,
    ) -> Result<Vec<String>> {
        self.validate_output(machine, &output)?;

        let mut new_paths = Vec::new();
        for (path, blob) in &output.files {
            if self.insert_artifact(path, SUBMISSION_KIND, blob, authorship.at) {
                new_paths.push(path.clone());
            }
        }
        let paths = output.files.into_iter().map(|(path, _)| path);
        self.extend_checkpoint(&output.checkpoint, paths, authorship.at);

        if let Some(json) = output.json {
            self.submission = Some(Submission {
                json,
                state: self.state.clone(),
                at: authorship.at,
                by: authorship.by.clone(),
            });
        }
        Ok(new_paths)
    }

    /// Artifacts are append-only. Returns false if the attempt has this artifact already, and
    /// refuses other content for the same path.
    pub fn add_artifact(
        &mut self,
        path: &str,
        kind: &str,
        blob: &Blob,
        at: Millis,
    ) -> Result<bool> {
        self.require_no_conflict(path, kind, blob)?;
        Ok(self.insert_artifact(path, kind, blob, at))
    }

    /// The subject's own files with their kinds, submitted ones first, and their total count.
    pub fn list_answer_files(&self) -> (Vec<(&str, &'static str)>, u32) {
        let submitted_paths: Vec<&str> = self
            .artifacts
            .iter()
            .filter(|artifact| artifact.kind == SUBMISSION_KIND)
            .map(|artifact| artifact.path.as_str())
            .collect();
        let mut files: Vec<_> = submitted_paths
            .iter()
            .map(|path| (*path, SUBMISSION_KIND))
            .collect();

        let mut unlisted_count = 0;
        if let Some(workspace) = &self.workspace {
            let changed_paths = workspace.changed_paths.iter().map(String::as_str);
            let other_paths = changed_paths.filter(|path| !submitted_paths.contains(path));
            files.extend(other_paths.map(|path| (path, WORKSPACE_KIND)));
            unlisted_count = workspace.unlisted_count;
        }

        let total = files.len() as u32 + unlisted_count;
        (files, total)
    }

    fn has_entered(&self, state: &CellState) -> bool {
        self.history
            .iter()
            .any(|transition| transition.to == *state)
    }

    /// Refuses output that breaks its schema or would replace a file.
    fn validate_output(&self, machine: &StateMachine, output: &StageOutput) -> Result<()> {
        let schema = self.find_output_schema(machine, output)?;
        if let (Some(schema), Some(json)) = (schema, &output.json) {
            let errors = list_violations(schema, json);
            if !errors.is_empty() {
                let message = format!("the submission breaks its schema: {}", format_list(errors));
                return Err(Error::invalid_argument(Reason::SubmissionRejected, message));
            }
        }
        for (path, blob) in &output.files {
            self.require_no_conflict(path, SUBMISSION_KIND, blob)?;
        }
        Ok(())
    }

    /// The schema of the edge that `output` is for. Without a target, only one edge may have one.
    fn find_output_schema<'a>(
        &self,
        machine: &'a StateMachine,
        output: &StageOutput,
    ) -> Result<Option<&'a Value>> {
        if let Some(to) = &output.to {
            return Ok(machine.find_submission_schema(machine.require_edge(&self.state, to)?));
        }

        let schemas: Vec<&Value> = machine
            .list_edges_from(&self.state)
            .filter_map(|edge| machine.find_submission_schema(edge))
            .collect();
        if schemas.len() > 1 && output.json.is_some() {
            let targets = format_list(machine.list_edges_from(&self.state).map(|edge| &edge.to));
            let message = format!(
                "several guarded edges leave {}: say which it is for ({targets})",
                self.state
            );
            return Err(Error::invalid_argument(Reason::TargetRequired, message));
        }
        Ok(schemas.first().copied())
    }

    /// Every way in which the attempt fails the guard of `edge`.
    fn check_guard(&self, rules: TransitionRules, edge: &Edge) -> Vec<String> {
        match &edge.guard {
            None => Vec::new(),
            Some(Guard::SchemaCheck {
                schema_path,
                input_from,
            }) => {
                let input = match input_from {
                    Some(GuardInput::RunMeta) => Some(rules.run_meta),
                    None => self.find_current_submission(),
                };
                match (rules.machine.schemas.get(schema_path), input) {
                    (Some(schema), Some(input)) => list_violations(schema, input),
                    _ => vec![format!("nothing has been submitted for {schema_path}")],
                }
            }
            Some(Guard::FileCheck {
                dir,
                expected_files,
            }) => expected_files
                .iter()
                .filter(|name| !self.has_archive_entry(name))
                .map(|name| format!("{dir}/{name} is empty"))
                .collect(),
        }
    }

    fn find_current_submission(&self) -> Option<&Value> {
        let submission = self.submission.as_ref()?;
        (submission.state == self.state).then_some(&submission.json)
    }

    fn has_archive_entry(&self, name: &str) -> bool {
        match name {
            "workspace/" => self
                .workspace
                .as_ref()
                .is_some_and(|workspace| workspace.file_count > 0),
            "verdicts/" => !self.evidence.verdicts.is_empty(),
            _ => false,
        }
    }

    fn require_no_conflict(&self, path: &str, kind: &str, blob: &Blob) -> Result<()> {
        let is_conflict = |artifact: &Artifact| {
            artifact.path == path && (artifact.blob != *blob || artifact.kind != kind)
        };
        if self.artifacts.iter().any(is_conflict) {
            let message = format!(
                "this attempt already has {} with other content, and files are never replaced",
                quote_text(path)
            );
            return Err(Error::already_exists(Reason::ArtifactExists, message));
        }
        Ok(())
    }

    /// Returns false if `path` exists already.
    fn insert_artifact(&mut self, path: &str, kind: &str, blob: &Blob, at: Millis) -> bool {
        if self.artifacts.iter().any(|artifact| artifact.path == path) {
            return false;
        }
        self.artifacts.push(Artifact {
            path: path.into(),
            kind: kind.into(),
            added_at: at,
            blob: blob.clone(),
        });
        true
    }

    /// Adds `paths` to the checkpoint called `name`, which is created on first use.
    fn extend_checkpoint(&mut self, name: &str, paths: impl Iterator<Item = String>, at: Millis) {
        let existing_index = self
            .checkpoints
            .iter()
            .position(|checkpoint| checkpoint.name == name);
        let checkpoint = match existing_index {
            Some(index) => &mut self.checkpoints[index],
            None => self.checkpoints.push_mut(Checkpoint {
                name: name.into(),
                at,
                artifacts: Vec::new(),
            }),
        };
        for path in paths {
            if !checkpoint.artifacts.contains(&path) {
                checkpoint.artifacts.push(path);
            }
        }
    }
}
