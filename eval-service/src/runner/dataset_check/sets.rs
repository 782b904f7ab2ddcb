//! Resolving the sets to check, linting each, and checking its tasks in parallel.

use std::{
    path::Path,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use anyhow::anyhow;
use dsh_eval_core::{
    contract::{
        diagnostic::{Diagnostic, Findings},
        plan::PlanDocument,
    },
    dataset::{pin::Pin, set::Set},
    error::{Error, Result},
    model::{confinement::Confinement, registration::Registration},
    reason::Reason,
    validation::{blockers::list_set_blockers, plan::check_against_set},
};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::task::{CheckedTask, TaskChecker};
use crate::{dataset::registration, runner::state::Runner};

const WORKER_COUNT: usize = 4;
const MAX_REPORTED_DIAGNOSTICS: usize = 1000;

/// What to check.
#[derive(Debug)]
pub struct CheckRequest {
    /// A registration id, `<registration>/<set>`, or the absolute path of a repository.
    pub dataset: String,
    /// Task ids. Empty selects all tasks.
    pub items: Vec<String>,
    /// Whether the set's programs may run on a machine that cannot confine them.
    pub unconfined: bool,
}

/// The findings on one task, or on the set itself if `task` is `None`.
#[derive(Debug)]
pub struct CheckResult {
    pub set: String,
    pub commit: String,
    pub task: Option<String>,
    /// The number of tasks that are checked in this set.
    pub tasks: u32,
    /// The score of the reference solution.
    pub reference: Option<f64>,
    /// The score of the untouched workspace.
    pub idle: Option<f64>,
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
}

/// Receives each result. An error ends the check.
type ResultSink<'a> = &'a (dyn Fn(CheckResult) -> Result<()> + Sync);

/// Checks the requested sets at the tip of their repository, and passes each result to `sink`.
pub fn check_dataset(
    runner: &Runner,
    request: &CheckRequest,
    stop: &CancellationToken,
    sink: ResultSink,
) -> Result<()> {
    if runner.host.sandboxes.local().confinement() == Confinement::None && !request.unconfined {
        return Err(Error::failed_precondition(
            Reason::Unconfined,
            "this machine cannot confine the set's programs: pass --unconfined to accept that",
        ));
    }

    let load_registration = |id| runner.host.store.read(|db| db.require_registration(id));
    let dataset = request.dataset.as_str();
    let (registration, requested_set) = match dataset.split_once('/') {
        Some(("", _)) => (registration::create_unlisted(Path::new(dataset))?, None),
        Some((id, set_name)) => (load_registration(id)?, Some(set_name)),
        None => (load_registration(dataset)?, None),
    };

    let repository = runner.planner.catalog.open_repository(&registration)?;
    let commit = repository.require_tip(&registration)?;
    let set_names = match requested_set {
        Some(set_name) => vec![set_name.into()],
        None => repository.list_directories(commit, "datasets")?,
    };
    if set_names.is_empty() {
        return Err(Error::not_found(
            Reason::DatasetNotFound,
            "it has no datasets/<set>/ directory; only committed files count",
        ));
    }

    for set_name in set_names {
        let pin = Pin {
            registry: registration.id.clone(),
            set: set_name,
            commit: commit.to_string(),
        };
        check_set(runner, &registration, &pin, &request.items, stop, sink)?;
    }
    Ok(())
}

fn check_set(
    runner: &Runner,
    registration: &Registration,
    pin: &Pin,
    requested_tasks: &[String],
    stop: &CancellationToken,
    sink: ResultSink,
) -> Result<()> {
    let set = runner.planner.catalog.load_set(registration, pin)?;
    let repository = runner.planner.catalog.open_repository(registration)?;
    let mut tasks: Vec<&String> = if requested_tasks.is_empty() {
        set.items.keys().collect()
    } else {
        requested_tasks.iter().collect()
    };

    let lint_findings = lint_set(&set, &tasks);
    if !lint_findings.errors.is_empty() {
        tasks.clear();
    }

    let send_result = |task: Option<&String>, scores: CheckedTask, mut findings: Findings| {
        findings.errors.truncate(MAX_REPORTED_DIAGNOSTICS);
        findings.warnings.truncate(MAX_REPORTED_DIAGNOSTICS);
        sink(CheckResult {
            set: pin.set.clone(),
            commit: pin.commit.clone(),
            task: task.cloned(),
            tasks: tasks.len() as u32,
            reference: scores.reference,
            idle: scores.idle,
            errors: findings.errors,
            warnings: findings.warnings,
        })
    };
    send_result(None, CheckedTask::default(), lint_findings)?;

    let checker = TaskChecker::new(runner, repository, pin, &set, stop)?;
    let next_index = AtomicUsize::new(0);
    run_workers(|| {
        while let Some(task) = tasks.get(next_index.fetch_add(1, Ordering::Relaxed)) {
            let mut findings = Findings::default();
            let scores = match checker.check_task(task, &mut findings) {
                Ok(scores) => scores,
                Err(error) => {
                    findings.add_error(error.reason().code(), error.to_string());
                    CheckedTask::default()
                }
            };
            send_result(Some(task), scores, findings)?;
        }
        Ok(())
    })
}

/// Runs `work` on each worker thread, joins them all, and returns the first error.
fn run_workers(work: impl Fn() -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let workers: Vec<_> = (0..WORKER_COUNT).map(|_| scope.spawn(&work)).collect();
        let results: Vec<_> = workers.into_iter().map(|worker| worker.join()).collect();
        for result in results {
            result.map_err(|_| anyhow!("the check panicked"))??;
        }
        Ok(())
    })
}

/// Returns the findings that a plan with `tasks` and all stages would get.
fn lint_set(set: &Set, tasks: &[&String]) -> Findings {
    let plan = PlanDocument(json!({"dataset": {"items": tasks}, "stages": set.stage_ids()}));
    let mut findings = check_against_set(&plan, set);

    // A warning that would block a start is an error here.
    let blockers = list_set_blockers(&plan, set, &findings);
    findings
        .warnings
        .retain(|warning| !blockers.contains(warning));
    findings.errors.extend(blockers);

    if set.items.is_empty() {
        findings.add_error("DATASET_EMPTY", format!("set {} has no items", set.name));
    }
    findings
}
