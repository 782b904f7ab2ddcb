//! Blind human review. A ticket identifies an answer without revealing its condition.

use dsh_eval_core::{
    contract::{
        hash::hash_bytes,
        ids::require_id,
        verdict::{self, Verdict, VerdictSource},
    },
    dataset::rubric::{Criterion, CriterionKind},
    error::{Error, Result},
    limits::MAX_PROSE_BYTES,
    model::{
        attempt::Attempt,
        cell::{Cell, Outcome},
        run::Run,
        snapshot::TaskSnapshot,
    },
    reason::Reason,
    text::{quote_text, trim_non_blank},
};
use serde_json::json;

use super::{operations::require_criteria, queue::get_cell_index, transaction::change_cell};
use crate::store::{Db, Store};

const DEFAULT_GRADER: &str = "operator";
/// The criterion that a person grades when there is no rubric and no verdict names one.
const OVERALL_CRITERION: &str = "overall";
/// A ticket begins with its queue position, in this many hexadecimal digits.
const POSITION_DIGITS: usize = 6;
/// How many queue positions one search for an ungraded answer skips.
const MAX_SKIPPED_POSITIONS: usize = 5000;

/// A person's verdicts on the answer that a ticket identifies.
#[derive(Debug)]
pub struct GradeRequest {
    pub run: String,
    pub ticket: String,
    pub grader: String,
    pub verdicts: Vec<GradedCriterion>,
}

/// A person's verdict on one criterion.
#[derive(Debug)]
pub struct GradedCriterion {
    pub criterion: String,
    pub pass: bool,
    pub evidence: String,
}

/// A criterion that a person may grade.
#[derive(Debug)]
pub struct TicketCriterion {
    pub id: String,
    pub statement: String,
    /// Whether the statement describes a defect.
    pub defect: bool,
    /// Whether a probe judges it too.
    pub probed: bool,
}

/// The result of a search for an ungraded answer.
pub enum TicketSearch {
    Ticket(String),
    /// The search reached its limit at this ticket, and can continue after it.
    Further(String),
    /// The rest of the queue has no ungraded answer.
    None,
}

/// Validates `grader`, and returns the author name of that person's verdicts.
pub fn format_author(grader: &str) -> Result<String> {
    let grader = trim_non_blank(grader).unwrap_or(DEFAULT_GRADER);
    require_id("the grader", grader)?;
    Ok(format!("judge-bench:{grader}"))
}

/// Iterates over the review queue from `start_position`, yielding each ticket and its cell.
pub fn iterate_queue<'a>(
    db: &'a Db,
    run: &'a Run,
    start_position: u32,
) -> Result<impl Iterator<Item = Result<(String, Cell)>> + 'a> {
    let cell_count = db.get_run_counts(run.key)?.total();
    Ok((start_position..cell_count).map(move |position| {
        let cell = db.get_cell(run.key, get_cell_index(&run.id, cell_count, position))?;
        Ok((format_ticket(run, position, &cell), cell))
    }))
}

/// Loads the run and the answered cell that `ticket` identifies.
pub fn resolve_ticket(db: &Db, run_name: &str, ticket: &str) -> Result<(Run, Cell)> {
    let run = db.resolve_run(run_name)?;
    let queue_entry = match parse_position(ticket) {
        Some(position) => iterate_queue(db, &run, position)?.next().transpose()?,
        None => None,
    };

    match queue_entry {
        Some((current_ticket, cell)) if current_ticket == ticket && cell.has_answer() => {
            Ok((run, cell))
        }
        _ => Err(Error::not_found(
            Reason::TicketUnknown,
            format!("{} has no ticket {}", run.id, quote_text(ticket)),
        )),
    }
}

/// Finds the first answer after `previous_ticket` that `grader` has not graded.
pub fn find_next_ticket(
    db: &Db,
    run: &Run,
    grader: &str,
    previous_ticket: &str,
) -> Result<TicketSearch> {
    let author_name = format_author(grader)?;
    let start_position = parse_position(previous_ticket).map_or(0, |position| position + 1);

    for (skipped_count, queue_entry) in iterate_queue(db, run, start_position)?.enumerate() {
        let (ticket, cell) = queue_entry?;
        if cell.has_answer() && !cell.summary.graders.contains(&author_name) {
            return Ok(TicketSearch::Ticket(ticket));
        }
        if skipped_count == MAX_SKIPPED_POSITIONS {
            return Ok(TicketSearch::Further(ticket));
        }
    }
    Ok(TicketSearch::None)
}

