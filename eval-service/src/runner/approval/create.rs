//! Writing a new run into the store, in batches that one last commit publishes.

use std::{collections::HashSet, mem};

use dsh_eval_core::{
    clock::{self, Millis},
    contract::{
        diagnostic::Diagnostic, diff, ids::generate_run_id, schema::list_violations,
        valid_plan::ValidPlan,
    },
    dataset::set::RUN_META_SCHEMA,
    error::{Error, Result},
    model::{
        cell::{Cell, CellSummary},
        cell_state::CellState,
        job::{Job, JobState},
        key::RunKey,
        machine::StateMachine,
        matrix::{self, PlannedCell},
        run::{ConditionSummary, Run, RunMeta},
        snapshot::{RunSpec, SetCommands, TaskSnapshot},
        subject::Subject,
        unit::Unit,
    },
    reason::Reason,
    text::{format_list, truncate_text},
};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::proposal::Proposal;
use crate::{
    dataset::{catalog::Catalog, snapshot_builder::SnapshotBuilder},
    store::Store,
};

// A batch is written when it reaches either limit, so that other writers never wait long.
const MAX_BATCH_CELLS: usize = 2000;
const MAX_BATCH_FILES: usize = 50_000;
const MAX_LISTED_CELL_IDS: u32 = 10;
const MAX_LISTED_WARNINGS: usize = 5;
const MAX_TEMPLATE_NAME_BYTES: usize = 100;
/// The codes of the warnings that provisioning resolves.
const PROVISIONING_WARNINGS: [&str; 2] = ["LOCK_MISSING", "UNRESOLVED_FIELD"];

/// Writes the run of one approved proposal.
pub struct RunCreator<'a> {
    pub store: &'a Store,
    pub catalog: &'a Catalog,
    pub proposal: &'a Proposal,
    pub plan: &'a ValidPlan,
    pub stop: &'a CancellationToken,
}

/// The provisioned conditions and the pinned unit of a new run.
pub struct RunParticipants {
    pub subjects: Vec<Subject>,
    pub judges: Vec<Subject>,
    pub unit: Option<Unit>,
}

/// The error of a start that a cancel or a shutdown interrupted.
pub fn create_interrupted_error() -> Error {
    Error::aborted(
        Reason::StartInterrupted,
        "the start was cancelled, or the service is shutting down; no cell was run",
    )
}

#[derive(Default)]
struct CellBatch {
    /// By task id.
    snapshots: Vec<(String, TaskSnapshot)>,
    cells: Vec<Cell>,
    /// The number of visible files in `snapshots`.
    file_count: usize,
}

