//! Signals, and their analysis into points. A point is a signal kind, or a kind and a tool, such
//! as `tool_error:web_fetch`.

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{refusal::validate_identifier, state::State};
use crate::registry::JsonObject;

/// The limit is per point, so that a noisy tool does not evict another's signals.
const MAX_SIGNALS_PER_POINT: usize = 32;
const MIN_READY_SIGNALS: usize = 2;
const MAX_POINT_COUNT: usize = 50;
const SIGNAL_LIFETIME_MILLIS: i64 = 7 * 24 * 3_600_000;
const MAX_NOTE_CHARS: usize = 120;
const MAX_LISTED_NOTES: usize = 2;

/// A report that something went wrong.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Signal {
    /// Such as "tool_error".
    pub kind: String,
    /// `tool` names the tool. The rest, such as `error`, is kept as a short note.
    #[serde(default)]
    pub payload: JsonObject,
}

/// The content of `signals.json`.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SignalLog {
    /// Each point's signals, newest first.
    signals_by_point: BTreeMap<String, Vec<StoredSignal>>,
}

/// A signal's timestamp in milliseconds, and its note. It is stored as a JSON array.
type StoredSignal = (i64, String);

/// The points that have unexpired signals.
#[derive(Serialize)]
pub struct Analysis {
    /// The most frequent first.
    pub points: Vec<Point>,
    /// The points for which a trial can start.
    pub ready: Vec<Point>,
}

/// The signals of one point.
#[derive(Clone, Serialize)]
pub struct Point {
    pub id: String,
    pub count: usize,
    pub status: PointStatus,
    /// The most frequent notes, each with its count.
    pub errors: Vec<(String, usize)>,
}

/// Whether a trial can start for a point.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PointStatus {
    /// It has too few signals.
    Watching,
    Ready,
    /// Another trial is in flight.
    BlockedTrial,
    /// Too many consecutive trials have failed.
    Stagnant,
}

impl Signal {
    pub(super) fn from_tool_error(tool_name: &str, error_text: Option<&str>) -> Self {
        let mut payload = JsonObject::new();
        payload.insert("tool".into(), json!(tool_name));
        payload.insert("error".into(), json!(error_text));
        Self {
            kind: "tool_error".into(),
            payload,
        }
    }
}

impl SignalLog {
    /// Adds `signal` to its point. `now` is in milliseconds since the Unix epoch.
    pub fn add_signal(&mut self, signal: Signal, now: i64) -> Result<()> {
        let Signal { kind, mut payload } = signal;
        validate_identifier("the kind", &kind)?;
        payload.retain(|_, value| !value.is_null());

        let point_id = match payload.remove("tool") {
            Some(tool) => {
                let tool_name = tool.as_str().unwrap_or_default();
                validate_identifier("payload.tool", tool_name)?;
                format!("{kind}:{tool_name}")
            }
            None => kind,
        };
        let note = match payload.get("error") {
            Some(Value::String(error)) => error.clone(),
            _ if payload.is_empty() => String::new(),
            _ => json!(payload).to_string(),
        };

        let signals = self.signals_by_point.entry(point_id).or_default();
        signals.insert(0, (now, format!("{note:.MAX_NOTE_CHARS$}")));
        signals.truncate(MAX_SIGNALS_PER_POINT);
        if self.signals_by_point.len() > MAX_POINT_COUNT {
            self.evict_least_recent_point();
        }
        Ok(())
    }

    /// Removes the signals of `point_id`.
    pub fn remove_point(&mut self, point_id: &str) {
        self.signals_by_point.remove(point_id);
    }

    /// Removes the signals that name one of `tool_names`.
    pub fn remove_tools(&mut self, tool_names: &[String]) {
        self.signals_by_point
            .retain(|point_id, _| match point_id.split_once(':') {
                Some((_, tool)) => !tool_names.iter().any(|name| name == tool),
                None => true,
            });
    }

    /// Summarizes the signals that have not expired at `now`.
    pub fn analyse_points(&self, state: &State, now: i64) -> Analysis {
        let mut points = Vec::new();
        for (id, signals) in &self.signals_by_point {
            let notes: Vec<&str> = signals
                .iter()
                .filter(|(timestamp, _)| now - timestamp < SIGNAL_LIFETIME_MILLIS)
                .map(|(_, note)| note.as_str())
                .collect();
            if notes.is_empty() {
                continue;
            }
            points.push(Point {
                id: id.clone(),
                count: notes.len(),
                status: compute_point_status(state, id, notes.len()),
                errors: count_frequent_notes(&notes),
            });
        }
        points.sort_by_key(|point| Reverse(point.count));

        let mut ready = points.clone();
        ready.retain(|point| point.status == PointStatus::Ready);
        Analysis { points, ready }
    }

    fn evict_least_recent_point(&mut self) {
        let least_recent_point = self
            .signals_by_point
            .iter()
            .min_by_key(|(_, signals)| signals.first().map(|(timestamp, _)| *timestamp))
            .map(|(id, _)| id.clone());
        if let Some(id) = least_recent_point {
            self.remove_point(&id);
        }
    }
}

impl Analysis {
    /// Lists the ids of the points that are ready.
    pub fn list_ready_ids(&self) -> Vec<String> {
        self.ready.iter().map(|point| point.id.clone()).collect()
    }

    /// Resolves a bare kind to its point, if exactly one of its points has enough signals.
    /// Otherwise returns `point_or_kind` unchanged.
    pub fn resolve_point(&self, point_or_kind: &str) -> Result<String> {
        for part in point_or_kind.splitn(2, ':') {
            validate_identifier("the signal kind", part)?;
        }

        let matching_points: Vec<&Point> = self
            .points
            .iter()
            .filter(|point| point.count >= MIN_READY_SIGNALS)
            .filter(|point| get_point_kind(&point.id) == point_or_kind)
            .collect();
        match matching_points.as_slice() {
            [point] => Ok(point.id.clone()),
            _ => Ok(point_or_kind.into()),
        }
    }
}

/// Returns the signal kind in `point_id`.
pub fn get_point_kind(point_id: &str) -> &str {
    point_id.split_once(':').map_or(point_id, |(kind, _)| kind)
}

fn compute_point_status(state: &State, point_id: &str, signal_count: usize) -> PointStatus {
    if state.is_stagnant(point_id) {
        PointStatus::Stagnant
    } else if signal_count < MIN_READY_SIGNALS {
        PointStatus::Watching
    } else if state.trial.is_some() {
        PointStatus::BlockedTrial
    } else {
        PointStatus::Ready
    }
}

/// Counts the most frequent non-empty notes. Ties are in alphabetical order.
fn count_frequent_notes(notes: &[&str]) -> Vec<(String, usize)> {
    let mut counts_by_note = BTreeMap::new();
    for note in notes.iter().filter(|note| !note.is_empty()) {
        *counts_by_note.entry(note.to_string()).or_default() += 1;
    }

    let mut counts: Vec<(String, usize)> = counts_by_note.into_iter().collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts.truncate(MAX_LISTED_NOTES);
    counts
}
