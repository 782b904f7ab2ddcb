//! Changing one cell inside a store transaction. The runner and operator commands both use this.

use dsh_eval_core::{
    clock,
    contract::verdict::{Verdict, VerdictSource},
    error::Result,
    model::{
        annotation::Annotation,
        attempt::{Attempt, Authorship, Retry, RetryCategory, StageOutput},
        cell::{Cell, LastAnnotation, Outcome},
        cell_state::CellState,
        key::RunKey,
        observed::{NoteKind, Observation},
        snapshot::{RunSpec, TaskSnapshot},
    },
    score::compute_score,
    text::truncate_text,
};
use serde_json::{Value, json};

use super::{
    note::OrchestratorNote,
    summary::{MAX_NAME_BYTES, refresh_cell},
};
use crate::store::{Db, blobs::StagedBlob, workspace::CapturedWorkspace};

/// The annotation namespace of the orchestrator's notes.
pub const ORCHESTRATOR_NAMESPACE: &str = "orchestrator";
/// The author of the changes that an operator's commands make.
pub const OPERATOR_AUTHOR: &str = "cli";
const MAX_DETAIL_BYTES: usize = 300;

/// A cell and its current attempt, loaded for modification.
pub struct CellTransaction<'a> {
    pub cell: Cell,
    pub attempt: Attempt,
    db: &'a Db,
    authorship: Authorship,
}

/// Loads a cell, calls `apply`, and saves the cell, its attempt and the run's counts.
pub fn change_cell<T>(
    db: &Db,
    run: RunKey,
    index: u32,
    author: &str,
    apply: impl FnOnce(&mut CellTransaction) -> Result<T>,
) -> Result<T> {
    let original = db.get_cell(run, index)?;
    let attempt = db
        .find_current_attempt(&original)?
        .unwrap_or_else(|| Attempt::new(original.attempt, original.entered_at, None));
    let mut transaction = CellTransaction {
        cell: original.clone(),
        attempt,
        db,
        authorship: Authorship {
            at: clock::get_current_time(),
            by: author.into(),
        },
    };

    let result = apply(&mut transaction)?;

    refresh_cell(&mut transaction.cell, &transaction.attempt)?;
    db.put_attempt(&transaction.cell, &transaction.attempt)?;
    db.update_cell(&original, &transaction.cell, transaction.authorship.at)?;
    Ok(result)
}

/// Ends or reopens a cell without loading its attempt, which keeps bulk changes cheap.
pub fn set_outcome(db: &Db, run: RunKey, index: u32, outcome: Option<Outcome>) -> Result<()> {
    let original = db.get_cell(run, index)?;
    let mut cell = original.clone();
    cell.outcome = outcome;
    cell.summary.detail = None;
    cell.summary.retries = 0;
    db.update_cell(&original, &cell, clock::get_current_time())
}

/// Inserts an imported cell and replays its `history`. `end_cell` sets its outcome.
pub fn restore_cell(
    db: &Db,
    new_cell: &Cell,
    history: Vec<(Attempt, Vec<Annotation>)>,
    end_cell: impl FnOnce(&mut CellTransaction),
) -> Result<()> {
    db.insert_cell(new_cell)?;
    db.count_new_cell(new_cell)?;
    let mut transaction = CellTransaction {
        cell: new_cell.clone(),
        attempt: Attempt::new(1, new_cell.entered_at, None),
        db,
        authorship: Authorship {
            at: new_cell.entered_at,
            by: String::new(),
        },
    };

    for (attempt, annotations) in history {
        transaction.cell.attempt = attempt.number;
        transaction.attempt = attempt;
        for annotation in annotations {
            transaction.authorship = Authorship {
                at: annotation.created_at,
                by: annotation.by,
            };
            transaction.add_annotation(&annotation.ns, &annotation.payload)?;
        }
        db.put_attempt(&transaction.cell, &transaction.attempt)?;
    }

    end_cell(&mut transaction);
    refresh_cell(&mut transaction.cell, &transaction.attempt)?;
    let changed_at = transaction.authorship.at.max(transaction.cell.entered_at);
    db.update_cell(new_cell, &transaction.cell, changed_at)
}

