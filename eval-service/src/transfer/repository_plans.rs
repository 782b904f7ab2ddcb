//! Importing the plans under `datasets/<set>/plans/` of a dataset's repository, atomically.

use dsh_eval_core::{
    contract::{
        ids::require_condition_id,
        plan::{self, PlanDocument, parse_plan},
    },
    dataset::pin::Pin,
    error::{Error, Result},
    model::{
        experiment::{Experiment, ExperimentRecord, PlanOrigin, require_name},
        registration::Registration,
    },
    reason::Reason,
    text::{format_list, quote_text, trim_non_blank},
    validation::plan::check_against_set,
};
use dsh_eval_proto::v1::{
    ImportPlansRequest, Imported,
    imported::{Row, Skipped},
};
use gix::ObjectId;

use super::context::TransferContext;
use crate::{dataset::repository::Repository, design::library, store::Db};

/// The commit from which plans are read.
struct PlanSource<'a> {
    context: TransferContext<'a>,
    registration: &'a Registration,
    repository: &'a Repository,
    /// The requested revision, or the registered branch.
    revision: &'a str,
    commit: ObjectId,
}

struct PlanLocation {
    set: String,
    file_stem: String,
    path: String,
}

struct LoadedPlan {
    record: ExperimentRecord,
    file: Vec<u8>,
    conditions: Vec<ConditionFiles>,
}

struct ConditionFiles {
    id: String,
    declaration: Vec<u8>,
    lock: Option<Vec<u8>>,
}

/// Imports the plans of `request.source`, which is `<registration>[@<revision>]`.
pub fn import_plans(context: TransferContext, request: &ImportPlansRequest) -> Result<Imported> {
    let (registration_id, revision) = match request.source.split_once('@') {
        Some((id, revision)) => (id, Some(revision)),
        None => (request.source.as_str(), None),
    };
    let registration = context
        .store
        .read(|db| db.require_registration(registration_id))?;
    let repository = context.catalog.open_repository(&registration)?;
    let commit = match revision {
        Some(revision) => resolve_revision(&repository, &registration, revision)?,
        None => repository.require_tip(&registration)?,
    };
    let source = PlanSource {
        context,
        registration: &registration,
        repository: &repository,
        revision: revision.unwrap_or(&registration.branch),
        commit,
    };

    let mut summary = Imported::default();
    let mut plans = Vec::new();
    for location in source.select_plans(request)? {
        let file = source.read_file(&location.path)?.unwrap_or_default();
        let reason = match parse_plan("it", &file) {
            Ok(plan) if plan.0["schema"] == plan::SCHEMA_NAME => {
                plans.push(source.load_plan(location, &plan, file)?);
                continue;
            }
            Ok(_) => format!("it is no {}", plan::SCHEMA_NAME),
            Err(error) => error.to_string(),
        };
        summary.skipped.push(Skipped {
            path: location.path,
            reason,
        });
    }
    context
        .store
        .write(move |db| insert_plans(db, plans, summary))
}