impl RunCreator<'_> {
    /// Stores the run with its task snapshots and cells, and publishes it.
    pub fn create_run(&self, participants: RunParticipants) -> Result<Run> {
        let review = &self.proposal.review;
        let options = self.proposal.options;
        let (repository, _) = self
            .catalog
            .open_pinned_repository(&review.registration, &review.experiment.record.pin)?;
        let mut builder = SnapshotBuilder::new(self.store, repository);

        let planned_cells = matrix::expand_plan(self.plan, options.max_cells);
        let spec = self.build_spec(participants, &mut builder)?;
        let meta = self.build_meta(&spec, &planned_cells);
        let experiment = review.experiment.key;
        let started_at = meta.started_at;
        let run_id = generate_run_id(started_at);

        let unpublished_id = run_id.clone();
        let run_key = self.store.write(move |db| {
            let run_key = db.begin_run(&unpublished_id, experiment, &meta, &spec)?;
            if let Some(max_tokens) = options.max_tokens {
                db.set_max_tokens(run_key, max_tokens)?;
            }
            Ok(run_key)
        })?;

        let result = self
            .write_cells(run_key, started_at, &planned_cells, builder)
            .and_then(|()| self.publish_run(run_key, run_id));
        if result.is_err() {
            // If this fails too, the next start of the service discards the run.
            let _ = self
                .store
                .write(move |db| db.discard_unpublished_run(run_key));
        }
        result
    }

    fn publish_run(&self, run_key: RunKey, run_id: String) -> Result<Run> {
        let experiment = self.proposal.review.experiment.key;
        let job = if self.proposal.options.external {
            None
        } else {
            Some(Job::from(JobState::Running))
        };
        self.store.write(move |db| {
            db.publish_run(run_key, experiment, job.as_ref())?;
            db.require_run(&run_id)
        })
    }

    fn build_spec(
        &self,
        participants: RunParticipants,
        builder: &mut SnapshotBuilder,
    ) -> Result<RunSpec> {
        let plan = self.plan;
        let review = &self.proposal.review;
        let pin = &review.experiment.record.pin;
        let stages = self.proposal.list_stages();
        let machine = StateMachine::from_stages(&review.set, &stages);
        let run_meta = json!({
            "evalVersion": env!("CARGO_PKG_VERSION"),
            "experimentId": review.experiment.id,
            "planSha": plan.hash,
            "registry": pin.registry,
            "datasetId": pin.set,
            "commit": pin.commit,
            "stages": plan.stages,
            "budget": review.plan.0["budget"],
            "expectedNs": plan.expected_sources,
        });
        require_valid_run_meta(&machine, &run_meta)?;

        Ok(RunSpec {
            machine,
            run_meta,
            stages,
            prompts: builder.copy_prompts(&review.set, &self.list_stage_ids())?,
            commands: SetCommands::from_set(&review.set),
            shared_verify: builder.copy_verify_files(&review.set.shared)?,
            subjects: participants.subjects,
            judges: participants.judges,
            judge_samples: plan.judge_samples,
            turns: plan.turns.try_into().unwrap_or(u32::MAX),
            active_minutes: plan.active_minutes,
            retries: plan.retry_count,
            concurrency: self.proposal.concurrency(),
            unconfined: self.proposal.options.unconfined,
            unit: participants.unit,
        })
    }

    fn build_meta(&self, spec: &RunSpec, planned_cells: &[PlannedCell]) -> RunMeta {
        let plan = self.plan;
        let proposal = self.proposal;
        let findings = &proposal.review.validation.findings;
        let warnings: Vec<&Diagnostic> = findings
            .warnings
            .iter()
            .filter(|warning| !PROVISIONING_WARNINGS.contains(&warning.code.as_str()))
            .collect();
        let listed_warnings = warnings.iter().copied().take(MAX_LISTED_WARNINGS);

        let documents: Vec<_> = spec
            .subjects
            .iter()
            .map(|subject| &subject.document)
            .collect();
        let tasks: HashSet<_> = planned_cells.iter().map(|cell| cell.task).collect();
        let reps: HashSet<_> = planned_cells.iter().map(|cell| cell.rep).collect();
        let machine_name = spec.machine.name.as_deref();

        RunMeta {
            eval_version: env!("CARGO_PKG_VERSION").into(),
            plan_sha: plan.hash.clone(),
            template_name: machine_name.map(|name| truncate_text(name, MAX_TEMPLATE_NAME_BYTES)),
            started_at: clock::get_current_time(),
            conditions: spec.subjects.iter().map(ConditionSummary::from).collect(),
            factors: diff::list_factors(&documents),
            task_count: tasks.len() as u32,
            reps: reps.len() as u32,
            seed: plan.seed,
            first_cell_ids: matrix::list_first_ids(planned_cells, MAX_LISTED_CELL_IDS),
            active_minutes: spec.active_minutes,
            turns: plan.turns,
            expected_sources: plan.expected_sources.clone(),
            warnings: listed_warnings.cloned().collect(),
            warnings_total: warnings.len() as u32,
            confinement: (!proposal.options.external).then_some(proposal.confinement),
            planned_cells: plan.count_cells() as u32,
            self_judges: spec.list_self_judges(),
            lacks_rubrics: false,
            imported: None,
        }
    }

    /// `planned_cells` are grouped by task. A task's snapshot is written with its first cell.
    fn write_cells(
        &self,
        run: RunKey,
        started_at: Millis,
        planned_cells: &[PlannedCell],
        mut builder: SnapshotBuilder,
    ) -> Result<()> {
        let review = &self.proposal.review;
        let pin = &review.experiment.record.pin;
        let stage_ids = self.list_stage_ids();

        let mut batch = CellBatch::default();
        for (index, planned) in planned_cells.iter().enumerate() {
            let is_first_of_task = index == 0 || planned_cells[index - 1].task != planned.task;
            if is_first_of_task {
                let snapshot =
                    builder.build_snapshot(&review.set, pin, planned.task, &stage_ids)?;
                batch.file_count += snapshot.visible.len();
                batch.snapshots.push((planned.task.into(), snapshot));
            }
            batch.cells.push(Cell {
                run,
                index: index as u32,
                id: planned.id.clone(),
                task: planned.task.into(),
                condition: planned.condition.into(),
                rep: planned.rep,
                position: planned.position,
                attempt: 1,
                state: CellState::Pending,
                entered_at: started_at,
                outcome: None,
                score: None,
                summary: CellSummary::default(),
            });

            let is_full =
                batch.cells.len() >= MAX_BATCH_CELLS || batch.file_count >= MAX_BATCH_FILES;
            if is_full || index + 1 == planned_cells.len() {
                if self.stop.is_cancelled() {
                    return Err(create_interrupted_error());
                }
                builder.blob_batch.flush()?;
                self.write_batch(run, mem::take(&mut batch))?;
            }
        }
        Ok(())
    }

    fn write_batch(&self, run: RunKey, batch: CellBatch) -> Result<()> {
        self.store.write(move |db| {
            for (task, snapshot) in &batch.snapshots {
                db.insert_task_snapshot(run, task, snapshot)?;
            }
            for cell in &batch.cells {
                db.insert_cell(cell)?;
                db.count_new_cell(cell)?;
            }
            Ok(())
        })
    }

    fn list_stage_ids(&self) -> Vec<&str> {
        self.plan.stages.iter().map(String::as_str).collect()
    }
}

/// The first guard of every cell checks `run_meta`, so a violation is refused at the start.
fn require_valid_run_meta(machine: &StateMachine, run_meta: &Value) -> Result<()> {
    let Some(schema) = machine.schemas.get(RUN_META_SCHEMA) else {
        return Ok(());
    };
    let errors = list_violations(schema, run_meta);
    if errors.is_empty() {
        return Ok(());
    }
    Err(Error::failed_precondition(
        Reason::GuardFailed,
        format!(
            "no cell could start, because the run does not fit {RUN_META_SCHEMA}: {}",
            format_list(errors)
        ),
    ))
}
