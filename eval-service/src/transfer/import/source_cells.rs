//! Finding the cells of an imported run, and their task, condition and rep.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

use dsh_eval_core::{
    contract::ids::{is_id, to_slug},
    error::Result,
    limits::{MAX_CELLS, MAX_CONDITIONS},
    model::{
        annotation::Annotation,
        cell::{Cell, CellSummary},
        cell_state::CellState,
        key::RunKey,
        subject::Subject,
    },
    text::quote_text,
};
use serde_json::{Value, json};

use super::importer::reject_file;
use crate::transfer::{attempt_record, json::iterate_array, run_record, spool::FileSpool};

/// Where the records of one cell are.
pub struct CellLocation {
    pub id: String,
    /// Holds one `attempt-<n>` directory for each attempt.
    pub directory: PathBuf,
    /// The cell's record in a TypeScript ledger. In a bundle the records are files instead, which
    /// are read again when needed so that memory use stays bounded.
    pub ledger_record: Option<Value>,
}

/// One attempt, as the source records it.
pub struct SourceAttempt {
    pub record: Value,
    pub annotations: Vec<Annotation>,
    pub file_directory: PathBuf,
}

/// A pending cell that has no run or index yet, and where its attempts are.
pub struct SourceCell {
    pub cell: Cell,
    pub location: CellLocation,
}

