//! The state machine of the evolve loop. Nothing here does I/O.

use std::{collections::BTreeMap, ops::RangeInclusive};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{
    refusal::create_refusal,
    score::{CallCounts, Score},
};

/// The version of `state.json`.
pub const FORMAT_VERSION: u32 = 1;

/// Consecutive failed trials that lock a point.
const MAX_CONSECUTIVE_FAILURES: u32 = 3;
/// A person must confirm this many plugins before any is solidified without confirmation.
const INITIAL_CONFIRMATION_COUNT: u32 = 3;

/// The content of `state.json`.
#[derive(Clone, Serialize, Deserialize)]
pub struct State {
    format: u32,
    /// The trial that is in flight.
    pub trial: Option<Trial>,
    /// By plugin id.
    #[serde(rename = "kept")]
    pub retained_plugins: BTreeMap<String, RetainedPlugin>,
    /// The number of consecutive failed trials, by point.
    pub failures: BTreeMap<String, u32>,
    #[serde(rename = "trials")]
    trial_count: u32,
    #[serde(rename = "solidified")]
    solidified_count: u32,
    /// The events since the state was read, which are logged when it is saved.
    #[serde(skip)]
    pub new_events: Vec<Event>,
}

/// An entry for `events.jsonl`.
#[derive(Clone)]
pub struct Event {
    pub name: &'static str,
    pub detail: String,
}

/// The evaluation of one candidate plugin.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    pub trial_id: String,
    pub plugin_id: String,
    /// The point that the plugin is meant to fix, or only a signal kind.
    pub point: String,
    #[serde(rename = "state")]
    pub phase: Phase,
    /// The hash of the plugin's files. Empty until they are validated.
    pub hash: String,
    /// The names of the plugin's tools.
    pub tools: Vec<String>,
    pub mounted_at: i64,
    /// The target tool's calls before the mount.
    pub baseline: CallCounts,
    pub score: Option<Score>,
}

/// A trial's progress, in order. The last three phases are final.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Staged,
    Validated,
    Mounted,
    Scored,
    Solidified,
    Rejected,
    RolledBack,
}

/// A plugin with at least one solidified version.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RetainedPlugin {
    /// The number of the selected version, counted from 1.
    #[serde(rename = "current")]
    pub current_version: usize,
    pub disabled: bool,
    /// The trial of each version, oldest first.
    pub versions: Vec<Trial>,
}

impl Phase {
    /// The name of the event for entering this phase.
    fn event_name(self) -> &'static str {
        match self {
            Self::Staged => "staged",
            Self::Validated => "validated",
            Self::Mounted => "mounted",
            Self::Scored => "scored",
            Self::Solidified => "solidified",
            Self::Rejected => "rejected",
            Self::RolledBack => "rolled_back",
        }
    }
}

impl RetainedPlugin {
    /// Returns the trial of the selected version, unless the plugin is disabled.
    pub fn get_active_version(&self) -> Option<&Trial> {
        if self.disabled {
            return None;
        }
        self.versions.get(self.current_version.checked_sub(1)?)
    }
}

impl Trial {
    /// The failing tool, if the point names one.
    pub fn target_tool(&self) -> Option<&str> {
        let (_kind, tool) = self.point.split_once(':')?;
        Some(tool)
    }

    /// The directory of the candidate's files, relative to `.evolve/`.
    pub fn candidate_directory(&self) -> String {
        format!("candidates/{}", self.trial_id)
    }
}

impl Default for State {
    fn default() -> Self {
        Self {
            format: FORMAT_VERSION,
            trial: None,
            retained_plugins: BTreeMap::new(),
            failures: BTreeMap::new(),
            trial_count: 0,
            solidified_count: 0,
            new_events: Vec::new(),
        }
    }
}

impl State {
    /// Whether consecutive failures have locked `point`.
    pub fn is_stagnant(&self, point: &str) -> bool {
        self.failures
            .get(point)
            .is_some_and(|failure_count| *failure_count >= MAX_CONSECUTIVE_FAILURES)
    }

    /// Refuses if a trial is in flight or `point` is stagnant.
    pub fn ensure_can_stage(&self, point: &str) -> Result<()> {
        if let Some(trial) = &self.trial {
            let message = format!(
                "{} is on trial: solidify it or roll it back first",
                trial.plugin_id
            );
            return Err(create_refusal("TRIAL_IN_FLIGHT", message));
        }
        if self.is_stagnant(point) {
            let message = format!(
                "{MAX_CONSECUTIVE_FAILURES} trials in a row have failed for {point}. \
                 A person lifts the lock with `tool-gateway evolve unlock {point}`"
            );
            return Err(create_refusal("STAGNANT", message));
        }
        Ok(())
    }

    /// Starts a trial of `plugin_id` for `point`.
    pub fn stage_trial(&mut self, plugin_id: &str, point: &str) -> Result<Trial> {
        self.ensure_can_stage(point)?;
        self.trial_count += 1;
        let trial = Trial {
            trial_id: format!("trial-{}", self.trial_count),
            plugin_id: plugin_id.into(),
            point: point.into(),
            phase: Phase::Staged,
            hash: String::new(),
            tools: Vec::new(),
            mounted_at: 0,
            baseline: CallCounts::default(),
            score: None,
        };
        Ok(self.advance_trial(trial, Phase::Staged))
    }