impl CellTransaction<'_> {
    /// Follows an edge of the state machine. Returns false if the cell is already in `target`.
    pub fn transition_to(
        &mut self,
        spec: &RunSpec,
        target: &CellState,
        comment: Option<String>,
    ) -> Result<bool> {
        self.attempt.transition_to(
            spec.as_transition_rules(),
            target,
            &self.authorship,
            comment,
        )
    }

    /// Records the starting files and, in the first attempt, the `cell` note.
    pub fn record_materialization(
        &mut self,
        spec: &RunSpec,
        snapshot: &TaskSnapshot,
    ) -> Result<()> {
        self.attempt.observed.materialization = Some(snapshot.materialization.sha.clone());
        let is_new = self.attempt.add_artifact(
            "materialization.json",
            "materialization",
            &snapshot.materialization,
            self.authorship.at,
        )?;
        if !is_new || self.cell.attempt != 1 {
            return Ok(());
        }

        let condition_sha = spec
            .subjects
            .iter()
            .find(|subject| subject.id == self.cell.condition)
            .map(|subject| subject.sha.clone());
        let fields = json!({
            "task": self.cell.task,
            "condition": self.cell.condition,
            "conditionSha": condition_sha,
            "rep": self.cell.rep,
        });
        let note = OrchestratorNote::new(NoteKind::Cell, fields)
            .with_observation(Observation::Cell { condition_sha });
        self.add_note(note)
    }

    /// Stores a stage's output with its `files`. Returns the paths that are new.
    pub fn submit_output(
        &mut self,
        spec: &RunSpec,
        mut output: StageOutput,
        files: &[(String, StagedBlob)],
    ) -> Result<Vec<String>> {
        for (path, content) in files {
            self.db.insert_blob(content)?;
            output.files.push((path.clone(), content.blob.clone()));
        }
        self.attempt
            .submit_output(&spec.machine, output, &self.authorship)
    }

    /// Stores a file that is not part of the answer, such as a transcript. It replaces an
    /// artifact with the same `path` and `kind`.
    pub fn attach_file(&mut self, path: &str, kind: &str, content: &StagedBlob) -> Result<()> {
        self.db.insert_blob(content)?;
        self.attempt
            .artifacts
            .retain(|artifact| artifact.path != path || artifact.kind != kind);
        self.attempt
            .add_artifact(path, kind, &content.blob, self.authorship.at)?;
        Ok(())
    }

    /// Stores the attempt's final workspace.
    pub fn store_workspace(&mut self, captured: &CapturedWorkspace) -> Result<()> {
        self.db.insert_blob(&captured.archive)?;
        self.attempt.workspace = Some(captured.workspace.clone());
        Ok(())
    }

    /// Adds an annotation from outside. Returns false if the attempt has an identical one.
    pub fn add_annotation(&mut self, namespace: &str, payload: &Value) -> Result<bool> {
        let is_new = self.insert_annotation(namespace, payload)?;
        if is_new && namespace == ORCHESTRATOR_NAMESPACE {
            self.set_last_note(payload["kind"].as_str());
            self.accumulate_note(
                NoteKind::from_payload(payload),
                Observation::from_payload(payload),
            );
        }
        Ok(is_new)
    }

    /// Adds a note, unless the attempt has an identical one.
    pub fn add_note(&mut self, note: OrchestratorNote) -> Result<()> {
        if self.insert_annotation(ORCHESTRATOR_NAMESPACE, &note.payload)? {
            self.set_last_note(Some(note.kind.into()));
            self.accumulate_note(Some(note.kind), note.observation);
        }
        Ok(())
    }

    /// Records `verdicts`, and `payload` in the namespace of `source`. Returns whether an
    /// annotation was added.
    pub fn add_verdicts(
        &mut self,
        source: VerdictSource,
        sample: u32,
        verdicts: &[Verdict],
        payload: &Value,
    ) -> Result<bool> {
        let previous_verdicts = self.attempt.evidence.verdicts.clone();
        self.attempt.evidence.add_verdicts(source, sample, verdicts);

        let namespace = source.namespace();
        if self.insert_annotation(namespace, payload)? {
            return Ok(true);
        }

        let current_verdicts = &self.attempt.evidence.verdicts;
        let is_unchanged = current_verdicts
            .iter()
            .all(|verdict| previous_verdicts.contains(verdict));
        if is_unchanged {
            return Ok(false);
        }

        // Reverting to an earlier verdict duplicates its annotation. The `again` counter makes
        // the payload unique, so that the newest annotation is the effective verdict.
        let annotation_count = self.cell.summary.annotations.get(namespace);
        let repeated_payload = json!({"verdicts": verdicts, "again": annotation_count});
        self.insert_annotation(namespace, &repeated_payload)
    }

    /// Saves the current attempt and opens the next one.
    pub fn open_next_attempt(&mut self, reason: &str, category: RetryCategory) -> Result<()> {
        self.db.put_attempt(&self.cell, &self.attempt)?;

        let retry = Retry {
            reason: reason.into(),
            category,
            at: self.authorship.at,
            by: self.authorship.by.clone(),
        };
        self.cell.attempt += 1;
        self.attempt = Attempt::new(self.cell.attempt, self.authorship.at, Some(retry));
        self.reopen_cell();
        Ok(())
    }

    /// Counts `token_count` against the run's token cap.
    pub fn add_tokens(&self, token_count: u64) -> Result<()> {
        if token_count == 0 {
            return Ok(());
        }
        self.db.add_tokens(self.cell.run, token_count)
    }

    /// Clears the outcome and the score. The attempt keeps its verdicts.
    pub fn reopen_cell(&mut self) {
        self.cell.outcome = None;
        self.cell.score = None;
        self.cell.summary.detail = None;
    }

    /// Ends a cell that has no answer to score.
    pub fn end_without_answer(&mut self, outcome: Outcome, detail: &str) {
        self.cell.outcome = Some(outcome);
        self.cell.score = outcome.is_subject_failure().then_some(0.0);
        self.cell.summary.detail = Some(truncate_text(detail, MAX_DETAIL_BYTES));
    }

    /// Ends a cell whose subject finished, and scores it from its current verdicts.
    pub fn end_with_score(&mut self, spec: &RunSpec, snapshot: &TaskSnapshot) {
        let unreached_stages = self.attempt.list_unreached_stages(&spec.stages);
        let has_judges = !spec.judges.is_empty();
        let result = compute_score(
            snapshot.criteria.as_deref(),
            &self.attempt.evidence,
            has_judges,
            &unreached_stages,
        );

        let outcome = if self.attempt.has_halted() {
            Outcome::Halted
        } else {
            Outcome::Completed
        };
        self.cell.outcome = Some(outcome);
        self.cell.score = result.value;
        self.cell.summary.detail = result
            .detail
            .map(|detail| truncate_text(&detail, MAX_DETAIL_BYTES));
    }

    /// Moves an archived cell to `released` if the release guard passes, and records the refusal
    /// in a note if it does not. Returns whether the cell is released.
    pub fn try_release(&mut self, spec: &RunSpec) -> Result<bool> {
        if self.attempt.state == CellState::Archived
            && let Err(refusal) = self.transition_to(spec, &CellState::Releasable, None)
        {
            let fields =
                json!({"error": refusal.to_string(), "from": CellState::Archived.to_string()});
            self.add_note(OrchestratorNote::new(NoteKind::FinalizeRefused, fields))?;
            return Ok(false);
        }

        self.transition_to(spec, &CellState::Released, None)?;
        Ok(true)
    }

    /// Returns false if the attempt has an identical annotation.
    fn insert_annotation(&mut self, namespace: &str, payload: &Value) -> Result<bool> {
        let is_new = self.db.insert_annotation(
            &self.cell,
            namespace,
            payload,
            self.authorship.at,
            &self.authorship.by,
        )?;
        if is_new {
            let annotation_counts = &mut self.cell.summary.annotations;
            *annotation_counts.entry(namespace.into()).or_default() += 1;
        }
        Ok(is_new)
    }

    /// `kind_name` is a string because an external orchestrator may use kinds of its own.
    fn set_last_note(&mut self, kind_name: Option<&str>) {
        self.cell.summary.last_annotation = Some(LastAnnotation {
            kind: kind_name.map(|name| truncate_text(name, MAX_NAME_BYTES)),
            at: self.authorship.at,
            attempt: self.cell.attempt,
        });
    }

    fn accumulate_note(&mut self, kind: Option<NoteKind>, observation: Option<Observation>) {
        if kind == Some(NoteKind::SubmissionRejected) {
            self.cell.summary.rejections += 1;
        }

        let Some(observation) = observation else {
            return;
        };
        if let Observation::Round(round) = &observation {
            let session_id = round.session_id.as_deref();
            self.cell.summary.session = session_id.map(|id| truncate_text(id, MAX_NAME_BYTES));
        }
        self.attempt.observed.add_observation(&observation);
    }
}
