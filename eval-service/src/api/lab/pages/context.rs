//! The state that the pages of one experiment share.

use dsh_eval_core::{
    error::Result,
    model::{
        cell::Cell,
        experiment::Experiment,
        run::{Run, create_not_started_error},
    },
};
use dsh_eval_proto::v1::{ExperimentRow, ExperimentStatus};

use crate::{
    api::{
        lab::{display, page::Page},
        paths::encode_component,
        service::Service,
    },
    projection::detail,
    store::Db,
};

/// The resource and the title of each tab.
const TABS: [(&str, &str); 5] = [
    ("design", "Design"),
    ("run", "Run"),
    ("answers", "Answers"),
    ("results", "Results"),
    ("review", "Human review"),
];

/// An experiment and its selected run, within one read transaction.
pub struct ExperimentContext<'a> {
    pub service: &'a Service,
    pub db: &'a Db,
    pub page: &'a Page,
    pub experiment: Experiment,
    pub run: Option<Run>,
    pub row: ExperimentRow,
    pub run_ids: Vec<String>,
    /// The path of the run, or of the experiment if it has no run.
    pub base_path: String,
    /// The selected tab.
    pub tab: &'static str,
}

impl<'a> ExperimentContext<'a> {
    /// Loads the run `id`, or the experiment `id` with its newest run.
    pub fn load(
        service: &'a Service,
        db: &'a Db,
        page: &'a Page,
        id: &str,
        tab: &'static str,
    ) -> Result<Self> {
        let overview = detail::get_overview(&service.catalog, db, id)?;
        Ok(Self {
            service,
            db,
            page,
            base_path: display::format_row_path(&overview.row),
            experiment: overview.experiment,
            run: overview.run,
            row: overview.row,
            run_ids: overview.run_ids,
            tab,
        })
    }

    /// Returns the path of the tab that suits the experiment's status.
    pub fn format_default_tab_path(&self) -> String {
        let tab = match self.row.status() {
            _ if !self.has_run() => "design",
            ExperimentStatus::Judging | ExperimentStatus::Done | ExperimentStatus::Void => {
                "results"
            }
            _ => "run",
        };
        format!("{}/{tab}", self.base_path)
    }

    pub fn format_cell_path(&self, cell: &Cell) -> String {
        format!(
            "{}/cell?cell={}",
            self.base_path,
            encode_component(&cell.id)
        )
    }

    pub fn require_run(&self) -> Result<&Run> {
        self.run
            .as_ref()
            .ok_or_else(|| create_not_started_error(&self.experiment.id))
    }

    /// Returns the run's id, or the experiment's if it has no run.
    pub fn get_displayed_id(&self) -> &str {
        self.row.run_id.as_deref().unwrap_or(&self.experiment.id)
    }

    pub fn list_tabs(&self) -> [(&'static str, &'static str); 5] {
        TABS
    }

    pub fn has_run(&self) -> bool {
        self.run.is_some()
    }

    pub fn is_running(&self) -> bool {
        self.row.status() == ExperimentStatus::Running
    }

    pub fn is_void(&self) -> bool {
        self.row.status() == ExperimentStatus::Void
    }

    /// Whether no person has closed the run.
    pub fn is_open(&self) -> bool {
        self.row.closure.is_none()
    }
}