    /// Returns a copy of the trial in flight, and refuses unless it is in one of `phases`.
    pub fn require_trial(&self, phases: RangeInclusive<Phase>) -> Result<Trial> {
        let Some(trial) = &self.trial else {
            let message = "no trial is in flight: stage a plugin first";
            return Err(create_refusal("NO_TRIAL", message));
        };
        if phases.contains(&trial.phase) {
            return Ok(trial.clone());
        }

        let next_step = match trial.phase {
            Phase::Staged => "validate",
            Phase::Validated => "mount",
            Phase::Mounted => "score",
            _ => "solidify or rollback",
        };
        let message = format!("the next step for {} is {next_step}", trial.plugin_id);
        Err(create_refusal("WRONG_STEP", message))
    }

    /// Moves `trial` to `phase`, and saves it as the trial in flight.
    pub fn advance_trial(&mut self, mut trial: Trial, phase: Phase) -> Trial {
        self.enter_phase(&mut trial, phase);
        self.trial = Some(trial.clone());
        trial
    }

    /// Ends `trial` in `final_phase`, and counts a failure for its point.
    pub fn fail_trial(&mut self, mut trial: Trial, final_phase: Phase) -> Trial {
        self.enter_phase(&mut trial, final_phase);
        self.trial = None;
        *self.failures.entry(trial.point.clone()).or_default() += 1;
        trial
    }

    /// Ends `trial` by making it its plugin's selected version, and returns the version's number.
    pub fn solidify_trial(&mut self, mut trial: Trial) -> usize {
        self.enter_phase(&mut trial, Phase::Solidified);
        self.trial = None;
        self.solidified_count += 1;
        self.failures.remove(&trial.point);

        let plugin_id = trial.plugin_id.clone();
        let plugin = self.retained_plugins.entry(plugin_id).or_default();
        plugin.versions.push(trial);
        plugin.current_version = plugin.versions.len();
        plugin.disabled = false;
        plugin.current_version
    }

    /// Returns why a person must confirm a trial with `score`, if one must.
    pub fn get_confirmation_reason(&self, score: &Score) -> Option<String> {
        if score.confirmation_reason.is_some() {
            return score.confirmation_reason.clone();
        }
        if self.solidified_count < INITIAL_CONFIRMATION_COUNT {
            return Some(format!(
                "the first {INITIAL_CONFIRMATION_COUNT} plugins need a person's confirmation"
            ));
        }
        None
    }

    /// Adds an event to be logged when the state is saved.
    pub fn add_event(&mut self, name: &'static str, detail: String) {
        self.new_events.push(Event { name, detail });
    }

    fn enter_phase(&mut self, trial: &mut Trial, phase: Phase) {
        trial.phase = phase;
        let detail = format!("{} {}", trial.trial_id, trial.plugin_id);
        self.add_event(phase.event_name(), detail);
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    #[derive(Clone, Copy, Debug)]
    enum Operation {
        Stage,
        RollBack,
        Solidify,
    }

    const OPERATIONS: &[Operation] = &[Operation::Stage, Operation::RollBack, Operation::Solidify];

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn only_one_trial_runs_and_three_consecutive_failures_lock_a_point(
            steps in vec((select(OPERATIONS), 0..2usize), 0..60),
        ) {
            let mut state = State::default();
            // The model that `state` is compared with.
            let mut point_in_flight = None;
            let mut failure_counts = [0, 0];
            let mut solidified_count = 0;

            for (operation, point) in steps {
                let trial = state.require_trial(Phase::Staged..=Phase::Scored).ok();
                prop_assert_eq!(trial.is_some(), point_in_flight.is_some());

                match (operation, trial, point_in_flight) {
                    (Operation::Stage, _, _) => {
                        let can_stage = point_in_flight.is_none() && failure_counts[point] < 3;
                        let result = state.stage_trial("p", &format!("k:{point}"));
                        prop_assert_eq!(result.is_ok(), can_stage);
                        if can_stage {
                            point_in_flight = Some(point);
                        }
                    }
                    (Operation::RollBack, Some(trial), Some(trial_point)) => {
                        state.fail_trial(trial, Phase::RolledBack);
                        failure_counts[trial_point] += 1;
                        point_in_flight = None;
                    }
                    (Operation::Solidify, Some(trial), Some(trial_point)) => {
                        let reason = state.get_confirmation_reason(&Score::default());
                        prop_assert_eq!(reason.is_some(), solidified_count < 3);
                        failure_counts[trial_point] = 0;
                        point_in_flight = None;
                        solidified_count += 1;
                        prop_assert_eq!(state.solidify_trial(trial), solidified_count);
                    }
                    _ => {}
                }

                let stored_state = serde_json::json!(state);
                state = serde_json::from_value(stored_state).expect("the state round-trips");
            }
        }
    }
}
