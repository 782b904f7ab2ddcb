//! The controller's operations on a trial, from its draft to its end.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{
    candidate::{Candidate, Manifest},
    controller::Controller,
    measure,
    refusal::create_refusal,
    retained::get_version_directory,
    score::{ReportedMetrics, Score, ScoreBasis},
    signals::SignalLog,
    state::{Phase, State, Trial},
    storage::{CALLS_FILE, SIGNALS_FILE, now_millis},
    template,
};
use crate::script::Script;

/// The prefixes of the built-in rows' tools. They are reserved even while those rows are inactive.
const RESERVED_PREFIXES: [&str; 2] = ["eval_", "evolve_"];

/// A generated plugin.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Draft {
    pub manifest: Manifest,
    pub source: String,
    pub signal_kind: String,
    pub point: String,
    /// Set if the draft was also staged.
    pub trial: Option<Trial>,
}

/// The result of validating a trial's plugin.
#[derive(Serialize)]
pub struct Validation {
    pub ok: bool,
    pub errors: Vec<String>,
    pub trial: Trial,
}

/// The plugin version that a trial has become.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Solidified {
    pub plugin_id: String,
    pub version: usize,
}

/// Whether a person has approved solidifying a trial.
#[derive(Clone, Copy, PartialEq)]
pub enum Confirmation {
    /// Only a person's own command may pass this.
    Confirmed,
    Unconfirmed,
}

impl Controller {
    /// The `abstract` step: generates a retry plugin for `point_id`, or else for the most frequent
    /// ready point, and stages it if `should_stage` is set.
    pub fn draft_plugin(&self, point_id: Option<&str>, should_stage: bool) -> Result<Draft> {
        let state = self.storage.read_state()?;
        state.ensure_can_stage(point_id.unwrap_or_default())?;

        let ready_ids = self.analyse_signals()?.list_ready_ids();
        let selected_point = ready_ids
            .iter()
            .filter(|id| point_id.is_none_or(|requested_id| requested_id == *id))
            .find_map(|id| id.split_once(':'));
        let Some((signal_kind, tool_name)) = selected_point else {
            let message = format!(
                "no such point is ready; it needs two signals that name a tool. Ready now: [{}]",
                ready_ids.join(", ")
            );
            return Err(create_refusal("POINT_NOT_READY", message));
        };

        let candidate = template::generate_retry_plugin(tool_name)?;
        let directory = format!("abstracts/{}", candidate.manifest.id);
        self.storage
            .acquire_lock()?
            .write_candidate(&directory, &candidate)?;

        let point = format!("{signal_kind}:{tool_name}");
        let mut trial = None;
        if should_stage {
            trial = Some(self.stage_candidate(&candidate, &point)?);
        }
        Ok(Draft {
            source: candidate.to_source().text,
            manifest: candidate.manifest,
            signal_kind: signal_kind.into(),
            point,
            trial,
        })
    }

    /// Starts a trial of `candidate` for a point, or for a signal kind.
    pub fn stage_candidate(&self, candidate: &Candidate, point_or_kind: &str) -> Result<Trial> {
        let point = self.analyse_signals()?.resolve_point(point_or_kind)?;
        self.storage.update_state(|state, lock| {
            let trial = state.stage_trial(&candidate.manifest.id, &point)?;
            lock.write_candidate(&trial.candidate_directory(), candidate)?;
            Ok(trial)
        })
    }

    /// Checks the trial's plugin against the rules, and loads it in the sandbox. A failure rejects
    /// the plugin and ends the trial. `host_tool_names` are names that the plugin may not register.
    pub async fn validate_trial(&self, host_tool_names: &[String]) -> Result<Validation> {
        let allowed_phases = Phase::Staged..=Phase::Validated;
        let initial_state = self.storage.read_state()?;
        let mut trial = initial_state.require_trial(allowed_phases.clone())?;
        let candidate = Candidate::from_directory(&self.get_candidate_path(&trial))?;

        let mut errors = candidate.list_violations();
        if candidate.manifest.id != trial.plugin_id {
            errors.push("its id has changed since it was staged".into());
        }
        if errors.is_empty() {
            let taken_names = list_taken_names(&initial_state, &trial, host_tool_names);
            match load_tool_names(&candidate, &taken_names).await {
                Ok(tool_names) => {
                    trial.tools = tool_names;
                    trial.hash = candidate.compute_hash();
                }
                Err(error) => errors.push(format!("{error:#}")),
            }
        }

        // The lock was not held while the plugin loaded, so the trial may have changed.
        self.storage.update_state(|state, _| {
            if state.require_trial(allowed_phases)?.trial_id != trial.trial_id {
                let message = format!("another trial has replaced {}", trial.trial_id);
                return Err(create_refusal("TRIAL_IN_FLIGHT", message));
            }

            let ok = errors.is_empty();
            let trial = if ok {
                state.advance_trial(trial, Phase::Validated)
            } else {
                state.fail_trial(trial, Phase::Rejected)
            };
            Ok(Validation { ok, errors, trial })
        })
    }