impl PlanSource<'_> {
    /// Lists the plans that match `request.plan`, or all if it is blank.
    fn select_plans(&self, request: &ImportPlansRequest) -> Result<Vec<PlanLocation>> {
        let mut locations = self.list_plans()?;
        let available_paths = format_list(locations.iter().map(|location| &location.path));
        if let Some(name) = trim_non_blank(&request.plan) {
            locations.retain(|location| name == location.file_stem || name == location.path);
        }

        if locations.is_empty() {
            let message = format!(
                "{} has no such plan; its plans are: {available_paths}",
                request.source
            );
            return Err(Error::not_found(Reason::PlanNotFound, message));
        }
        Ok(locations)
    }

    fn list_plans(&self) -> Result<Vec<PlanLocation>> {
        let mut locations = Vec::new();
        for set in self.repository.list_directories(self.commit, "datasets")? {
            let directory = format!("datasets/{set}/plans");
            let Some(tree) = self.repository.find_entry(self.commit, &directory)? else {
                continue;
            };

            for file in self.repository.list_files(tree)? {
                if let Some(file_stem) = file.path.strip_suffix(".json")
                    && !file_stem.contains('/')
                    && !file_stem.ends_with(".template")
                {
                    locations.push(PlanLocation {
                        set: set.clone(),
                        file_stem: file_stem.into(),
                        path: format!("{directory}/{}", file.path),
                    });
                }
            }
        }
        Ok(locations)
    }

    fn load_plan(
        &self,
        location: PlanLocation,
        plan: &PlanDocument,
        file: Vec<u8>,
    ) -> Result<LoadedPlan> {
        let mut conditions = Vec::new();
        for id in plan.subjects().into_iter().chain(plan.judges()) {
            conditions.push(self.read_condition(&location, id)?);
        }

        let commit = match plan.get_text("/dataset/commit") {
            Some(revision) => resolve_revision(self.repository, self.registration, revision)?,
            None => self.commit,
        };
        let pin = Pin {
            registry: self.registration.id.clone(),
            set: location.set,
            commit: commit.to_string(),
        };
        let name = require_name(plan.get_text("/name").unwrap_or(&location.file_stem))?;
        let set = self.context.catalog.load_set(self.registration, &pin)?;
        let mut findings = plan.check_fields();
        findings.add_all(check_against_set(plan, &set));

        let mut record = ExperimentRecord::new(name, plan, pin, findings, Vec::new(), None);
        record.source = Some(PlanOrigin {
            from: format!("{}@{}", self.registration.id, self.revision),
            path: location.path,
        });
        Ok(LoadedPlan {
            record,
            file,
            conditions,
        })
    }

    fn read_condition(&self, location: &PlanLocation, id: &str) -> Result<ConditionFiles> {
        require_condition_id(&format!("in {}, the condition", location.path), id)?;
        let stem = format!("datasets/{}/conditions/{id}", location.set);
        let Some(declaration) = self.read_file(&format!("{stem}.json"))? else {
            let message = format!("{} needs {stem}.json, which is missing", location.path);
            return Err(Error::not_found(Reason::ConditionFileMissing, message));
        };

        Ok(ConditionFiles {
            id: id.into(),
            declaration,
            lock: self.read_file(&format!("{stem}.lock.json"))?,
        })
    }

    fn read_file(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let Some(blob_id) = self.repository.find_entry(self.commit, path)? else {
            return Ok(None);
        };
        self.repository.read_blob(&blob_id.to_string()).map(Some)
    }
}

fn resolve_revision(
    repository: &Repository,
    registration: &Registration,
    revision: &str,
) -> Result<ObjectId> {
    repository.resolve_commit(revision).ok_or_else(|| {
        let message = format!(
            "registration {} has no commit {}",
            registration.id,
            quote_text(revision)
        );
        Error::not_found(Reason::RefNotFound, message)
    })
}

fn insert_plans(db: &Db, plans: Vec<LoadedPlan>, mut summary: Imported) -> Result<Imported> {
    let existing_experiments = db.list_all_experiments()?;
    for plan in plans {
        for condition in &plan.conditions {
            insert_condition(db, condition, &mut summary)?;
        }

        let duplicate = existing_experiments
            .iter()
            .find(|experiment| is_duplicate(db, experiment, &plan));
        let id = match duplicate {
            Some(experiment) => experiment.id.clone(),
            None => db.create_experiment(&plan.record, &plan.file, None)?,
        };
        summary.experiments.push(Row {
            id,
            name: Some(plan.record.name),
            created: duplicate.is_none(),
        });
    }
    Ok(summary)
}

fn insert_condition(db: &Db, condition: &ConditionFiles, summary: &mut Imported) -> Result<()> {
    let id = &condition.id;
    let is_new =
        library::import_condition(db, id, &condition.declaration, condition.lock.as_deref())?;
    if summary.conditions_added.contains(id) || summary.conditions_same.contains(id) {
        return Ok(());
    }

    if is_new {
        summary.conditions_added.push(id.clone());
    } else {
        summary.conditions_same.push(id.clone());
    }
    Ok(())
}

/// Whether `experiment` was imported from the same path, with the same pin and content.
fn is_duplicate(db: &Db, experiment: &Experiment, plan: &LoadedPlan) -> bool {
    experiment.record.pin == plan.record.pin
        && get_source_path(&experiment.record) == get_source_path(&plan.record)
        && db
            .get_plan_file(experiment.key)
            .is_ok_and(|file| file == plan.file)
}

fn get_source_path(record: &ExperimentRecord) -> Option<&str> {
    record.source.as_ref().map(|source| source.path.as_str())
}