/// Records a grader's verdicts and returns their count. Each replaces that grader's earlier
/// verdict on its criterion.
pub fn grade_ticket(store: &Store, request: GradeRequest) -> Result<u32> {
    let author_name = format_author(&request.grader)?;
    let (run, cell) = store.read(|db| resolve_ticket(db, &request.run, &request.ticket))?;
    let verdicts = create_verdicts(request.verdicts, &cell.task, &author_name)?;

    store.write(move |db| {
        db.require_run(&run.id)?.require_open()?;
        let spec = db.get_run_spec(run.key)?;
        let snapshot = db.get_task_snapshot(run.key, &cell.task)?;

        change_cell(db, run.key, cell.index, &author_name, |transaction| {
            if transaction.cell.attempt != cell.attempt {
                return Err(Error::aborted(
                    Reason::TicketUnknown,
                    "this answer has just been replaced by a retry",
                ));
            }

            let gradable_criteria = list_criteria(&snapshot, &transaction.attempt);
            let criterion_ids: Vec<&str> = gradable_criteria
                .iter()
                .map(|criterion| criterion.id.as_str())
                .collect();
            require_criteria(&criterion_ids, &verdicts)?;

            let payload = json!({"verdicts": verdicts});
            transaction.add_verdicts(VerdictSource::HumanFinal, 0, &verdicts, &payload)?;
            if transaction.cell.outcome.is_some_and(Outcome::is_answer) {
                transaction.end_with_score(&spec, &snapshot);
            }
            Ok(verdicts.len() as u32)
        })
    })
}

/// Lists the criteria that a person may grade: the rubric's, or else those that have a verdict,
/// or else one overall criterion.
pub fn list_criteria(snapshot: &TaskSnapshot, attempt: &Attempt) -> Vec<TicketCriterion> {
    if let Some(rubric) = &snapshot.criteria {
        return rubric.iter().map(TicketCriterion::from).collect();
    }

    let results = attempt.evidence.compute_results();
    if results.is_empty() {
        let statement = "The answer does what the task asks.";
        return vec![TicketCriterion::new(OVERALL_CRITERION, statement)];
    }
    results
        .keys()
        .map(|id| TicketCriterion::new(id, ""))
        .collect()
}

impl TicketCriterion {
    fn new(id: &str, statement: &str) -> Self {
        Self {
            id: id.into(),
            statement: statement.into(),
            defect: false,
            probed: false,
        }
    }
}

impl From<&Criterion> for TicketCriterion {
    fn from(criterion: &Criterion) -> Self {
        Self {
            id: criterion.id.clone(),
            statement: criterion.statement.clone(),
            defect: criterion.is_defect(),
            probed: criterion.kind == CriterionKind::Objective,
        }
    }
}

/// The hash covers the attempt number, so that a retry invalidates the previous answer's ticket.
fn format_ticket(run: &Run, position: u32, cell: &Cell) -> String {
    let hash = hash_bytes(format!("{}\0{}\0{}", run.id, cell.id, cell.attempt));
    format!("{position:0POSITION_DIGITS$x}{hash:.10}")
}

fn parse_position(ticket: &str) -> Option<u32> {
    u32::from_str_radix(ticket.get(..POSITION_DIGITS)?, 16).ok()
}

fn create_verdicts(
    graded_criteria: Vec<GradedCriterion>,
    task: &str,
    author_name: &str,
) -> Result<Vec<Verdict>> {
    let has_invalid_evidence = graded_criteria
        .iter()
        .any(|graded| graded.evidence.trim().is_empty() || graded.evidence.len() > MAX_PROSE_BYTES);
    if graded_criteria.is_empty() || has_invalid_evidence {
        return Err(Error::invalid_argument(
            Reason::VerdictInvalid,
            format!(
                "give at least one verdict, each with evidence of up to {MAX_PROSE_BYTES} bytes"
            ),
        ));
    }

    let verdicts = graded_criteria.into_iter().map(|graded| Verdict {
        schema: verdict::SCHEMA_NAME.into(),
        task: task.into(),
        criterion: graded.criterion,
        pass: graded.pass,
        ratio: None,
        evidence: graded.evidence,
        by: author_name.into(),
    });
    Ok(verdicts.collect())
}
