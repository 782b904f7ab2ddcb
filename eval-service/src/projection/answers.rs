//! The answers of several conditions to one task.

use dsh_eval_core::{
    error::{Error, Result},
    model::{cell::Cell, run::Run},
    reason::Reason,
    text::quote_text,
};
use dsh_eval_proto::v1::get_ticket_response::Part;

use super::verdicts::{self, EffectiveVerdict};
use crate::{
    scoring::{anonymizer::Anonymizer, material},
    store::{Db, Store, counts::TaskFilter},
};

const MAX_CONDITIONS: usize = 4;

/// Which answers to compare.
pub struct ComparisonRequest {
    /// The default is the run's first task.
    pub task: Option<String>,
    pub rep: u32,
    /// The index of the first condition.
    pub condition_offset: usize,
}

/// One task's answers under up to [`MAX_CONDITIONS`] conditions.
pub struct AnswerComparison {
    pub task: String,
    pub next_task: Option<String>,
    pub rep: u32,
    pub prompt: String,
    pub answers: Vec<Answer>,
    /// The offset of the next conditions, which wraps around. `None` if all are included.
    pub next_condition_offset: Option<usize>,
}

/// The current attempt of a cell.
pub struct Answer {
    pub cell: Cell,
    pub verdicts: Vec<EffectiveVerdict>,
    /// The files that the subject submitted or changed.
    pub parts: Vec<Part>,
}

/// Returns the answers that `request` selects, without blinding.
pub fn compare_answers(
    store: &Store,
    db: &Db,
    run: &Run,
    request: ComparisonRequest,
) -> Result<AnswerComparison> {
    let task = match request.task {
        Some(task) => task,
        None => find_next_task(db, run, "")?.unwrap_or_default(),
    };
    if db.find_cell_index_range(run.key, &task, None)?.is_none() {
        let message = format!("{} has no task {}", run.id, quote_text(&task));
        return Err(Error::not_found(Reason::ItemUnknown, message));
    }

    let spec = db.get_run_spec(run.key)?;
    let task_snapshot = db.get_task_snapshot(run.key, &task)?;
    let conditions = &run.meta.conditions;

    let mut answers = Vec::new();
    for condition in conditions
        .iter()
        .skip(request.condition_offset)
        .take(MAX_CONDITIONS)
    {
        let Some(cell) = db.find_cell_by_coordinates(run.key, &task, &condition.id, request.rep)?
        else {
            continue;
        };

        let mut verdicts = Vec::new();
        let mut parts = Vec::new();
        if let Some(attempt) = db.find_current_attempt(&cell)? {
            verdicts = verdicts::list_verdicts(db, &cell, &attempt)?;
            let material = material::load_material(
                store,
                &spec,
                &task_snapshot,
                &attempt,
                &Anonymizer::new_disabled(),
            )?;
            parts.extend(material.parts.into_iter().map(|part| Part {
                title: part.title,
                text: part.text,
            }));
        }
        answers.push(Answer {
            cell,
            verdicts,
            parts,
        });
    }

    Ok(AnswerComparison {
        next_task: find_next_task(db, run, &task)?,
        task,
        rep: request.rep,
        prompt: material::read_task(store, &spec, &task_snapshot)?,
        answers,
        next_condition_offset: get_next_offset(request.condition_offset, conditions.len()),
    })
}

fn find_next_task(db: &Db, run: &Run, after_task: &str) -> Result<Option<String>> {
    let mut tasks = db.list_tasks_after(run.key, after_task, TaskFilter::default(), 1)?;
    Ok(tasks.pop())
}

fn get_next_offset(offset: usize, condition_count: usize) -> Option<usize> {
    if condition_count <= MAX_CONDITIONS {
        return None;
    }
    let next_offset = offset.saturating_add(MAX_CONDITIONS);
    Some(if next_offset < condition_count {
        next_offset
    } else {
        0
    })
}
