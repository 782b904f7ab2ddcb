//! A run in a real store in a temporary directory, for unit tests.

use std::io;

use dsh_eval_core::{
    contract::{diagnostic::Findings, plan::PlanDocument},
    dataset::{
        manifest::{Output, Stage},
        pin::Pin,
    },
    error::Result,
    model::{
        attempt::Attempt,
        cell::{Cell, CellSummary},
        cell_state::CellState,
        experiment::ExperimentRecord,
        job::JobState,
        machine::{Edge, Guard, StateMachine},
        run::{Run, RunMeta},
        snapshot::{RunSpec, SetCommands, TaskSnapshot},
    },
};
use serde_json::json;
use tempfile::TempDir;

use super::{
    operations::{self, CellRef},
    transaction::{CellTransaction, change_cell},
};
use crate::store::{Store, blobs::BlobBatch, home::Home};

/// The id of the fixture's run.
pub const RUN_ID: &str = "run-1";
const TASK_ID: &str = "task";

/// A run of one task under one condition. It has one free-form stage, one infrastructure retry
/// and no job. Its release guard requires a verdict.
pub struct TestRun {
    pub store: Store,
    _home: Home,
    _directory: TempDir,
}

impl TestRun {
    pub fn new(cell_count: u32) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let home = Home::open(directory.path()).unwrap();
        let store = Store::open(&home).unwrap();

        let mut blob_batch = BlobBatch::new(&store);
        let snapshot = TaskSnapshot {
            materialization: blob_batch.add_content(io::empty()).unwrap(),
            ..TaskSnapshot::default()
        };
        blob_batch.flush().unwrap();

        let inserted = store.write(move |db| {
            let experiment_id = db.create_experiment(&create_experiment_record(), b"{}", None)?;
            let experiment = db.require_experiment(&experiment_id)?.key;
            let run = db.begin_run(RUN_ID, experiment, &create_meta(), &create_spec())?;
            db.insert_task_snapshot(run, TASK_ID, &snapshot)?;
            for index in 0..cell_count {
                let cell = Cell {
                    run,
                    index,
                    id: format!("cell-{index}"),
                    task: TASK_ID.into(),
                    condition: "a".into(),
                    rep: index + 1,
                    position: index,
                    attempt: 1,
                    state: CellState::Pending,
                    entered_at: 0,
                    outcome: None,
                    score: None,
                    summary: CellSummary::default(),
                };
                db.insert_cell(&cell)?;
                db.count_new_cell(&cell)?;
            }
            db.publish_run(run, experiment, None)
        });
        inserted.unwrap();

