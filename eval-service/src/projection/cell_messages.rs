//! Cells as proto messages.

use dsh_eval_core::{
    clock,
    model::cell::{Bucket, Cell, Outcome, UnitRef},
    report::sample::round_for_display,
};
use dsh_eval_proto::v1::{self as proto, get_run_status_response};

/// A cell as `eval_cells` lists it.
pub fn to_cell_message(cell: &Cell) -> proto::Cell {
    let refs = match cell.summary.unit.clone() {
        Some(UnitRef {
            resource,
            fingerprint,
        }) => proto::cell::Refs {
            resource,
            fingerprint: Some(fingerprint),
        },
        None => proto::cell::Refs::default(),
    };

    proto::Cell {
        mission_id: cell.id.clone(),
        task: cell.task.clone(),
        condition: cell.condition.clone(),
        rep: cell.rep,
        labels: Some(proto::cell::Labels {
            task: cell.task.clone(),
            condition: cell.condition.clone(),
            rep: cell.rep.to_string(),
        }),
        state: cell.state.to_string(),
        bucket: to_bucket_message(cell.bucket()).into(),
        outcome: to_outcome_message(cell.outcome).into(),
        score: cell.score.map(round_for_display),
        detail: cell.summary.detail.clone(),
        attempt: cell.attempt,
        entered_current_at: cell.entered_at,
        in_state_ms: (clock::get_current_time() - cell.entered_at).max(0),
        refs: Some(refs),
        checkpoints: cell.summary.checkpoints.clone(),
        annotations: cell.summary.annotations.clone(),
        child_session_id: cell.summary.session.clone(),
    }
}

/// A cell as `eval_experiment_get` lists it.
pub(super) fn to_answer_message(cell: &Cell) -> proto::Answer {
    let message = to_cell_message(cell);
    let files = cell.summary.files.iter().map(|file| proto::answer::File {
        name: file.name.clone(),
        kind: file.kind.clone(),
    });

    proto::Answer {
        cell: cell.format_handle(),
        mission_id: message.mission_id,
        task: message.task,
        condition: message.condition,
        rep: message.rep,
        attempt: message.attempt,
        state: message.state,
        bucket: message.bucket,
        outcome: message.outcome,
        score: message.score,
        detail: message.detail,
        in_state_ms: message.in_state_ms,
        checkpoints: message.checkpoints,
        annotations: message.annotations,
        child_session_id: message.child_session_id,
        files: files.collect(),
        files_total: cell.summary.files_total,
    }
}

/// A cell as `eval_run_status` lists it.
pub(super) fn to_cell_status_message(cell: &Cell) -> get_run_status_response::Cell {
    let last_note = cell.summary.last_annotation.as_ref();
    get_run_status_response::Cell {
        mission_id: cell.id.clone(),
        task: cell.task.clone(),
        condition: cell.condition.clone(),
        rep: cell.rep,
        attempt: cell.attempt,
        state: cell.state.to_string(),
        bucket: to_bucket_message(cell.bucket()).into(),
        outcome: to_outcome_message(cell.outcome).into(),
        last_orchestrator: last_note.map(|note| get_run_status_response::cell::Note {
            kind: note.kind.clone(),
            at: note.at,
            attempt: note.attempt,
        }),
        submission_rejected: cell.summary.rejections,
    }
}

/// The cursor of the page that starts after `cell`.
pub(super) fn format_cursor(cell: &Cell) -> String {
    (cell.index + 1).to_string()
}

fn to_bucket_message(bucket: Bucket) -> proto::Bucket {
    match bucket {
        Bucket::Ready => proto::Bucket::Ready,
        Bucket::Scheduled => proto::Bucket::Scheduled,
        Bucket::Blocked => proto::Bucket::Blocked,
        Bucket::Active => proto::Bucket::Active,
        Bucket::Done => proto::Bucket::Done,
    }
}

fn to_outcome_message(outcome: Option<Outcome>) -> proto::Outcome {
    match outcome {
        None => proto::Outcome::Unspecified,
        Some(Outcome::Completed) => proto::Outcome::Completed,
        Some(Outcome::Halted) => proto::Outcome::Halted,
        Some(Outcome::Failed) => proto::Outcome::Failed,
        Some(Outcome::Rejected) => proto::Outcome::Rejected,
        Some(Outcome::Timeout) => proto::Outcome::Timeout,
        Some(Outcome::Infrastructure) => proto::Outcome::Infrastructure,
        Some(Outcome::Cancelled) => proto::Outcome::Cancelled,
    }
}
