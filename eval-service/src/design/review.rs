//! Collects everything that is known about a plan before it runs.

use std::sync::Arc;

use dsh_eval_core::{
    contract::{
        diagnostic::{Diagnostic, Findings},
        plan::{PlanDocument, parse_plan},
        valid_plan::ValidPlan,
    },
    dataset::{pin::Pin, set::Set},
    error::{Error, Result},
    model::{experiment::Experiment, registration::Registration},
    reason::Reason,
    report::forecast::{self, Forecast, ForecastInput},
    validation::{
        blockers::list_set_blockers,
        plan::{Validation, check_against_set, check_plan_file, filter_usable_ids},
    },
};

use super::{
    blockers::find_service_blockers, library::Library, plan_file::resolve_dataset, planner::Planner,
};
use crate::store::Db;

/// An experiment with its plan, its set and the results of validating them.
pub struct Review {
    pub experiment: Experiment,
    pub plan: Arc<PlanDocument>,
    /// `None` if the validation has errors.
    pub valid_plan: Option<Arc<ValidPlan>>,
    /// The hash of the plan file's bytes.
    pub file_sha: String,
    pub registration: Registration,
    pub set: Arc<Set>,
    pub validation: Validation,
    /// Why approval would be refused even if the plan has no errors.
    pub blockers: Vec<Diagnostic>,
    cluster_count: usize,
}

impl Review {
    /// Loads and validates the experiment `id`.
    pub fn load(planner: &Planner, db: &Db, id: &str) -> Result<Self> {
        let experiment = db.require_experiment(id)?;
        let pin = &experiment.record.pin;
        let registration = db.require_registration(&pin.registry)?;
        let set = planner
            .catalog
            .load_set(&registration, pin)
            .map_err(|cause| create_unreadable_error(id, pin, &cause))?;
        let checked = planner
            .plans
            .check_file(db.get_plan_file(experiment.key)?, &set)?;
        let plan = checked.plan.clone();

        let mut findings = checked.plan_findings.clone();
        findings
            .warnings
            .extend_from_slice(&experiment.record.pin_warnings);
        findings.add_all(checked.set_findings.clone());
        let validation = validate_conditions(db, &plan, findings)?;
        let mut blockers = checked.blockers.clone();
        blockers.extend(find_service_blockers(
            db,
            &planner.sandboxes,
            &plan,
            &validation,
        )?);

        Ok(Self {
            experiment,
            plan,
            valid_plan: checked.valid_plan.clone().filter(|_| validation.is_valid()),
            file_sha: checked.file_sha.clone(),
            registration,
            set,
            validation,
            blockers,
            cluster_count: checked.cluster_count,
        })
    }

    /// Estimates the spend and the precision of running `cell_count` cells, which may be fewer than
    /// the plan has. Returns `None` if the plan has errors.
    pub fn compute_forecast(&self, db: &Db, cell_count: u64) -> Result<Option<Forecast>> {
        if !self.validation.is_valid() {
            return Ok(None);
        }
        let pin = &self.experiment.record.pin;
        let mut earlier_spend_per_cell = Vec::new();
        for subject in &self.validation.subjects {
            let counts = db.find_latest_scored_counts(&pin.registry, &pin.set, &subject.id)?;
            earlier_spend_per_cell.push(counts.map(|counts| counts.spent.to_mean(counts.scored)));
        }
        let cells_per_subject = cell_count as usize / self.validation.subjects.len().max(1);
        Ok(Some(forecast::compute_forecast(&ForecastInput {
            cells: cell_count,
            clusters: self.cluster_count.min(cells_per_subject),
            earlier_spend_per_cell,
        })))
    }

    /// Whether the plan has neither errors nor blockers.
    pub fn can_start(&self) -> bool {
        self.validation.is_valid() && self.blockers.is_empty()
    }
}

/// The error for an experiment whose pinned set cannot be read because of `cause`.
pub fn create_unreadable_error(experiment_id: &str, pin: &Pin, cause: &Error) -> Error {
    let message =
        format!("experiment {experiment_id} is pinned to {pin}, which cannot be read: {cause}");
    Error::failed_precondition(Reason::DatasetUnreadable, message)
}

/// Validates a plan file against the registrations and the library, and also returns its blockers.
pub fn validate_file(
    planner: &Planner,
    db: &Db,
    file_name: &str,
    bytes: &[u8],
) -> Result<(Validation, Vec<Diagnostic>)> {
    let plan = match parse_plan(file_name, bytes) {
        Ok(plan) => plan,
        Err(error) if error.reason() == Reason::PlanMalformed => {
            let mut validation = Validation::default();
            let diagnostic = Diagnostic::new(error.reason().code(), error.to_string());
            validation.findings.errors.push(diagnostic);
            return Ok((validation, Vec::new()));
        }
        Err(error) => return Err(error),
    };
    let mut findings = check_plan_file(&plan);

    let loaded_set = resolve_dataset(&planner.catalog, db, &plan).and_then(|dataset| {
        planner
            .catalog
            .load_set(&dataset.registration, &dataset.pin)
    });
    let set = match loaded_set {
        Ok(set) => set,
        Err(refusal @ Error::Refused { reason, .. }) => {
            // With these reasons the repository is registered, so the plan itself is wrong. With
            // any other, the plan may be meant for another home.
            if matches!(reason, Reason::RefNotFound | Reason::DatasetNotFound) {
                findings.add_error(reason.code(), refusal.to_string());
            }
            let validation = Validation::without_dataset(&plan, findings, &refusal.to_string());
            return Ok((validation, Vec::new()));
        }
        Err(fault) => return Err(fault),
    };

    findings.add_all(check_against_set(&plan, &set));
    let mut blockers = list_set_blockers(&plan, &set, &findings);
    let validation = validate_conditions(db, &plan, findings)?;
    blockers.extend(find_service_blockers(
        db,
        &planner.sandboxes,
        &plan,
        &validation,
    )?);
    Ok((validation, blockers))
}

/// Resolves the subjects and judges of `plan`, and adds their findings to `findings`.
fn validate_conditions(db: &Db, plan: &PlanDocument, findings: Findings) -> Result<Validation> {
    let library = Library::new(db);
    let subjects = library.resolve_all(&filter_usable_ids(plan.subjects()))?;
    let judges = library.resolve_all(&filter_usable_ids(plan.judges()))?;
    Ok(Validation::new(
        findings,
        plan.unit().is_some(),
        subjects,
        judges,
    ))
}