        Self {
            store,
            _home: home,
            _directory: directory,
        }
    }

    pub fn get_run(&self) -> Run {
        self.store.read(|db| db.require_run(RUN_ID)).unwrap()
    }

    pub fn get_cell(&self, index: u32) -> Cell {
        let run = self.get_run().key;
        self.store.read(|db| db.get_cell(run, index)).unwrap()
    }

    pub fn list_attempts(&self, index: u32) -> Vec<Attempt> {
        let cell = self.get_cell(index);
        self.store.read(|db| db.list_attempts(&cell)).unwrap()
    }

    pub fn set_job_state(&self, state: JobState) {
        let run = self.get_run().key;
        let written = self.store.write(move |db| db.set_job(run, &state.into()));
        written.unwrap();
    }

    /// Applies a change to the cell at `index`, in a transaction of its own.
    pub fn change_cell<T: Send + 'static>(
        &self,
        index: u32,
        apply: impl FnOnce(&mut CellTransaction, &RunSpec, &TaskSnapshot) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let run = self.get_run().key;
        self.store.write(move |db| {
            let spec = db.get_run_spec(run)?;
            let snapshot = db.get_task_snapshot(run, TASK_ID)?;
            change_cell(db, run, index, "test", |transaction| {
                apply(transaction, &spec, &snapshot)
            })
        })
    }

    /// Moves a pending cell forward until it is in `target`.
    pub fn advance_cell(&self, index: u32, target: CellState) {
        let advanced = self.change_cell(index, move |transaction, spec, _| {
            for state in &spec.machine.states {
                transaction.transition_to(spec, state, None)?;
                if *state == target {
                    break;
                }
            }
            Ok(())
        });
        advanced.unwrap();
    }

    /// Annotates a cell with a verdict on the criterion `C`.
    pub fn add_verdict(&self, index: u32, namespace: &str, pass: bool) -> Result<bool> {
        let verdict = json!({
            "schema": "dataseek.verdict/1",
            "criterion": "C",
            "pass": pass,
            "evidence": "observed",
        });
        let cell_ref = create_cell_ref(index);
        operations::annotate_cell(
            &self.store,
            cell_ref,
            namespace.into(),
            &verdict.to_string(),
        )
    }

    /// Takes a pending cell to `released`, with a script verdict that scores 1.
    pub fn complete_cell(&self, index: u32) {
        self.advance_cell(index, CellState::Archived);
        self.add_verdict(index, "script", true).unwrap();
        let completed = self.change_cell(index, |transaction, spec, snapshot| {
            transaction.attempt.evidence.is_probed = true;
            transaction.try_release(spec)?;
            transaction.end_with_score(spec, snapshot);
            Ok(())
        });
        completed.unwrap();
    }
}

/// Names the fixture's cell at `index`.
pub fn create_cell_ref(index: u32) -> CellRef {
    CellRef {
        run: RUN_ID.into(),
        cell: format!("cell-{index}"),
    }
}

fn create_experiment_record() -> ExperimentRecord {
    let pin = Pin {
        registry: "d".into(),
        set: "s".into(),
        commit: "0".repeat(40),
    };
    let plan = PlanDocument(json!({}));
    ExperimentRecord::new("test", &plan, pin, Findings::default(), Vec::new(), None)
}

fn create_meta() -> RunMeta {
    RunMeta {
        eval_version: String::new(),
        plan_sha: String::new(),
        template_name: None,
        started_at: 0,
        conditions: Vec::new(),
        factors: Vec::new(),
        task_count: 1,
        reps: 1,
        seed: 0,
        first_cell_ids: Vec::new(),
        active_minutes: 1.0,
        turns: 1,
        expected_sources: Vec::new(),
        warnings: Vec::new(),
        warnings_total: 0,
        confinement: None,
        planned_cells: 1,
        self_judges: Vec::new(),
        lacks_rubrics: false,
        imported: None,
    }
}

fn create_spec() -> RunSpec {
    let stage = Stage {
        id: "solve".into(),
        position: 1,
        exclusive: false,
        time_limit_min: None,
        halt_on: None,
        output: Output::FreeForm,
    };
    RunSpec {
        machine: create_machine(),
        run_meta: json!({}),
        stages: vec![stage],
        prompts: Default::default(),
        shared_verify: Vec::new(),
        commands: SetCommands::default(),
        subjects: Vec::new(),
        judges: Vec::new(),
        judge_samples: 0,
        turns: 1,
        active_minutes: 1.0,
        retries: 1,
        concurrency: 1,
        unconfined: true,
        unit: None,
    }
}

fn create_machine() -> StateMachine {
    let states = vec![
        CellState::Pending,
        CellState::WorkspaceReady,
        CellState::Stage(1),
        CellState::Answered,
        CellState::Archived,
        CellState::Releasable,
        CellState::Released,
    ];
    let release_guard = Guard::FileCheck {
        dir: "archive".into(),
        expected_files: vec!["verdicts/".into()],
    };
    let transitions = states
        .array_windows()
        .map(|[from, to]| Edge {
            from: from.clone(),
            to: to.clone(),
            guard: (*to == CellState::Releasable).then(|| release_guard.clone()),
        })
        .collect();
    StateMachine {
        states,
        transitions,
        ..StateMachine::default()
    }
}
