//! The review queue and its tickets, as a grader sees them.

use std::collections::HashSet;

use dsh_eval_core::{
    contract::verdict::VerdictSource,
    error::Result,
    model::{run::Run, snapshot::RunSpec},
};
use dsh_eval_proto::v1::{
    self as proto,
    get_ticket_response::{Criterion, Part},
    list_tickets_response::Ticket,
};
use dsh_eval_view::page::{self, PageLimit};

use super::{
    files::load_attempt,
    verdicts::{self, EffectiveVerdict},
};
use crate::{
    harness::content::Content,
    ledger::tickets,
    scoring::{anonymizer::Anonymizer, material},
    store::{Db, Store},
};

/// How many cells one query loads while answers are counted.
const COUNT_BATCH_SIZE: usize = 1000;

/// The result of a search for a grader's next answer.
pub enum QueueSearch {
    /// The ticket of an answer that the grader has not graded.
    Found(String),
    /// The search limit was reached at this ticket. The search can continue after it.
    Incomplete(String),
    EndOfQueue,
}

/// Returns one page of a run's answers in queue order. The cursor is an index into the queue.
pub fn list_tickets(
    db: &Db,
    request: &proto::ListTicketsRequest,
) -> Result<proto::ListTicketsResponse> {
    let run = db.resolve_run(&request.run)?;
    let author = tickets::format_author(&request.grader)?;
    let start_index: u32 = page::parse_cursor(&request.cursor)?;
    // Unlike in other lists, the default is all remaining rows.
    let fetch_count = match request.limit {
        Some(_) => PageLimit::new(request.limit)?.get_fetch_count(),
        None => usize::MAX,
    };

    let mut rows = Vec::new();
    let mut next_cursor = None;
    for (offset, entry) in tickets::iterate_queue(db, &run, start_index)?.enumerate() {
        let (ticket, cell) = entry?;
        if !cell.has_answer() {
            continue;
        }
        if rows.len() + 1 == fetch_count {
            next_cursor = Some((start_index as usize + offset).to_string());
            break;
        }
        rows.push(Ticket {
            ticket,
            graded: cell.summary.graders.contains(&author),
            task: cell.task,
        });
    }

    let has_all_answers = start_index == 0 && next_cursor.is_none();
    let total = if has_all_answers {
        rows.len()
    } else {
        count_answers(db, &run)?
    };
    Ok(proto::ListTicketsResponse {
        run_id: run.id,
        tickets: rows,
        next_cursor,
        total: total as u32,
    })
}

/// Returns a blinded answer with its criteria. The judges' verdicts are omitted, so that they
/// cannot bias the grader.
pub fn get_ticket(
    store: &Store,
    db: &Db,
    run_id: &str,
    ticket: &str,
) -> Result<proto::GetTicketResponse> {
    let (run, cell) = tickets::resolve_ticket(db, run_id, ticket)?;
    let spec = db.get_run_spec(run.key)?;
    let task_snapshot = db.get_task_snapshot(run.key, &cell.task)?;
    let attempt = load_attempt(db, &cell, cell.attempt)?;
    let blind = create_blind(store, &spec)?;
    let material = material::load_material(store, &spec, &task_snapshot, &attempt, &blind)?;

    let criteria = tickets::list_criteria(&task_snapshot, &attempt)
        .into_iter()
        .map(|criterion| Criterion {
            statement: material.anonymizer.mask_names(&criterion.statement),
            id: criterion.id,
            defect: criterion.defect,
            probed: criterion.probed,
        });
    let parts = material.parts.into_iter().map(|part| Part {
        title: part.title,
        text: part.text,
    });
    Ok(proto::GetTicketResponse {
        ticket: ticket.into(),
        task: cell.task,
        prompt: material.task,
        parts: parts.collect(),
        criteria: criteria.collect(),
    })
}

/// Searches the queue after `after_ticket` for an answer that `grader` has not graded.
pub fn find_next_ticket(
    db: &Db,
    run: &Run,
    grader: &str,
    after_ticket: &str,
) -> Result<QueueSearch> {
    Ok(
        match tickets::find_next_ticket(db, run, grader, after_ticket)? {
            tickets::TicketSearch::Ticket(ticket) => QueueSearch::Found(ticket),
            tickets::TicketSearch::Further(ticket) => QueueSearch::Incomplete(ticket),
            tickets::TicketSearch::None => QueueSearch::EndOfQueue,
        },
    )
}

/// Returns a grader's verdicts on an answer and the judges' verdicts on the same criteria, blinded.
/// The list is empty if no judge has a verdict on those criteria.
pub fn compare_with_judges(
    store: &Store,
    db: &Db,
    run: &Run,
    ticket: &str,
    grader: &str,
) -> Result<Vec<EffectiveVerdict>> {
    let author = tickets::format_author(grader)?;
    let blind = create_blind(store, &db.get_run_spec(run.key)?)?;
    let (_, cell) = tickets::resolve_ticket(db, &run.id, ticket)?;
    let attempt = load_attempt(db, &cell, cell.attempt)?;
    let mut verdicts = verdicts::list_verdicts(db, &cell, &attempt)?;

    let is_by_grader = |verdict: &EffectiveVerdict| {
        verdict.source == VerdictSource::HumanFinal && verdict.author == author
    };
    let graded_criteria: HashSet<String> = verdicts
        .iter()
        .filter(|verdict| is_by_grader(verdict))
        .map(|verdict| verdict.criterion.clone())
        .collect();
    verdicts.retain(|verdict| {
        let is_by_judge = verdict.source == VerdictSource::LlmDraft;
        is_by_grader(verdict) || (is_by_judge && graded_criteria.contains(&verdict.criterion))
    });
    if verdicts.iter().all(is_by_grader) {
        return Ok(Vec::new());
    }

    for verdict in &mut verdicts {
        verdict.text = blind.mask_names(&verdict.text);
    }
    Ok(verdicts)
}

fn count_answers(db: &Db, run: &Run) -> Result<usize> {
    let mut answer_count = 0;
    let mut start_index = 0;
    loop {
        let cells = db.list_cells(run.key, start_index..u32::MAX, None, None, COUNT_BATCH_SIZE)?;
        let Some(last_cell) = cells.last() else {
            return Ok(answer_count);
        };
        start_index = last_cell.index + 1;
        answer_count += cells.iter().filter(|cell| cell.has_answer()).count();
    }
}

/// Creates the mask for every name that would identify a condition of the run.
fn create_blind(store: &Store, spec: &RunSpec) -> Result<Anonymizer> {
    let mut contents = Vec::new();
    for subject in &spec.subjects {
        contents.push(Content::load(store, &subject.id, &subject.condition, &[])?);
    }
    Ok(Anonymizer::new(
        &spec.subjects,
        contents.iter().flat_map(Content::list_names),
    ))
}
