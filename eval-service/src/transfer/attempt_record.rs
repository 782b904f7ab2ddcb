//! The records of an attempt and its annotations, in bundles and in the TypeScript ledger.

use dsh_eval_core::{
    clock::Millis,
    contract::verdict::VerdictSource,
    model::{
        annotation::Annotation,
        attempt::{Attempt, Submission},
        cell::{Cell, Outcome},
        cell_state::CellState,
        observed::NoteKind,
    },
    score::Evidence,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{
    json::{iterate_array, read_stored, read_stored_array},
    layout::EXTENSION_KEY,
    rows,
};
use crate::{
    ledger::transaction::ORCHESTRATOR_NAMESPACE,
    store::format::{
        StoredCheckpoint, StoredEvidence, StoredRetry, StoredSubmission, StoredTransition,
        convert_each,
    },
};

/// A cell's coordinates and result. Only this implementation records it, with the last attempt.
#[derive(Serialize, Deserialize)]
pub struct CellResult {
    pub task: String,
    pub condition: String,
    pub rep: u32,
    pub outcome: Option<Outcome>,
    pub score: Option<f64>,
    pub detail: Option<String>,
}

/// The outcome of an imported cell that has no answer.
pub struct InferredOutcome {
    pub outcome: Outcome,
    pub detail: &'static str,
}

/// Builds an attempt's `meta.json`.
pub fn encode_attempt(cell: &Cell, attempt: &Attempt) -> Value {
    let mut entry_times = Map::new();
    entry_times.insert(CellState::Pending.to_string(), attempt.opened_at.into());
    for transition in &attempt.history {
        entry_times.insert(transition.to.to_string(), transition.at.into());
    }

    let mut artifacts = Vec::new();
    for artifact in &attempt.artifacts {
        artifacts.push(encode_artifact(
            &artifact.path,
            &artifact.kind,
            artifact.added_at,
        ));
    }
    if attempt.workspace.is_some() {
        artifacts.push(encode_artifact("archive", "archive", attempt.entered_at()));
    }

    let mut cell_result = None;
    if attempt.number == cell.attempt {
        cell_result = Some(CellResult {
            task: cell.task.clone(),
            condition: cell.condition.clone(),
            rep: cell.rep,
            outcome: cell.outcome,
            score: cell.score,
            detail: cell.summary.detail.clone(),
        });
    }

    let references = match &attempt.observed.fingerprint {
        Some(fingerprint) => json!({"fingerprint": fingerprint}),
        None => json!({}),
    };
    let checkpoints: Vec<StoredCheckpoint> = convert_each(&attempt.checkpoints);
    let history: Vec<StoredTransition> = convert_each(&attempt.history);
    let mut record = json!({
        "attempt": attempt.number,
        "state": attempt.state.to_string(),
        "retry": attempt.retry.as_ref().map(StoredRetry::from),
        "refs": references,
        "enteredAt": entry_times,
        "checkpoints": checkpoints,
        "history": history,
        "artifacts": artifacts,
        "attestations": [],
        "submission": attempt.submission.as_ref().map(StoredSubmission::from),
        EXTENSION_KEY: {
            "ending": cell_result,
            "evidence": StoredEvidence::from(&attempt.evidence),
        },
    });
    if let Some(members) = record.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }
    record
}

/// Builds an item of an attempt's `annotations.json`.
pub fn encode_annotation(cell: &Cell, annotation: &Annotation) -> Value {
    json!({
        "missionId": cell.id,
        "attempt": annotation.attempt,
        "ns": annotation.ns,
        "payload": annotation.payload,
        "createdAt": annotation.created_at,
        "by": annotation.by,
    })
}

/// Reads an array of annotations, and omits those without a namespace.
pub fn read_annotations(array: &Value) -> Vec<Annotation> {
    iterate_array(array).filter_map(read_annotation).collect()
}