    /// Adds the validated plugin to the loadout, and records the target tool's baseline.
    pub fn mount_trial(&self) -> Result<Trial> {
        self.storage.update_state(|state, _| {
            let mut trial = state.require_trial(Phase::Validated..=Phase::Validated)?;
            Candidate::from_verified_directory(&self.get_candidate_path(&trial), &trial.hash)?;

            let records = self.storage.read_lines(CALLS_FILE)?;
            trial.baseline = measure::compute_baseline(&records, trial.target_tool());
            trial.mounted_at = now_millis();
            Ok(state.advance_trial(trial, Phase::Mounted))
        })
    }

    /// Scores the trial from `metrics`, or from recorded calls if none is set. A trial that does
    /// not pass stays mounted, and can be scored again.
    pub fn score_trial(&self, metrics: ReportedMetrics) -> Result<Score> {
        let reported_score = metrics.to_score()?;
        self.storage.update_state(|state, _| {
            let mut trial = state.require_trial(Phase::Mounted..=Phase::Scored)?;
            let mut score = match reported_score {
                Some(score) => score,
                None => self.measure_trial(&trial)?,
            };
            trial.score = Some(score.clone());
            state.advance_trial(trial, Phase::Scored);

            score.confirmation_reason = state.get_confirmation_reason(&score);
            Ok(score)
        })
    }

    /// Retains the trial's plugin as a new version, if its score passes.
    pub fn solidify_trial(&self, confirmation: Confirmation) -> Result<Solidified> {
        self.storage.update_state(|state, lock| {
            let mut trial = state.require_trial(Phase::Scored..=Phase::Scored)?;
            let score = match trial.score.take() {
                Some(score) if score.basis == ScoreBasis::Reported => score,
                // Measured again, to include the calls since the trial was scored.
                _ => self.measure_trial(&trial)?,
            };
            if !score.passed {
                let message = format!("the score does not pass: {}", score.reasons.join("; "));
                return Err(create_refusal("SCORE_FAILED", message));
            }
            if confirmation == Confirmation::Unconfirmed
                && let Some(reason) = state.get_confirmation_reason(&score)
            {
                return Err(self.create_confirmation_refusal(&reason));
            }

            let candidate_path = self.get_candidate_path(&trial);
            let candidate = Candidate::from_verified_directory(&candidate_path, &trial.hash)?;
            let mut signal_log: SignalLog = self.storage.read_json(SIGNALS_FILE)?;
            signal_log.remove_point(&trial.point);

            let plugin_id = trial.plugin_id.clone();
            trial.score = Some(score);
            let version = state.solidify_trial(trial);
            lock.write_candidate(&get_version_directory(&plugin_id, version), &candidate)?;
            lock.write_json(SIGNALS_FILE, &signal_log)?;
            Ok(Solidified { plugin_id, version })
        })
    }

    /// Abandons the trial, and drops the signals about its own tools.
    pub fn roll_back_trial(&self) -> Result<Trial> {
        self.storage.update_state(|state, lock| {
            let trial = state.require_trial(Phase::Staged..=Phase::Scored)?;

            let mut signal_log: SignalLog = self.storage.read_json(SIGNALS_FILE)?;
            signal_log.remove_tools(&trial.tools);
            lock.write_json(SIGNALS_FILE, &signal_log)?;
            Ok(state.fail_trial(trial, Phase::RolledBack))
        })
    }

    /// Creates the refusal that gives the command with which a person confirms.
    pub(crate) fn create_confirmation_refusal(&self, reason: &str) -> anyhow::Error {
        // The root itself is omitted, since no local path may reach a model.
        let root_hint = if self.root.as_os_str() == "." {
            "in the gateway's working directory"
        } else {
            "with the gateway's evolve root as --root"
        };
        let message = format!(
            "{reason}. A person runs `tool-gateway evolve solidify --confirm`, {root_hint}"
        );
        create_refusal("CONFIRMATION_REQUIRED", message)
    }

    fn get_candidate_path(&self, trial: &Trial) -> PathBuf {
        self.storage.get_path(&trial.candidate_directory())
    }

    fn measure_trial(&self, trial: &Trial) -> Result<Score> {
        measure::measure_score(trial, &self.storage.read_lines(CALLS_FILE)?)
    }
}

/// Lists the tool names of the host, of the other retained plugins, and of the trial's target.
fn list_taken_names(state: &State, trial: &Trial, host_tool_names: &[String]) -> Vec<String> {
    let mut names = host_tool_names.to_vec();
    for (plugin_id, plugin) in &state.retained_plugins {
        if *plugin_id != trial.plugin_id
            && let Some(version) = plugin.get_active_version()
        {
            names.extend_from_slice(&version.tools);
        }
    }
    if let Some(target_tool) = trial.target_tool() {
        names.push(target_tool.into());
    }
    names
}

/// Loads `candidate` in the sandbox, checks what it registers, and returns its tools' names.
async fn load_tool_names(candidate: &Candidate, taken_names: &[String]) -> Result<Vec<String>> {
    let script = Script::load_source(candidate.to_source()).await?;
    let description = &script.description;

    let injects_only_tools = description.inject.iter().all(|service| service == "tools");
    ensure!(
        injects_only_tools && description.sections.is_empty(),
        "its code may inject and use only \"tools\""
    );
    ensure!(!description.tools.is_empty(), "it registers no tool");

    let tool_names = description.list_tool_names();
    for name in &tool_names {
        let is_reserved = RESERVED_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix));
        ensure!(
            !is_reserved && !taken_names.contains(name),
            "the tool name {name} is taken"
        );
    }
    Ok(tool_names)
}
