//! The `missions/` directory of a bundle, and the row files that summarize it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, BufWriter, Seek, Write},
};

use dsh_eval_core::{
    dataset::{
        descriptor::{GRADING, VERIFY},
        rubric::Criterion,
    },
    error::Result,
    files::{entry::TreeEntry, scrub::Scrubber},
    model::{annotation::Annotation, attempt::Attempt, cell::Cell, run::Run},
};
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use super::{
    output::{BundleOutput, create_plain_file},
    source::{CriteriaByTask, ExportSource},
};
use crate::{
    store::{files, home::Home, workspace},
    transfer::{
        attempt_record,
        layout::{RESULTS_FILE, WORKSPACE_DIRECTORY},
        rows,
        spool::FileSpool,
    },
};

/// What is collected over all cells, and written after them.
struct CellRows {
    results: RowFile,
    usage: RowFile,
    namespace_reports: Vec<Box<RawValue>>,
}

/// A temporary JSON Lines file. A tar header needs the size before the content.
struct RowFile(BufWriter<File>);

/// Writes every attempt, ordered by condition, task and rep. Returns the manifest's `nsReport`.
pub fn write_cells(
    source: &ExportSource,
    criteria_by_task: &CriteriaByTask,
    output: &mut BundleOutput,
) -> Result<Vec<Box<RawValue>>> {
    let ExportSource {
        db, run, context, ..
    } = source;
    let mut cell_rows = CellRows {
        results: RowFile::new(context.home)?,
        usage: RowFile::new(context.home)?,
        namespace_reports: Vec::new(),
    };

    let conditions: BTreeSet<&str> = run
        .meta
        .conditions
        .iter()
        .map(|condition| condition.id.as_str())
        .collect();
    for condition in conditions {
        for (task, criteria) in criteria_by_task {
            let range = db
                .find_cell_index_range(run.key, task, Some(condition))?
                .unwrap_or_default();
            for cell in db.list_cells(run.key, range, None, None, usize::MAX)? {
                write_cell(source, &cell, criteria, &mut cell_rows, output)?;
            }
        }
    }

    cell_rows.results.copy_to(RESULTS_FILE, output)?;
    cell_rows.usage.copy_to("report/usage.jsonl", output)?;
    Ok(cell_rows.namespace_reports)
}

fn write_cell(
    source: &ExportSource,
    cell: &Cell,
    criteria: &[Criterion],
    cell_rows: &mut CellRows,
    output: &mut BundleOutput,
) -> Result<()> {
    let run = &source.run;
    let mut attempts = source.db.list_attempts(cell)?;
    if attempts.is_empty() {
        attempts.push(Attempt::new(cell.attempt, cell.entered_at, None));
    }

    let mut cell_annotations = source.db.list_annotations(cell, usize::MAX)?;
    for mut attempt in attempts {
        let number = attempt.number;
        let annotations: Vec<Annotation> = cell_annotations
            .extract_if(.., |annotation| annotation.attempt == number)
            .collect();

        let result_rows = rows::build_result_rows(run, cell, &attempt, &annotations, criteria);
        cell_rows.results.append_rows(&result_rows)?;
        let usage_rows = rows::build_usage_rows(run, cell, number, &annotations);
        cell_rows.usage.append_rows(&usage_rows)?;
        if number == cell.attempt {
            let report = build_namespace_report(run, cell, &annotations);
            cell_rows.namespace_reports.push(to_raw_value(&report)?);
        }

        attempt
            .artifacts
            .retain(|artifact| is_exportable(&artifact.kind, &source.layers));
        write_attempt(source, cell, &attempt, &annotations, output)?;
    }
    Ok(())
}

/// An artifact that may quote a hidden layer is exported only with that layer.
fn is_exportable(artifact_kind: &str, layers: &[&str]) -> bool {
    match artifact_kind {
        "probe-output" => layers.contains(&VERIFY),
        "judge" => layers.contains(&GRADING),
        _ => true,
    }
}

fn write_attempt(
    source: &ExportSource,
    cell: &Cell,
    attempt: &Attempt,
    annotations: &[Annotation],
    output: &mut BundleOutput,
) -> Result<()> {
    let directory = format!("missions/{}/attempt-{}", cell.id, attempt.number);
    let record = attempt_record::encode_attempt(cell, attempt);
    output.write_json(&format!("{directory}/meta.json"), &record)?;

    let annotations: Vec<Value> = annotations
        .iter()
        .map(|annotation| attempt_record::encode_annotation(cell, annotation))
        .collect();
    output.write_json(&format!("{directory}/annotations.json"), &annotations)?;

    let store = source.context.store;
    let mut spool = FileSpool::new(source.context.home);
    for artifact in &attempt.artifacts {
        let file = create_plain_file(artifact.path.clone(), &artifact.blob);
        files::stream_files(store, [&file], &mut |entry| spool.add_entry("", entry))?;
    }
    if let Some(workspace) = &attempt.workspace {
        workspace::restore_workspace(store, &workspace.archive, Scrubber::no_op(), &mut |entry| {
            spool.add_entry(WORKSPACE_DIRECTORY, entry)
        })?;
    }

    let hash = output.write_spool(&format!("{directory}/artifacts"), &spool)?;
    output.content_hashes.insert(directory, hash.sha256);
    Ok(())
}

/// Reports which of the expected namespaces the current attempt has, and who wrote them.
fn build_namespace_report(run: &Run, cell: &Cell, annotations: &[Annotation]) -> Value {
    let mut authors: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for annotation in annotations {
        let author_prefix = annotation
            .by
            .split_inclusive(':')
            .next()
            .unwrap_or_default();
        authors
            .entry(&annotation.ns)
            .or_default()
            .insert(author_prefix);
    }

    let expected = run
        .meta
        .expected_sources
        .iter()
        .map(|source| source.namespace());
    let (present, missing): (Vec<_>, Vec<_>) =
        expected.partition(|namespace| authors.contains_key(namespace));
    json!({
        "missionId": cell.id,
        "attempt": cell.attempt,
        "present": Vec::from_iter(authors.keys()),
        "expectedPresent": present,
        "missing": missing,
        "onlyUnlisted": present.is_empty() && !authors.is_empty(),
        "writtenBy": authors,
    })
}

impl RowFile {
    fn new(home: &Home) -> io::Result<Self> {
        let file = tempfile::tempfile_in(home.scratch_directory())?;
        Ok(Self(BufWriter::new(file)))
    }

    fn append_rows(&mut self, rows: &[Value]) -> io::Result<()> {
        for row in rows {
            writeln!(self.0, "{row}")?;
        }
        Ok(())
    }

    fn copy_to(self, path: &str, output: &mut BundleOutput) -> Result<()> {
        let mut file = self
            .0
            .into_inner()
            .map_err(io::IntoInnerError::into_error)?;
        let size = file.stream_position()?;
        file.rewind()?;
        output.write_entry("", TreeEntry::new_file(path, size, &mut file))
    }
}
