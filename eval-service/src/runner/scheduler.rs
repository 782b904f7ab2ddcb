//! A job: worker threads take a run's open cells in order, until none is left or it is halted.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use dsh_eval_core::{
    error::{Error, Result},
    model::{confinement::Confinement, run::Run, snapshot::RunSpec},
    reason::Reason,
};

use super::{
    cell_context::PendingChange,
    claim::Claim,
    faults::catch_panic,
    job_context::JobContext,
    job_control::{Halt, JobControl},
    resources::{RunPrograms, RunResources},
    settlement,
    slots::CellSlots,
    state::Runner,
    worker,
};

/// Starts a job for `run` on a thread that holds `claim` until the job ends. The job creates the
/// `resources` itself if they are `None`.
pub fn spawn_job(claim: Claim, run: Run, mut resources: Option<RunResources>) -> Result<()> {
    let runner = claim.runner.clone();
    let run_key = run.key;

    let spawned = runner.jobs.spawn_thread(move || {
        let _span = tracing::info_span!("run", id = run.id).entered();
        tracing::info!("running");

        let runner = &claim.runner;
        let control = &claim.control;
        settlement::run_until_settled(&runner.host.store, &runner.jobs, control, run.key, || {
            process_open_cells(runner, control, &run, resources.take())
        });
    });

    if let Err(error) = &spawned {
        let cause = format!("the job's thread could not be started: {error}");
        settlement::store_pause(&runner.host.store, run_key, &cause);
    }
    spawned
}

/// The indexes of a run's open cells, in running order. Each is handed to one worker.
struct CellQueue {
    indexes: Vec<u32>,
    next_position: AtomicUsize,
}

impl CellQueue {
    fn take_next(&self) -> Option<u32> {
        let position = self.next_position.fetch_add(1, Ordering::Relaxed);
        self.indexes.get(position).copied()
    }
}

/// Processes the cells that are open now, and returns when all workers have finished.
fn process_open_cells(
    runner: &Runner,
    control: &JobControl,
    run: &Run,
    resources: Option<RunResources>,
) -> Result<()> {
    let host = &runner.host;
    let spec = host.store.read(|db| db.get_run_spec(run.key))?;
    let indexes = host.store.read(|db| db.list_open_cell_indexes(run.key))?;
    if control.is_halted() || indexes.is_empty() {
        return Ok(());
    }

    if needs_local_confinement(&spec) && host.sandboxes.local().confinement() == Confinement::None {
        return Err(Error::failed_precondition(
            Reason::Unconfined,
            "this machine can no longer confine subjects, \
             and the run was not approved with --unconfined",
        ));
    }

    let run_programs = RunPrograms {
        subjects: &spec.subjects,
        judges: &spec.judges,
        commands: &spec.commands,
        unit: spec.unit.as_ref(),
    };
    let resources = match resources {
        Some(resources) => resources,
        None => RunResources::new(host, &runner.visibility, &run_programs, &control.stop)?,
    };

    let worker_count = indexes.len().min(spec.concurrency as usize);
    let queue = CellQueue {
        indexes,
        next_position: AtomicUsize::new(0),
    };
    let job = JobContext {
        host,
        setup_locks: &runner.setup_locks,
        control,
        run,
        spec: Arc::new(spec),
        resources,
        stage_lock: Default::default(),
        fault_counter: Default::default(),
    };
    thread::scope(|scope| {
        for _ in 0..worker_count {
            thread::Builder::new()
                .name("cell".into())
                .spawn_scoped(scope, || run_worker(&job, &queue, &runner.jobs.slots))?;
        }
        Ok(())
    })
}

/// Whether the run starts programs outside a container and was not approved with `--unconfined`.
fn needs_local_confinement(spec: &RunSpec) -> bool {
    let has_program_judge = spec
        .judges
        .iter()
        .any(|judge| !judge.harness.command.is_empty());
    !spec.unconfined && (spec.unit.is_none() || has_program_judge)
}

/// Processes cells from `queue`, each in one of the service's `slots`. An error pauses the run.
fn run_worker(job: &JobContext, queue: &CellQueue, slots: &CellSlots) {
    let mut pending_score = None;
    while let Some(index) = queue.take_next() {
        let Some(_slot) = slots.acquire_slot(job.control) else {
            break;
        };
        let result = catch_panic("a worker", || admit_cell(job, index, &mut pending_score));
        if let Err(error) = result {
            job.control.pause_for_fault(error.to_string());
        }
    }

    if let Some(pending_score) = pending_score
        && let Err(error) = pending_score.wait()
    {
        job.control.pause_for_fault(error.to_string());
    }
}

/// Processes a cell, unless the token cap, the free disk space or a halt forbids starting it.
fn admit_cell(
    job: &JobContext,
    index: u32,
    pending_score: &mut Option<PendingChange>,
) -> Result<()> {
    if job.run.max_tokens.is_some() {
        let current_run = job.host.store.read(|db| db.require_run(&job.run.id))?;
        if let Some(cause) = current_run.describe_token_cap_breach() {
            job.control.request_halt(Halt::Pause(cause));
        }
    }
    job.host.home.require_space()?;

    if job.control.is_halted() {
        return Ok(());
    }
    worker::process_cell(job, index, pending_score)
}
