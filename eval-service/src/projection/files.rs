//! Reading a file of an answer, or an analysis, in parts that fit a response.

use std::{
    fmt,
    io::{self, Read, Seek, SeekFrom},
    ops::ControlFlow,
    path::Path,
};

use dsh_eval_core::{
    error::{Error, Result},
    files::{
        blob::Blob,
        entry::{EntryBody, TreeEntry},
        scrub::Scrubber,
    },
    model::{
        attempt::{Artifact, Attempt, SUBMISSION_KIND},
        cell::Cell,
        experiment::Experiment,
        run::Run,
    },
    reason::Reason,
    text::{format_list, quote_text},
};
use dsh_eval_proto::v1 as proto;
use dsh_eval_view::{page::BUDGET_BYTES, truncation::truncate_field};

use crate::{
    design::analysis,
    store::{Db, Store, workspace},
};

/// The size limit of a part in a tool's result. The rest of the budget is for the other fields.
const MAX_TOOL_PART_BYTES: usize = BUDGET_BYTES - 1000;

/// Which part of which file to read.
#[derive(Clone, Copy)]
pub(super) struct PartRequest<'a> {
    pub path: &'a str,
    pub offset: i64,
    /// The size limit of the part as a JSON string.
    pub max_bytes: usize,
}

/// Ends a walk over a workspace early. A sink can stop its source only with an error.
#[derive(Debug)]
struct StopWalk;

/// Reads a part of a file that the subject submitted or had in its workspace. Transcripts, probe
/// output and hidden files are never served.
pub(super) fn read_answer_file(
    store: &Store,
    db: &Db,
    run: &Run,
    answer: &str,
    path: Option<&str>,
    offset: i64,
) -> Result<proto::FilePart> {
    let cell = db.resolve_cell(run, answer)?;
    let attempt = load_attempt(db, &cell, cell.attempt)?;
    let Some(path) = path else {
        let message = format!(
            "`answer` needs `file`. The files of {}: {}",
            cell.format_handle(),
            format_file_list(&attempt)
        );
        return Err(Error::invalid_argument(Reason::ArgumentOrphaned, message));
    };

    let submitted_file = attempt
        .artifacts
        .iter()
        .find(|artifact| artifact.kind == SUBMISSION_KIND && artifact.path == path);
    let request = PartRequest {
        path,
        offset,
        max_bytes: MAX_TOOL_PART_BYTES,
    };
    Ok(proto::FilePart {
        answer: Some(cell.format_handle()),
        ..read_attempt_file(store, &cell, &attempt, submitted_file, request)?
    })
}

/// Reads a part of an analysis. `path` may start with the analysis directory.
pub(super) fn read_analysis_file(
    db: &Db,
    experiment: &Experiment,
    path: &str,
    offset: i64,
) -> Result<proto::FilePart> {
    let mut candidate_names = vec![path];
    candidate_names.extend(path.strip_prefix(&format!("{}/", analysis::DIRECTORY)));

    for name in candidate_names {
        let Some(content) = db.find_analysis(experiment.key, name)? else {
            continue;
        };
        let size = content.len() as u64;
        let start = check_offset(offset, size)? as usize;
        let request = PartRequest {
            path: name,
            offset,
            max_bytes: MAX_TOOL_PART_BYTES,
        };
        return read_part(request, size, &content[start..]);
    }

    let message = format!(
        "{} has no analysis {}; it has: {}. To read a subject's file, give `answer` too",
        experiment.id,
        quote_text(path),
        format_list(db.list_analysis_names(experiment.key)?)
    );
    Err(Error::not_found(Reason::FileNotFound, message))
}

/// Reads a part of `artifact`, or without one, of a file in the attempt's workspace.
pub(super) fn read_attempt_file(
    store: &Store,
    cell: &Cell,
    attempt: &Attempt,
    artifact: Option<&Artifact>,
    request: PartRequest,
) -> Result<proto::FilePart> {
    if let Some(artifact) = artifact {
        let size = artifact.blob.size;
        let mut content = store.open_blob(&artifact.blob)?;
        content.seek(SeekFrom::Start(check_offset(request.offset, size)?))?;
        return read_part(request, size, content);
    }

    if let Some(workspace) = &attempt.workspace
        && let Some(part) = read_workspace_file(store, &workspace.archive, request)?
    {
        return Ok(part);
    }

    let cause = if attempt.is_pruned {
        ", since its run was pruned"
    } else {
        ""
    };
    let message = format!(
        "{} has no file {}{cause}. Its files: {}",
        cell.format_handle(),
        quote_text(request.path),
        format_file_list(attempt)
    );
    Err(Error::not_found(Reason::FileNotFound, message))
}

