//! Reading a completed stage's output files from the sandbox, and validating them.

use std::{io::Read, path::Path};

use dsh_eval_core::{
    contract::schema::{is_json_equal, list_violations},
    dataset::manifest::{Output, Stage},
    error::Result,
    files::{entry::EntryBody, scrub::Scrubber},
    model::{cell_state::CellState, machine::StateMachine},
};
use dsh_eval_document as document;
use dsh_eval_sandbox::{Area, Sandbox};
use serde_json::Value;

use crate::store::{Store, blobs::StagedBlob};

/// Reads stage outputs from one subject's sandbox.
pub struct OutputReader<'a> {
    pub store: &'a Store,
    pub scrubber: &'a Scrubber,
    pub machine: &'a StateMachine,
    pub sandbox: &'a mut dyn Sandbox,
}

/// A stage's output and the result of its validation.
pub struct CheckedOutput {
    /// The state that the output leads to, if it has no violations.
    pub target: CellState,
    pub violations: Vec<String>,
    pub json: Option<Value>,
    /// The JSON file and the narrative file, by path, if they exist.
    pub files: Vec<(String, StagedBlob)>,
    /// Whether the harness's reply is used as the narrative file, since the subject wrote none.
    pub is_reply_narrative: bool,
}

/// What a name at the top of the workspace refers to.
enum WorkspaceEntry {
    Absent,
    /// A directory or a link.
    NotRegularFile,
    File(StagedBlob),
}

impl OutputReader<'_> {
    /// Reads and validates the output of `stage`. `next_state` is the target unless the stage's
    /// `halt_on` rule matches. `reply` is the harness's last message.
    pub fn check_output(
        &mut self,
        stage: &Stage,
        next_state: CellState,
        reply: &StagedBlob,
    ) -> Result<CheckedOutput> {
        let is_free_form = stage.output == Output::FreeForm;
        let json_path = stage.json_file();
        let narrative_path = stage.narrative_file();

        let json_file = if is_free_form && stage.halt_on.is_none() {
            None
        } else {
            self.fetch_entry(&json_path)?.into_file()
        };
        let narrative_entry = self.fetch_entry(&narrative_path)?;
        let is_reply_narrative = is_free_form && matches!(narrative_entry, WorkspaceEntry::Absent);
        let narrative_file = if is_reply_narrative {
            Some(reply.clone())
        } else {
            narrative_entry.into_file()
        };

        let parsed_json = match &json_file {
            Some(file) => document::parse_json(&self.read_document(file)?),
            None => Err("is missing".into()),
        };
        let target = match &parsed_json {
            Ok(json) if matches_halt_rule(stage, json) => CellState::Halted,
            _ => next_state,
        };

        let current_state = CellState::from_stage(stage);
        let edge = self.machine.require_edge(&current_state, &target)?;
        let mut errors = match (self.machine.find_submission_schema(edge), &parsed_json) {
            (Some(schema), Ok(json)) => list_violations(schema, json),
            (Some(_), Err(error)) => vec![format!("{json_path} {error}")],
            (None, _) => Vec::new(),
        };
        if narrative_file.is_none() && !is_free_form {
            errors.push(format!("{narrative_path} is missing"));
        }

        let mut files = Vec::new();
        if let Some(file) = json_file {
            files.push((json_path, file));
        }
        if let Some(file) = narrative_file {
            files.push((narrative_path, file));
        }
        Ok(CheckedOutput {
            target,
            violations: errors,
            json: parsed_json.ok(),
            files,
            is_reply_narrative,
        })
    }

    fn fetch_entry(&mut self, name: &str) -> Result<WorkspaceEntry> {
        let mut result = WorkspaceEntry::Absent;
        self.sandbox
            .download_files(Area::Workspace, name, &mut |entry| {
                if let EntryBody::File(file) = entry.body
                    && entry.path == Path::new(name)
                {
                    let content = self.scrubber.redact_reader(file.content);
                    result = WorkspaceEntry::File(self.store.blobs.stage_content(content)?);
                } else if matches!(result, WorkspaceEntry::Absent) {
                    result = WorkspaceEntry::NotRegularFile;
                }
                Ok(())
            })?;
        Ok(result)
    }

    /// Reads at most one byte more than the parser accepts, so that it reports an oversized file.
    fn read_document(&self, file: &StagedBlob) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.store
            .blobs
            .open_staged(file)?
            .take(document::MAX_DOCUMENT_BYTES as u64 + 1)
            .read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

impl WorkspaceEntry {
    fn into_file(self) -> Option<StagedBlob> {
        match self {
            Self::File(file) => Some(file),
            Self::Absent | Self::NotRegularFile => None,
        }
    }
}

fn matches_halt_rule(stage: &Stage, json: &Value) -> bool {
    let Some(rule) = &stage.halt_on else {
        return false;
    };
    json.get(&rule.field)
        .is_some_and(|value| is_json_equal(value, &rule.equals))
}