/// The result of [`identify_cells`].
pub struct IdentifiedCells {
    /// Ordered by task, condition and rep, like cell indexes.
    pub cells: Vec<SourceCell>,
    pub subjects: Vec<Subject>,
    /// The cells' annotations that close or archive the run.
    pub lifecycle_annotations: Vec<Annotation>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Coordinates {
    task: String,
    condition: String,
    rep: u32,
}

/// Determines the coordinates of each cell of the run `record`. They must be valid and unique.
pub fn identify_cells(
    spool: &FileSpool,
    record: &Value,
    locations: Vec<CellLocation>,
) -> Result<IdentifiedCells> {
    let meta = &record["meta"];
    let start_time = run_record::read_start_time(record);
    let positions: HashMap<&str, u32> = iterate_array(&meta["order"]["sequence"])
        .filter_map(Value::as_str)
        .zip(0..)
        .collect();
    let mut subjects: Vec<Subject> = iterate_array(&meta["conditions"])
        .filter_map(run_record::read_subject)
        .collect();

    let mut cells = Vec::new();
    let mut lifecycle_annotations = Vec::new();
    let mut used_ids = HashSet::new();
    let mut used_coordinates = HashSet::new();
    for location in locations {
        let id = &location.id;
        let attempts = location.read_attempts(spool)?;
        let coordinates = match find_coordinates(&location, &attempts, &subjects) {
            Some(coordinates)
                if is_valid_cell(id, &coordinates)
                    && used_ids.insert(id.clone())
                    && used_coordinates.insert(coordinates.clone()) =>
            {
                coordinates
            }
            _ => {
                return Err(reject_file(format!(
                    "has a cell {} without a task, condition and rep of its own",
                    quote_text(id)
                )));
            }
        };

        if !subjects
            .iter()
            .any(|subject| subject.id == coordinates.condition)
        {
            let sha = iterate_payloads(&attempts).find_map(|payload| payload.get("conditionSha"));
            let entry = json!({"id": coordinates.condition, "sha": sha});
            subjects.extend(run_record::read_subject(&entry));
        }
        let annotations = attempts.into_iter().flat_map(|attempt| attempt.annotations);
        lifecycle_annotations.extend(annotations.filter(run_record::is_lifecycle_annotation));

        let cell = Cell {
            run: RunKey(0),
            index: 0,
            id: id.clone(),
            task: coordinates.task,
            condition: coordinates.condition,
            rep: coordinates.rep,
            position: positions.get(id.as_str()).copied().unwrap_or(u32::MAX),
            attempt: 1,
            state: CellState::Pending,
            entered_at: start_time,
            outcome: None,
            score: None,
            summary: CellSummary::default(),
        };
        cells.push(SourceCell { cell, location });
    }

    if cells.is_empty() || cells.len() as u64 > MAX_CELLS || subjects.len() > MAX_CONDITIONS {
        return Err(reject_file(format!(
            "needs 1 to {MAX_CELLS} cells, of at most {MAX_CONDITIONS} conditions"
        )));
    }
    cells.sort_by_cached_key(|SourceCell { cell, .. }| {
        let condition_index = subjects
            .iter()
            .position(|subject| subject.id == cell.condition);
        (cell.task.clone(), condition_index, cell.rep)
    });
    Ok(IdentifiedCells {
        cells,
        subjects,
        lifecycle_annotations,
    })
}

impl CellLocation {
    /// Reads the cell's attempts, oldest first.
    pub fn read_attempts(&self, spool: &FileSpool) -> Result<Vec<SourceAttempt>> {
        let mut attempts = match &self.ledger_record {
            Some(record) => read_ledger_attempts(record, &self.directory),
            None => read_bundle_attempts(spool, &self.directory)?,
        };
        attempts.sort_by_key(|attempt| attempt.record["attempt"].as_u64());
        Ok(attempts)
    }
}

fn read_ledger_attempts(cell_record: &Value, cell_directory: &Path) -> Vec<SourceAttempt> {
    let mut annotations = attempt_record::read_annotations(&cell_record["annotations"]);
    let mut attempts = Vec::new();
    for record in iterate_array(&cell_record["attempts"]) {
        let number = &record["attempt"];
        attempts.push(SourceAttempt {
            record: record.clone(),
            annotations: annotations
                .extract_if(.., |annotation| *number == annotation.attempt)
                .collect(),
            file_directory: cell_directory.join(format!("attempt-{number}")),
        });
    }
    attempts
}

fn read_bundle_attempts(spool: &FileSpool, cell_directory: &Path) -> Result<Vec<SourceAttempt>> {
    let mut attempts = Vec::new();
    for name in spool.list_names(cell_directory) {
        if !name.starts_with("attempt-") {
            continue;
        }

        let directory = cell_directory.join(name);
        let record = require_json(spool, &directory.join("meta.json"))?;
        let annotations = require_json(spool, &directory.join("annotations.json"))?;
        attempts.push(SourceAttempt {
            record,
            annotations: attempt_record::read_annotations(&annotations),
            file_directory: directory.join("artifacts"),
        });
    }
    Ok(attempts)
}

fn require_json(spool: &FileSpool, path: &Path) -> Result<Value> {
    spool.read_json(path).map_err(|description| {
        reject_file(format!("needs {}, which {description}", path.display()))
    })
}

fn iterate_payloads(attempts: &[SourceAttempt]) -> impl Iterator<Item = &Value> {
    attempts
        .iter()
        .flat_map(|attempt| &attempt.annotations)
        .map(|annotation| &annotation.payload)
}

/// Tries the recorded result, the `cell` annotation, the ledger's labels and the id, in this order.
fn find_coordinates(
    location: &CellLocation,
    attempts: &[SourceAttempt],
    subjects: &[Subject],
) -> Option<Coordinates> {
    let results = attempts
        .iter()
        .map(|attempt| attempt_record::get_cell_result_json(&attempt.record));
    let cell_payloads = iterate_payloads(attempts).filter(|payload| payload["kind"] == "cell");
    let labels = location
        .ledger_record
        .as_ref()
        .map(|record| &record["labels"]);

    results
        .chain(cell_payloads)
        .chain(labels)
        .find_map(read_coordinates)
        .or_else(|| parse_cell_id(&location.id, subjects))
}

fn read_coordinates(labels: &Value) -> Option<Coordinates> {
    let rep = match &labels["rep"] {
        Value::String(digits) => digits.parse().ok()?,
        number => number.as_u64()?,
    };
    Some(Coordinates {
        task: labels["task"].as_str()?.into(),
        condition: labels["condition"].as_str()?.into(),
        rep: rep.try_into().ok()?,
    })
}

/// Parses `<task>-<condition>-rep<n>`, choosing the longest condition id that matches.
fn parse_cell_id(id: &str, subjects: &[Subject]) -> Option<Coordinates> {
    let (prefix, rep) = id.rsplit_once("-rep")?;
    let rep = rep.parse().ok()?;
    let candidates = subjects.iter().filter_map(|subject| {
        let suffix = format!("-{}", to_slug(&subject.id, |_| true));
        Some(Coordinates {
            task: prefix.strip_suffix(&suffix)?.into(),
            condition: subject.id.clone(),
            rep,
        })
    });
    candidates.min_by_key(|coordinates| coordinates.task.len())
}

/// All three names become path components in an export.
fn is_valid_cell(id: &str, coordinates: &Coordinates) -> bool {
    let is_file_name = !id.is_empty() && !id.contains('/') && !id.starts_with('.');
    is_file_name && is_id(&coordinates.task) && is_id(&coordinates.condition)
}
