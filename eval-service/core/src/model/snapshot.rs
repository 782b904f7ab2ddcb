//! What an approved run stores in the home, so that it never needs the repository again.

use std::collections::HashMap;

use serde_json::Value;

use super::{attempt::TransitionRules, machine::StateMachine, subject::Subject, unit::Unit};
use crate::{
    dataset::{manifest::Stage, rubric::Criterion, set::Set},
    files::blob::{Blob, StoredFile},
};

/// What all of a run's cells share.
#[derive(Clone, Debug)]
pub struct RunSpec {
    pub machine: StateMachine,
    /// What the first guard checks.
    pub run_meta: Value,
    pub stages: Vec<Stage>,
    /// By stage id.
    pub prompts: HashMap<String, Blob>,
    pub shared_verify: Vec<StoredFile>,
    pub commands: SetCommands,
    pub subjects: Vec<Subject>,
    pub judges: Vec<Subject>,
    pub judge_samples: u32,
    pub turns: u32,
    pub active_minutes: f64,
    pub retries: u32,
    pub concurrency: u32,
    /// Whether the person accepted running without confinement.
    pub unconfined: bool,
    /// The container of its subjects and probes.
    pub unit: Option<Unit>,
}

/// The shell commands of a set's manifest.
#[derive(Clone, Debug, Default)]
pub struct SetCommands {
    pub setup: Option<String>,
    pub test: Option<String>,
}

/// A command that judges a task by its exit code.
#[derive(Clone, Debug)]
pub struct TestCommand {
    pub command: String,
    pub timeout_seconds: u32,
    /// Hidden files that replace the subject's, by their paths in the workspace.
    pub files: Vec<StoredFile>,
    /// Paths that are removed from the workspace first.
    pub removed: Vec<String>,
}

/// What the cells of one task share.
#[derive(Clone, Debug, Default)]
pub struct TaskSnapshot {
    /// By their paths in the workspace.
    pub visible: Vec<StoredFile>,
    pub materialization: Blob,
    /// By their paths in the set.
    pub verify: Vec<StoredFile>,
    pub probes: Vec<Probe>,
    pub test: Option<TestCommand>,
    /// The working directory of the probes, as a path in the set.
    pub probe_directory: String,
    pub rubric: Option<Blob>,
    /// The rubric's criteria that are in scope.
    pub criteria: Option<Vec<Criterion>>,
    /// Tasks with the same cluster are not independent.
    pub cluster: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Probe {
    /// The name that its verdicts carry.
    pub by: String,
    /// Its path in the set.
    pub path: String,
    /// Whether its shebang line names bash.
    pub needs_bash: bool,
}

impl RunSpec {
    pub fn as_transition_rules(&self) -> TransitionRules<'_> {
        TransitionRules {
            machine: &self.machine,
            run_meta: &self.run_meta,
        }
    }

    /// The judges whose model is also a subject's.
    pub fn list_self_judges(&self) -> Vec<String> {
        let is_subject_model = |model: &str| {
            self.subjects
                .iter()
                .any(|subject| subject.condition.model() == model)
        };
        self.judges
            .iter()
            .filter(|judge| is_subject_model(judge.condition.model()))
            .map(|judge| judge.id.clone())
            .collect()
    }
}

impl SetCommands {
    pub fn from_set(set: &Set) -> Self {
        set.manifest.as_ref().map_or_default(|manifest| Self {
            setup: manifest.setup.clone(),
            test: manifest.test_command.clone(),
        })
    }
}
