//! The row that represents a run, or a draft that has no run, in a list.

use std::collections::HashMap;

use dsh_eval_core::{
    contract::diagnostic::Findings,
    error::Result,
    model::{experiment::Experiment, run::Run, status},
    validation::plan::Validation,
};
use dsh_eval_proto::v1 as proto;

use super::{
    plan_messages::{list_factors, to_unit_message},
    progress::RunProgress,
    report_messages::to_status_message,
    run_messages::to_closure_message,
};
use crate::{
    dataset::catalog::Catalog,
    design::{library::Library, review::create_unreadable_error},
    store::Db,
};

/// The prefix of a draft's row id. A run's row id is the run id.
pub const DRAFT_ID_PREFIX: &str = "experiment:";
const MAX_NOTES: usize = 5;

/// Builds the rows of drafts within one read transaction. It validates each set of conditions,
/// and opens each pinned commit, only once.
pub struct RowBuilder<'a> {
    /// Why rows are incomplete or omitted.
    pub notes: Vec<String>,
    catalog: &'a Catalog,
    db: &'a Db,
    library: Library<'a>,
    readable_commits: HashMap<PinnedCommit, bool>,
    validated_conditions: HashMap<ConditionSet, ConditionFindings>,
}

#[derive(PartialEq, Eq, Hash)]
struct PinnedCommit {
    registry: String,
    commit: String,
}

/// The parts of a draft that the validation of its conditions depends on.
#[derive(PartialEq, Eq, Hash)]
struct ConditionSet {
    subjects: Vec<String>,
    judges: Vec<String>,
    has_unit: bool,
}

#[derive(Clone)]
struct ConditionFindings {
    error_count: u32,
    warning_count: u32,
    factors: Vec<String>,
}

impl<'a> RowBuilder<'a> {
    pub fn new(catalog: &'a Catalog, db: &'a Db) -> Self {
        Self {
            notes: Vec::new(),
            catalog,
            db,
            library: Library::new(db),
            readable_commits: HashMap::new(),
            validated_conditions: HashMap::new(),
        }
    }

    /// Returns the row of an experiment that has no run.
    pub fn build_draft_row(&mut self, experiment: &Experiment) -> Result<proto::ExperimentRow> {
        let findings = self.validate_conditions(experiment)?;
        let error_count = findings.error_count + experiment.record.fixed_error_count;
        let validation = proto::experiment_row::Validation {
            ok: error_count == 0,
            errors: error_count,
            warnings: findings.warning_count + experiment.record.fixed_warning_count,
        };

        let is_readable = self.check_dataset(experiment);
        let start_job = experiment.start.as_ref();
        let status = status::compute_draft_status(start_job, is_readable && validation.ok);
        Ok(proto::ExperimentRow {
            id: format!("{DRAFT_ID_PREFIX}{}", experiment.id),
            status: to_status_message(status).into(),
            status_detail: start_job.and_then(|job| job.detail.clone()),
            factors: findings.factors,
            archived: experiment.archived,
            validation: is_readable.then_some(validation),
            ..to_base_row(experiment)
        })
    }

    /// Adds a note, unless there are [`MAX_NOTES`] already.
    pub fn add_note(&mut self, note: String) {
        if self.notes.len() < MAX_NOTES {
            self.notes.push(note);
        }
    }

    fn validate_conditions(&mut self, experiment: &Experiment) -> Result<ConditionFindings> {
        let conditions = ConditionSet {
            subjects: experiment.record.subjects.clone(),
            judges: experiment.record.judges.clone(),
            has_unit: experiment.record.unit.is_some(),
        };
        if let Some(findings) = self.validated_conditions.get(&conditions) {
            return Ok(findings.clone());
        }

        let validation = Validation::new(
            Findings::default(),
            conditions.has_unit,
            self.library.resolve_all(&conditions.subjects)?,
            self.library.resolve_all(&conditions.judges)?,
        );
        let findings = ConditionFindings {
            error_count: validation.findings.errors.len() as u32,
            warning_count: validation.findings.warnings.len() as u32,
            factors: list_factors(&validation.subjects),
        };
        self.validated_conditions
            .insert(conditions, findings.clone());
        Ok(findings)
    }

    /// Returns whether the experiment's pinned commit is readable, and adds a note if it is not.
    fn check_dataset(&mut self, experiment: &Experiment) -> bool {
        let pin = &experiment.record.pin;
        let commit = PinnedCommit {
            registry: pin.registry.clone(),
            commit: pin.commit.clone(),
        };
        if let Some(is_readable) = self.readable_commits.get(&commit) {
            return *is_readable;
        }

        let repository = self
            .db
            .require_registration(&pin.registry)
            .and_then(|registration| self.catalog.open_pinned_repository(&registration, pin));
        if let Err(error) = &repository {
            self.add_note(create_unreadable_error(&experiment.id, pin, error).to_string());
        }
        self.readable_commits.insert(commit, repository.is_ok());
        repository.is_ok()
    }
}

/// Returns the row of a run.
pub fn to_run_row(
    experiment: &Experiment,
    run: &Run,
    progress: &RunProgress,
) -> proto::ExperimentRow {
    proto::ExperimentRow {
        id: run.id.clone(),
        run_id: Some(run.id.clone()),
        status: progress.status.into(),
        status_detail: progress.detail.clone(),
        items: run.meta.task_count,
        reps: run.meta.reps,
        factors: run.meta.factors.clone(),
        progress: Some(progress.to_message()),
        archived: run.archived,
        started_at: Some(run.meta.started_at),
        closure: run.closure.as_ref().map(to_closure_message),
        last_progress_at: Some(progress.counts.changed_at),
        stalled_minutes: progress.stalled_minutes,
        ..to_base_row(experiment)
    }
}

/// The fields that all rows of an experiment share.
fn to_base_row(experiment: &Experiment) -> proto::ExperimentRow {
    let record = &experiment.record;
    let pin = record.pin.clone();
    proto::ExperimentRow {
        experiment_id: experiment.public_id().map(str::to_owned),
        legacy: experiment.public_id().is_none(),
        name: record.name.clone(),
        question: record.question.clone(),
        snapshot: Some(proto::Snapshot {
            registry: Some(pin.registry).filter(|id| !id.is_empty()),
            dataset_id: Some(pin.set),
            commit: Some(pin.commit),
        }),
        conditions: record.subjects.clone(),
        judges: record.judges.clone(),
        items: record.item_count,
        reps: record.reps,
        unit: record.unit.as_ref().map(to_unit_message),
        origin_session: record.origin_session.clone(),
        ..Default::default()
    }
}
