//! Look-ups by the names that callers supply. Each returns a refusal if there is no such record.

use dsh_eval_core::{
    contract::ids::is_experiment_id,
    error::{Error, Result},
    model::{
        cell::Cell,
        experiment::{self, Experiment},
        registration::Registration,
        run::{Run, create_not_started_error},
    },
    reason::Reason,
    text::quote_text,
};

use super::db::Db;

impl Db {
    pub fn require_run(&self, id: &str) -> Result<Run> {
        self.find_run(id)?.ok_or_else(|| {
            let message = format!(
                "`run_id` {} is not a run; eval_cells without run_id lists the runs",
                quote_text(id)
            );
            Error::not_found(Reason::RunNotFound, message)
        })
    }

    /// Returns the run whose id is `name`, or else the newest run of the experiment `name`.
    pub fn resolve_run(&self, name: &str) -> Result<Run> {
        if let Some(run) = self.find_run(name)? {
            return Ok(run);
        }
        let Some(experiment) = self.find_experiment(name)? else {
            return Err(experiment::create_not_found_error(name));
        };
        let newest_run = self.list_experiment_runs(experiment.key, 1)?.pop();
        newest_run.ok_or_else(|| create_not_started_error(name))
    }

    /// Returns the cell whose id or handle (`task × condition × #rep`) is `name`.
    pub fn resolve_cell(&self, run: &Run, name: &str) -> Result<Cell> {
        let name = name.trim();
        let handle = name.replace(" x ", "×");
        let parts: Vec<&str> = handle.split('×').map(str::trim).collect();
        let cell = match parts.as_slice() {
            [task, condition, rep] => {
                let rep = rep.trim_start_matches('#').parse().unwrap_or(0);
                self.find_cell_by_coordinates(run.key, task, condition, rep)?
            }
            _ => self.find_cell_by_id(run.key, name)?,
        };

        cell.ok_or_else(|| {
            let message = format!(
                "{} has no cell {}; name one by its id, or as \"task × condition × #1\"",
                run.id,
                quote_text(name)
            );
            Error::not_found(Reason::CellNotFound, message)
        })
    }

    pub fn require_experiment(&self, id: &str) -> Result<Experiment> {
        if !is_experiment_id(id) {
            let message = format!(
                "`experiment` is {}, which is not an experiment id; \
                 eval_cells without run_id lists them",
                quote_text(id)
            );
            return Err(Error::invalid_argument(
                Reason::ExperimentIdInvalid,
                message,
            ));
        }
        self.find_experiment(id)?
            .ok_or_else(|| experiment::create_not_found_error(id))
    }

    pub fn require_registration(&self, id: &str) -> Result<Registration> {
        self.find_registration(id)?.ok_or_else(|| {
            let message = format!(
                "no dataset repository is registered as {}; \
                 a person adds one with `dsh-eval dataset add ID REPO`",
                quote_text(id)
            );
            Error::not_found(Reason::NotRegistered, message)
        })
    }
}
