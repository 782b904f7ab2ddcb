//! The operations on one cell that operators and external orchestrators call.

use std::io::{self, Read, Write};

use dsh_eval_core::{
    contract::{
        ids::require_id,
        verdict::{self, Verdict, VerdictSource},
    },
    error::{Error, Result},
    files::{archive, entry::EntryBody, scrub::Scrubber},
    limits::{MAX_ANNOTATION_BYTES, MAX_PROSE_BYTES, MAX_SUBMITTED_FILES},
    model::{
        attempt::StageOutput,
        cell::{Cell, Outcome},
        cell_state::CellState,
        observed::NoteKind,
        run::Run,
        snapshot::{RunSpec, TaskSnapshot},
    },
    reason::Reason,
    text::{format_list, quote_text, trim_non_blank, truncate_text},
};
use dsh_eval_document as document;
use serde_json::{Value, json};

use super::{
    note::OrchestratorNote,
    transaction::{CellTransaction, OPERATOR_AUTHOR, change_cell},
};
use crate::store::{Db, Store, blobs::StagedBlob, files, workspace};

const DEFAULT_CHECKPOINT: &str = "submit";

/// A cell, as a caller names it.
#[derive(Clone, Debug)]
pub struct CellRef {
    /// A run id, or an experiment id for its newest run.
    pub run: String,
    /// A cell id or a handle.
    pub cell: String,
}

/// The result of a submission.
pub struct SubmissionResult {
    /// The paths that the attempt did not have before.
    pub written: Vec<String>,
    /// All submitted paths.
    pub artifacts: Vec<String>,
    pub checkpoint: String,
}

/// Loads the run and the cell that `cell_ref` names.
pub fn resolve_cell_ref(db: &Db, cell_ref: &CellRef) -> Result<(Run, Cell)> {
    let run = db.resolve_run(&cell_ref.run)?;
    let cell = db.resolve_cell(&run, &cell_ref.cell)?;
    Ok((run, cell))
}

/// Records the starting files, and writes them to `output` as a tar archive.
pub fn materialize_cell(store: &Store, cell_ref: CellRef, output: impl Write) -> Result<()> {
    let change = change_idle_cell(store, cell_ref, |transaction, spec, snapshot| {
        transaction.record_materialization(spec, snapshot)?;
        Ok(snapshot.visible.clone())
    })?;

    let visible_files = change.value;
    archive::write_tar(output, Scrubber::no_op(), &mut |sink| {
        files::stream_files(store, &visible_files, sink)
    })
}

/// Stores a stage's output: the document `json_text` and the files in `tar`.
pub fn submit_output(
    store: &Store,
    cell_ref: CellRef,
    target: Option<CellState>,
    json_text: &str,
    checkpoint: &str,
    tar: impl Read,
) -> Result<SubmissionResult> {
    let checkpoint = trim_non_blank(checkpoint).unwrap_or(DEFAULT_CHECKPOINT);
    require_id("the checkpoint", checkpoint)?;
    let json = trim_non_blank(json_text)
        .map(|text| parse_json("the submission", text))
        .transpose()?;

    // An unknown cell is refused before the upload is read.
    store.read(|db| resolve_cell_ref(db, &cell_ref))?;
    let files = stage_files(store, tar)?;
    let artifacts = files.iter().map(|(path, _)| path.clone()).collect();

    let output = StageOutput {
        to: target,
        json,
        files: Vec::new(),
        checkpoint: checkpoint.into(),
    };
    let change = change_idle_cell(store, cell_ref, move |transaction, spec, _| {
        transaction.submit_output(spec, output, &files)
    })?;
    Ok(SubmissionResult {
        written: change.value,
        artifacts,
        checkpoint: checkpoint.into(),
    })
}

/// Moves a cell to `target`. Returns whether its state changed, and the cell. A transition to
/// `released` also ends and scores the cell.
pub fn transition_cell(
    store: &Store,
    cell_ref: CellRef,
    target: CellState,
    comment: &str,
) -> Result<(bool, Cell)> {
    let comment = trim_non_blank(comment).map(|comment| truncate_text(comment, MAX_PROSE_BYTES));
    let change = change_idle_cell(store, cell_ref, move |transaction, spec, snapshot| {
        let has_changed = transaction.transition_to(spec, &target, comment)?;
        if target == CellState::Released {
            transaction.end_with_score(spec, snapshot);
        }
        Ok(has_changed)
    })?;
    Ok((change.value, change.cell))
}