/// Loads attempt `number` of `cell`. An attempt that has not started has no record, and is empty.
pub(super) fn load_attempt(db: &Db, cell: &Cell, number: u32) -> Result<Attempt> {
    let cell_at_attempt = Cell {
        attempt: number,
        ..cell.clone()
    };
    let attempt = db.find_current_attempt(&cell_at_attempt)?;
    Ok(attempt.unwrap_or_else(|| Attempt::new(number, cell.entered_at, None)))
}

fn read_workspace_file(
    store: &Store,
    archive: &Blob,
    request: PartRequest,
) -> Result<Option<proto::FilePart>> {
    let path = Path::new(request.path.trim_start_matches("./"));
    walk_workspace(store, archive, |entry| match entry.body {
        EntryBody::File(file) if entry.path == path => {
            let start = check_offset(request.offset, file.size)?;
            io::copy(&mut file.content.take(start), &mut io::sink())?;
            read_part(request, file.size, file.content).map(ControlFlow::Break)
        }
        _ => Ok(ControlFlow::Continue(())),
    })
}

/// Visits the entries of a stored workspace until `visit` breaks, and returns the break value.
/// The rest of the archive is not decompressed.
fn walk_workspace<T>(
    store: &Store,
    archive: &Blob,
    mut visit: impl FnMut(TreeEntry) -> Result<ControlFlow<T>>,
) -> Result<Option<T>> {
    let mut break_value = None;
    let result = workspace::restore_workspace(store, archive, Scrubber::no_op(), &mut |entry| {
        if let ControlFlow::Break(value) = visit(entry)? {
            break_value = Some(value);
            return Err(anyhow::Error::new(StopWalk).into());
        }
        Ok(())
    });

    match result {
        Ok(()) => Ok(None),
        Err(Error::Fault(error)) if error.is::<StopWalk>() => Ok(break_value),
        Err(error) => Err(error),
    }
}

fn format_file_list(attempt: &Attempt) -> String {
    let (files, _) = attempt.list_answer_files();
    format_list(files.into_iter().map(|(path, _)| path))
}

fn check_offset(offset: i64, size: u64) -> Result<u64> {
    match u64::try_from(offset) {
        Ok(start) if start <= size => Ok(start),
        _ => Err(Error::invalid_argument(
            Reason::OffsetInvalid,
            format!("`offset` is {offset}, and the file has {size} bytes"),
        )),
    }
}

/// Reads as many characters as fit. `content` is already positioned at `request.offset`.
fn read_part(request: PartRequest, file_size: u64, content: impl Read) -> Result<proto::FilePart> {
    // A character that this read truncates starts beyond `max_bytes`, so it is never used.
    let read_limit = request.max_bytes + char::MAX_LEN_UTF8;
    let mut bytes = Vec::new();
    content.take(read_limit as u64).read_to_end(&mut bytes)?;

    let mut text = String::new();
    let mut json_length = 0;
    let mut end_offset = request.offset;
    for (character, source_length) in decode_characters(&bytes) {
        json_length += get_escaped_length(character);
        if json_length > request.max_bytes {
            break;
        }
        text.push(character);
        end_offset += source_length as i64;
    }

    let has_more = (end_offset as u64) < file_size;
    Ok(proto::FilePart {
        answer: None,
        file: truncate_field(request.path),
        bytes: file_size as i64,
        offset: request.offset,
        next_offset: has_more.then_some(end_offset),
        content: text,
    })
}

/// Decodes UTF-8 lossily. Each character comes with the number of bytes that it was decoded from.
fn decode_characters(bytes: &[u8]) -> impl Iterator<Item = (char, usize)> {
    bytes.utf8_chunks().flat_map(|chunk| {
        let replacement = match chunk.invalid().len() {
            0 => None,
            length => Some((char::REPLACEMENT_CHARACTER, length)),
        };
        let characters = chunk.valid().chars();
        characters
            .map(|character| (character, character.len_utf8()))
            .chain(replacement)
    })
}

/// The length of `character` in a JSON string.
fn get_escaped_length(character: char) -> usize {
    match character {
        '"' | '\\' | '\n' | '\r' | '\t' => 2,
        '\0'..' ' => 6,
        _ => character.len_utf8(),
    }
}

impl fmt::Display for StopWalk {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("the visitor stopped the walk")
    }
}

impl std::error::Error for StopWalk {}