/// Reads an attempt without its files. Its usage is added when its annotations are inserted.
pub fn read_attempt(record: &Value, annotations: &[Annotation], run_started_at: Millis) -> Attempt {
    let number = record["attempt"].as_u64().unwrap_or(1) as u32;
    let opened_at = record["enteredAt"]
        .as_object()
        .and_then(|times| times.values().filter_map(Value::as_i64).min())
        .unwrap_or(run_started_at);
    let retry = read_stored::<StoredRetry, _>(&record["retry"]);

    let mut attempt = Attempt::new(number, opened_at, retry);
    if let Some(state) = record["state"].as_str() {
        attempt.state = state.into();
    }
    attempt.history = read_stored_array::<StoredTransition, _>(&record["history"]);
    attempt.checkpoints = read_stored_array::<StoredCheckpoint, _>(&record["checkpoints"]);
    attempt.submission = record.get("submission").map(read_submission);
    attempt.observed.fingerprint = record["refs"]["fingerprint"].as_str().map(str::to_owned);
    attempt.evidence = read_stored::<StoredEvidence, _>(&record[EXTENSION_KEY]["evidence"])
        .unwrap_or_else(|| infer_evidence(annotations));
    attempt
}

/// Returns the JSON of an attempt record's [`CellResult`], or null.
pub fn get_cell_result_json(record: &Value) -> &Value {
    &record[EXTENSION_KEY]["ending"]
}

/// Infers how a cell without an answer ended. The TypeScript implementation retried a timeout as
/// an infrastructure fault, so a timeout is missing data too.
pub fn infer_outcome(annotations: &[Annotation]) -> InferredOutcome {
    for annotation in annotations.iter().rev() {
        if annotation.ns != ORCHESTRATOR_NAMESPACE {
            continue;
        }

        let kind = NoteKind::from_payload(&annotation.payload);
        if kind == Some(NoteKind::SubmissionRejected) {
            return InferredOutcome {
                outcome: Outcome::Rejected,
                detail: "its output was rejected",
            };
        }
        if kind == Some(NoteKind::CellSkipped) {
            return InferredOutcome {
                outcome: Outcome::Infrastructure,
                detail: "it was skipped after a fault",
            };
        }
    }
    InferredOutcome {
        outcome: Outcome::Cancelled,
        detail: "it never finished",
    }
}

fn encode_artifact(path: &str, kind: &str, added_at: Millis) -> Value {
    json!({"path": path, "kind": kind, "addedAt": added_at})
}

fn read_annotation(record: &Value) -> Option<Annotation> {
    Some(Annotation {
        attempt: record["attempt"].as_u64().unwrap_or(1) as u32,
        ns: record["ns"].as_str()?.into(),
        payload: record["payload"].clone(),
        created_at: record["createdAt"].as_i64().unwrap_or_default(),
        by: record["by"].as_str().unwrap_or_default().into(),
    })
}

fn read_submission(record: &Value) -> Submission {
    Submission {
        json: record["json"].clone(),
        state: record["state"].as_str().unwrap_or_default().into(),
        at: record["at"].as_i64().unwrap_or_default(),
        by: record["by"].as_str().unwrap_or_default().into(),
    }
}

/// Rebuilds the evidence of an attempt that the TypeScript implementation recorded.
fn infer_evidence(annotations: &[Annotation]) -> Evidence {
    let mut evidence = Evidence {
        is_probed: true,
        ..Evidence::default()
    };
    for annotation in annotations {
        let payload = &annotation.payload;
        if let Some(source) = VerdictSource::from_namespace(&annotation.ns) {
            let sample = payload["sample"].as_u64().unwrap_or(0) as u32;
            evidence.add_verdicts(source, sample, &rows::read_verdicts(annotation));
        } else if annotation.ns == ORCHESTRATOR_NAMESPACE {
            let kind = NoteKind::from_payload(payload);
            if kind == Some(NoteKind::ProbesFailed) || has_probe_outcome(payload, "probe-failed") {
                evidence.probe_failure = Some("a probe failed".into());
            }
            evidence.probe_skipped |= has_probe_outcome(payload, "probe-skipped");
        }
    }
    evidence
}

fn has_probe_outcome(payload: &Value, outcome: &str) -> bool {
    iterate_array(&payload["probes"]).any(|probe| probe["outcome"] == outcome)
}