/// Adds an annotation, and returns whether it is new. In a verdict namespace the payload is
/// validated, and a cell that has ended is scored again.
pub fn annotate_cell(
    store: &Store,
    cell_ref: CellRef,
    namespace: String,
    payload_text: &str,
) -> Result<bool> {
    require_id("the namespace", &namespace)?;
    if payload_text.len() > MAX_ANNOTATION_BYTES {
        return Err(Error::over_limit(format!(
            "the payload is larger than the limit of {} MiB",
            MAX_ANNOTATION_BYTES >> 20
        )));
    }
    let payload = parse_json("the payload", payload_text)?;

    if let Some(source) = VerdictSource::from_namespace(&namespace) {
        return store.write(move |db| add_verdict_annotation(db, &cell_ref, source, payload));
    }

    let has_verdicts = verdict::into_rows(payload.clone())
        .iter()
        .any(|row| row["schema"] == verdict::SCHEMA_NAME);
    if has_verdicts {
        return Err(Error::invalid_argument(
            Reason::VerdictInvalid,
            format!(
                "verdicts count only under script, llm-draft or human-final, \
                 not under {namespace}"
            ),
        ));
    }

    store.write(move |db| {
        let (run, cell) = resolve_cell_ref(db, &cell_ref)?;
        change_cell(db, run.key, cell.index, OPERATOR_AUTHOR, |transaction| {
            transaction.add_annotation(&namespace, &payload)
        })
    })
}

/// Stores the workspace in `tar`, and moves the cell to `archived`.
pub fn archive_cell(store: &Store, cell_ref: CellRef, mut tar: impl Read) -> Result<Cell> {
    // The edge is checked before the upload is read, and again in the transaction.
    let snapshot = store.read(|db| {
        let (run, cell) = resolve_cell_ref(db, &cell_ref)?;
        let spec = db.get_run_spec(run.key)?;
        spec.machine
            .require_edge(&cell.state, &CellState::Archived)?;
        db.get_task_snapshot(run.key, &cell.task)
    })?;
    let captured =
        workspace::capture_workspace(store, &snapshot.visible, Scrubber::no_op(), &mut |sink| {
            archive::read_tar(&mut tar, Scrubber::no_op(), sink)
        })?;

    let change = change_idle_cell(store, cell_ref, move |transaction, spec, _| {
        spec.machine
            .require_edge(&transaction.attempt.state, &CellState::Archived)?;
        transaction.store_workspace(&captured)?;
        transaction.transition_to(spec, &CellState::Archived, None)
    })?;
    Ok(change.cell)
}

/// Ends a cell that has no answer.
pub fn fail_cell(store: &Store, cell_ref: CellRef, outcome: Outcome, reason: &str) -> Result<Cell> {
    let Some(reason) = trim_non_blank(reason) else {
        return Err(Error::invalid_argument(
            Reason::ReasonRequired,
            "ending a cell needs a reason",
        ));
    };
    let reason = truncate_text(reason, MAX_PROSE_BYTES);

    let change = change_idle_cell(store, cell_ref, move |transaction, _, _| {
        if transaction.cell.outcome.is_some() {
            return Err(Error::failed_precondition(
                Reason::CellEnded,
                format!("{} has already ended", transaction.cell.id),
            ));
        }
        transaction.end_without_answer(outcome, &reason);
        let fields = json!({"outcome": <&str>::from(outcome), "reason": reason});
        transaction.add_note(OrchestratorNote::new(NoteKind::CellFailed, fields))
    })?;
    Ok(change.cell)
}

/// Copies an artifact to `output`. `attempt_number` defaults to the current attempt.
pub fn read_artifact(
    store: &Store,
    cell_ref: &CellRef,
    path: &str,
    attempt_number: Option<u32>,
    mut output: impl Write,
) -> Result<()> {
    let attempt = store.read(|db| {
        let (_, mut cell) = resolve_cell_ref(db, cell_ref)?;
        cell.attempt = attempt_number.unwrap_or(cell.attempt);
        db.find_current_attempt(&cell)
    })?;

    let artifacts = attempt.map_or_default(|attempt| attempt.artifacts);
    let Some(artifact) = artifacts.iter().find(|artifact| artifact.path == path) else {
        let paths = format_list(artifacts.iter().map(|artifact| &artifact.path));
        return Err(Error::not_found(
            Reason::FileNotFound,
            format!("that attempt has no {}; it has: {paths}", quote_text(path)),
        ));
    };

    io::copy(&mut store.open_blob(&artifact.blob)?, &mut output)?;
    Ok(())
}

/// Refuses a verdict whose criterion is not in `criterion_ids`, since scoring would ignore it.
pub(super) fn require_criteria(criterion_ids: &[&str], verdicts: &[Verdict]) -> Result<()> {
    for verdict in verdicts {
        if !criterion_ids.contains(&verdict.criterion.as_str()) {
            return Err(Error::invalid_argument(
                Reason::VerdictInvalid,
                format!(
                    "{} is not a criterion of this task in this run; its criteria are {}",
                    quote_text(&verdict.criterion),
                    format_list(criterion_ids)
                ),
            ));
        }
    }
    Ok(())
}

