//! Computing a run's results from its counts and its scored cells.

use dsh_eval_core::{
    error::Result,
    model::{counts::CellCounts, run::Run, snapshot::RunSpec},
    report::{
        compare::{self, TaskScores},
        criteria::CriterionRow,
        interval,
        sample::round_for_display,
        scan::CellScan,
        scored_cell::{ScoredCell, TaskCells},
        summary,
    },
};
use dsh_eval_proto::v1::{self as proto, results};

use super::{
    caveats::list_caveats,
    pairs::summarize_pair,
    tasks::{TaskMeans, TaskTable, to_difference_messages},
};
use crate::{
    projection::report_messages::{
        to_agreement_message, to_check_message, to_criterion_message, to_pair_message,
        to_spend_message, to_spend_pair_message,
    },
    store::Db,
};

/// While cells are open, nearly every read misses the cache. Beyond this many scored cells, such a
/// read uses only the counts.
const MAX_SCANNED_CELLS_WHILE_OPEN: u32 = 2000;
const MAX_CRITERIA: usize = 1000;

/// A run's full results.
pub struct RunResults {
    pub message: proto::Results,
    pub divergent_tasks: Vec<TaskMeans>,
}

/// Computes the results of `run`, without a gate decision.
pub fn compute_results(db: &Db, run: &Run) -> Result<RunResults> {
    let spec = db.get_run_spec(run.key)?;
    let tasks = TaskTable::load(db, run)?;
    let condition_counts = db.list_condition_counts(run.key)?;
    let run_counts = CellCounts::from_parts(&condition_counts);
    let condition_ids: Vec<&str> = run
        .meta
        .conditions
        .iter()
        .map(|condition| condition.id.as_str())
        .collect();

    let has_ended = run_counts.done == run_counts.total();
    let is_complete =
        has_ended && !run.is_cancelled() && run_counts.total() >= run.meta.planned_cells;
    let mut scan = None;
    if has_ended || run_counts.scored <= MAX_SCANNED_CELLS_WHILE_OPEN {
        scan = Some(scan_cells(db, run, &spec, &tasks)?);
    }

    let mut pairs = Vec::new();
    for pair in compare::compare_pairs(&tasks.scores, condition_ids.len(), is_complete) {
        let invalid_reason = match &scan {
            _ if run.is_void() => Some("a person withdrew this run".into()),
            // While cells are open, one side of a task may just not have been judged yet.
            Some(scan) if has_ended => scan.validity.find_violation(pair.first, pair.second),
            _ => None,
        };
        pairs.push(summarize_pair(&spec, &pair, invalid_reason));
    }

    let conditions = (0..condition_ids.len())
        .map(|index| summarize_condition(run, index, &condition_counts, &tasks.scores));
    let divergent_tasks = tasks.list_divergent_tasks();
    let mut message = proto::Results {
        question: db.get_experiment(run.experiment)?.record.question,
        answer: summary::summarize_pairs(&pairs),
        complete: is_complete,
        conditions: conditions.collect(),
        conditions_total: condition_ids.len() as u32,
        pairs_total: pairs.len() as u32,
        pairs: convert_rows(pairs, to_pair_message),
        caveats: list_caveats(run, &tasks.scores, &run_counts, scan.as_ref()),
        differences: to_difference_messages(&condition_ids, &divergent_tasks),
        ..Default::default()
    };
    if let Some(scan) = scan {
        add_scan_tables(&mut message, scan, &condition_ids);
    }
    Ok(RunResults {
        message,
        divergent_tasks,
    })
}

/// Reads every scored cell, one task at a time.
fn scan_cells<'a>(
    db: &Db,
    run: &'a Run,
    spec: &RunSpec,
    tasks: &TaskTable,
) -> Result<CellScan<'a>> {
    let conditions = &run.meta.conditions;
    let mut scan = CellScan::new(&run.meta);
    for (id, task) in tasks.ids.iter().zip(&tasks.scores) {
        if task.cells.iter().all(|cells| cells.scored == 0) {
            continue;
        }

        let mut cells_by_condition: Vec<Vec<ScoredCell>> =
            conditions.iter().map(|_| Vec::new()).collect();
        for cell in db.list_scored_cells(run.key, id, &spec.stages)? {
            let index = conditions
                .iter()
                .position(|condition| condition.id == cell.condition);
            if let Some(index) = index {
                cells_by_condition[index].push(cell);
            }
        }
        scan.add_task(&TaskCells {
            id,
            cluster: task.cluster,
            criteria: &db.list_criteria(run.key, id)?,
            cells: &cells_by_condition,
        });
    }
    Ok(scan)
}

fn summarize_condition(
    run: &Run,
    condition_index: usize,
    condition_counts: &[CellCounts],
    tasks: &[TaskScores],
) -> results::Condition {
    let id = &run.meta.conditions[condition_index].id;
    let counts = CellCounts::from_parts(
        condition_counts
            .iter()
            .filter(|counts| counts.condition == *id),
    );
    let means = compare::list_task_means(tasks, condition_index);
    let score = interval::compute_score_interval(&means);
    let pass_rates = compare::compute_pass_rates(tasks, condition_index, run.meta.reps);

    results::Condition {
        id: id.clone(),
        mean: score.map(|score| round_for_display(score.mean)),
        lo: score.map(|score| round_for_display(score.lo)),
        hi: score.map(|score| round_for_display(score.hi)),
        pass_any: pass_rates.map(|rates| round_for_display(rates.any)),
        pass_all: pass_rates.map(|rates| round_for_display(rates.all)),
        tasks: means.len() as u32,
        scored: counts.scored,
        failed: counts.failed,
        missing: counts.done - counts.scored,
        open: counts.ready + counts.active,
    }
}

/// Fills in the tables that need more than the counts.
fn add_scan_tables(message: &mut proto::Results, scan: CellScan, condition_ids: &[&str]) {
    let criteria = scan.criteria.build_table(condition_ids, false);
    message.criteria_total = criteria.len() as u32;
    message.criteria = to_criterion_messages(criteria);

    let defects = scan.criteria.build_table(condition_ids, true);
    message.defects_total = defects.len() as u32;
    message.defects = to_criterion_messages(defects);

    message.validity = convert_rows(scan.validity.list_checks(), to_check_message);
    message.agreement = convert_rows(scan.agreement.build_table(), to_agreement_message);
    message.spend = convert_rows(scan.spend.build_table(condition_ids), to_spend_message);
    message.spend_pairs = convert_rows(
        scan.spend.compare_pairs(condition_ids),
        to_spend_pair_message,
    );
}

fn to_criterion_messages(mut rows: Vec<CriterionRow>) -> Vec<results::Criterion> {
    rows.truncate(MAX_CRITERIA);
    convert_rows(rows, to_criterion_message)
}

fn convert_rows<R, M>(rows: impl IntoIterator<Item = R>, to_message: fn(R) -> M) -> Vec<M> {
    rows.into_iter().map(to_message).collect()
}
