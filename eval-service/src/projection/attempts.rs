//! One attempt at a cell: its timeline, verdicts and files. It is for operators only.

use dsh_eval_core::{
    clock::Millis,
    error::Result,
    model::{
        attempt::{Attempt, WORKSPACE_KIND},
        cell::Cell,
        run::Run,
    },
    text::truncate_text,
};
use dsh_eval_proto::v1::FilePart;

use super::{
    files::{self, PartRequest},
    verdicts::{self, EffectiveVerdict},
};
use crate::store::{Db, Store};

/// The size limit of a file's part, as a JSON string.
pub const MAX_PART_BYTES: usize = 64 << 10;
const MAX_ANNOTATIONS: usize = 200;
const MAX_ANNOTATION_BYTES: usize = 2000;

/// A cell and one of its attempts.
pub struct CellAttempt {
    pub cell: Cell,
    attempt: Attempt,
}

/// A retry, a state transition or an annotation.
pub struct TimelineEvent {
    /// The time since the attempt was opened.
    pub elapsed: Millis,
    pub title: String,
    pub detail: String,
}

/// An artifact, or a changed file of the workspace.
pub struct AttemptFile {
    pub path: String,
    pub kind: String,
    /// Only the size of an artifact is recorded.
    pub size: Option<u64>,
}

/// A part of an [`AttemptFile`].
pub struct AttemptFilePart {
    pub part: FilePart,
    pub is_artifact: bool,
}

impl CellAttempt {
    /// Loads the attempt nearest to `attempt_number`. The default is the cell's last attempt.
    pub fn load(db: &Db, run: &Run, cell_name: &str, attempt_number: Option<u32>) -> Result<Self> {
        let cell = db.resolve_cell(run, cell_name)?;
        let number = attempt_number
            .unwrap_or(cell.attempt)
            .clamp(1, cell.attempt);
        let attempt = files::load_attempt(db, &cell, number)?;
        Ok(Self { cell, attempt })
    }

    pub fn attempt_number(&self) -> u32 {
        self.attempt.number
    }

    /// Returns the verdicts in effect on the attempt.
    pub fn list_verdicts(&self, db: &Db) -> Result<Vec<EffectiveVerdict>> {
        verdicts::list_verdicts(db, &self.cell, &self.attempt)
    }

    /// Returns the attempt's events, oldest first.
    pub fn list_events(&self, db: &Db) -> Result<Vec<TimelineEvent>> {
        let attempt = &self.attempt;
        let mut events = Vec::new();
        let mut add_event = |time: Millis, title: String, detail: String| {
            let elapsed = time - attempt.opened_at;
            events.push(TimelineEvent {
                elapsed,
                title,
                detail,
            });
        };

        if let Some(retry) = &attempt.retry {
            add_event(retry.at, "retry".into(), retry.reason.clone());
        }
        for step in &attempt.history {
            add_event(
                step.at,
                format!("→ {}", step.to),
                step.note.clone().unwrap_or_default(),
            );
        }
        for annotation in db.list_annotations(&self.cell, MAX_ANNOTATIONS)? {
            if annotation.attempt != attempt.number {
                continue;
            }
            let title = annotation.payload["kind"]
                .as_str()
                .unwrap_or(&annotation.ns);
            let detail = format!("{:#}", annotation.payload);
            add_event(
                annotation.created_at,
                truncate_text(title, MAX_ANNOTATION_BYTES),
                truncate_text(&detail, MAX_ANNOTATION_BYTES),
            );
        }

        events.sort_by_key(|event| event.elapsed);
        Ok(events)
    }

    /// Returns the changed files of the workspace, then the artifacts.
    pub fn list_files(&self) -> Vec<AttemptFile> {
        let mut files = Vec::new();

        let (answer_files, _) = self.attempt.list_answer_files();
        for (path, kind) in answer_files {
            if kind == WORKSPACE_KIND {
                files.push(AttemptFile {
                    path: path.into(),
                    kind: kind.into(),
                    size: None,
                });
            }
        }
        for artifact in &self.attempt.artifacts {
            files.push(AttemptFile {
                path: artifact.path.clone(),
                kind: artifact.kind.clone(),
                size: Some(artifact.blob.size),
            });
        }
        files
    }

    /// Reads a part of the file `path`. `kind` distinguishes a workspace file from an artifact
    /// with the same path.
    pub fn read_file(
        &self,
        store: &Store,
        path: &str,
        kind: &str,
        offset: i64,
    ) -> Result<AttemptFilePart> {
        let mut artifacts = self.attempt.artifacts.iter();
        let artifact = artifacts.find(|artifact| artifact.path == path && kind != WORKSPACE_KIND);
        let request = PartRequest {
            path,
            offset,
            max_bytes: MAX_PART_BYTES,
        };
        Ok(AttemptFilePart {
            part: files::read_attempt_file(store, &self.cell, &self.attempt, artifact, request)?,
            is_artifact: artifact.is_some(),
        })
    }
}