/// What a change returned, and the cell after it.
struct CellChange<T> {
    value: T,
    cell: Cell,
}

/// Changes a cell that the runner is not working on.
fn change_idle_cell<T: Send + 'static>(
    store: &Store,
    cell_ref: CellRef,
    apply: impl FnOnce(&mut CellTransaction, &RunSpec, &TaskSnapshot) -> Result<T> + Send + 'static,
) -> Result<CellChange<T>> {
    store.write(move |db| {
        let (run, cell) = resolve_cell_ref(db, &cell_ref)?;
        require_changeable(&run, &cell)?;

        let spec = db.get_run_spec(run.key)?;
        let snapshot = db.get_task_snapshot(run.key, &cell.task)?;
        let value = change_cell(db, run.key, cell.index, OPERATOR_AUTHOR, |transaction| {
            apply(transaction, &spec, &snapshot)
        })?;
        Ok(CellChange {
            value,
            cell: db.get_cell(run.key, cell.index)?,
        })
    })
}

fn require_changeable(run: &Run, cell: &Cell) -> Result<()> {
    run.require_open()?;
    match cell.outcome {
        None if run.is_live() => Err(Error::failed_precondition(
            Reason::AlreadyRunning,
            format!(
                "the service is driving {}; to drive cells yourself, start a run with --external",
                run.id
            ),
        )),
        Some(outcome) if !outcome.is_answer() => Err(Error::failed_precondition(
            Reason::CellEnded,
            format!("{} has ended as {}", cell.id, <&str>::from(outcome)),
        )),
        _ => Ok(()),
    }
}

fn add_verdict_annotation(
    db: &Db,
    cell_ref: &CellRef,
    source: VerdictSource,
    payload: Value,
) -> Result<bool> {
    let (run, cell) = resolve_cell_ref(db, cell_ref)?;
    run.require_open()?;

    let sample = payload["sample"].as_u64().unwrap_or(0) as u32;
    let parsed = verdict::parse_verdicts(payload, &cell.task, OPERATOR_AUTHOR);
    if parsed.verdicts.is_empty() || !parsed.dropped.is_empty() {
        return Err(Error::invalid_argument(
            Reason::VerdictInvalid,
            format!(
                "{} holds {} documents. Invalid: {}",
                source.namespace(),
                verdict::SCHEMA_NAME,
                format_list(parsed.dropped)
            ),
        ));
    }
    let verdicts = parsed.verdicts;

    let spec = db.get_run_spec(run.key)?;
    let snapshot = db.get_task_snapshot(run.key, &cell.task)?;
    if let Some(criteria) = &snapshot.criteria {
        let criterion_ids: Vec<&str> = criteria
            .iter()
            .map(|criterion| criterion.id.as_str())
            .collect();
        require_criteria(&criterion_ids, &verdicts)?;
    }

    let stored_payload = match source {
        VerdictSource::Script => json!(verdicts),
        VerdictSource::LlmDraft => json!({"sample": sample, "verdicts": verdicts}),
        VerdictSource::HumanFinal => json!({"verdicts": verdicts}),
    };
    change_cell(db, run.key, cell.index, OPERATOR_AUTHOR, |transaction| {
        let is_new = transaction.add_verdicts(source, sample, &verdicts, &stored_payload)?;
        if cell.outcome.is_some_and(Outcome::is_answer) {
            transaction.end_with_score(&spec, &snapshot);
        }
        Ok(is_new)
    })
}

/// Stages the regular files of `tar`, by path.
fn stage_files(store: &Store, tar: impl Read) -> Result<Vec<(String, StagedBlob)>> {
    let mut files = Vec::new();
    archive::read_tar(tar, Scrubber::no_op(), &mut |entry| {
        let path = entry.path.to_string_lossy().into_owned();
        match entry.body {
            EntryBody::Directory => Ok(()),
            EntryBody::Link(_) => Err(Error::invalid_argument(
                Reason::PathNotAllowed,
                format!(
                    "{} is a link, and only files can be submitted",
                    quote_text(&path)
                ),
            )),
            EntryBody::File(_) if files.len() == MAX_SUBMITTED_FILES => Err(Error::over_limit(
                format!("a submission may have {MAX_SUBMITTED_FILES} files"),
            )),
            EntryBody::File(file) => {
                files.push((path, store.blobs.stage_content(file.content)?));
                Ok(())
            }
        }
    })?;
    Ok(files)
}

/// `label` names the argument in the refusal.
fn parse_json(label: &str, text: &str) -> Result<Value> {
    document::parse_json(text.as_bytes())
        .map_err(|error| Error::invalid_argument(Reason::JsonMalformed, format!("{label} {error}")))
}
