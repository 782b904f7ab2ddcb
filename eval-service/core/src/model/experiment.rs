//! An experiment: a plan, pinned to one version of a dataset.

use super::{job::Job, key::ExperimentKey};
use crate::{
    clock::Millis,
    contract::{
        diagnostic::{Diagnostic, Findings},
        plan::{PlanDocument, UnitSummary},
    },
    dataset::pin::Pin,
    error::{Error, Result},
    limits::MAX_NAME_CHARS,
    reason::Reason,
    text::{quote_text, truncate_text},
    validation::plan::filter_usable_ids,
};

/// An imported run without an experiment belongs to a placeholder, whose id has this prefix. No
/// caller can name such an id.
pub const LEGACY_PREFIX: &str = "legacy:";

/// How much of a question a listing shows.
const MAX_QUESTION_BYTES: usize = 600;
/// How much of a unit's image, network or user a listing shows.
const MAX_UNIT_FIELD_BYTES: usize = 200;

#[derive(Clone, Debug)]
pub struct Experiment {
    pub key: ExperimentKey,
    pub id: String,
    pub created_at: Millis,
    pub record: ExperimentRecord,
    pub run_count: u32,
    /// The last start, while it has not become a run.
    pub start: Option<Job>,
    /// Applies only while there is no run.
    pub archived: bool,
}

/// Everything that a listing needs, so that it never parses a plan.
#[derive(Clone, Debug)]
pub struct ExperimentRecord {
    pub name: String,
    pub origin_session: Option<String>,
    pub pin: Pin,
    pub question: Option<String>,
    pub subjects: Vec<String>,
    pub judges: Vec<String>,
    pub item_count: u32,
    pub reps: u32,
    pub unit: Option<UnitSummary>,
    /// How many errors do not depend on the library, and so never change.
    pub fixed_error_count: u32,
    pub fixed_warning_count: u32,
    /// The warnings from choosing the commit.
    pub pin_warnings: Vec<Diagnostic>,
    /// The plan file in a repository that it was imported from.
    pub source: Option<PlanOrigin>,
}

#[derive(Clone, Debug)]
pub struct PlanOrigin {
    /// `<registration>@<revision>`
    pub from: String,
    pub path: String,
}

impl Experiment {
    /// `None` for the placeholder of a legacy run.
    pub fn public_id(&self) -> Option<&str> {
        (!self.id.starts_with(LEGACY_PREFIX)).then_some(&self.id)
    }
}

impl ExperimentRecord {
    /// `findings` are those of the plan alone, followed by those against its set.
    pub fn new(
        name: &str,
        plan: &PlanDocument,
        pin: Pin,
        findings: Findings,
        pin_warnings: Vec<Diagnostic>,
        origin_session: Option<String>,
    ) -> Self {
        let to_owned_ids = |ids| {
            filter_usable_ids(ids)
                .into_iter()
                .map(str::to_owned)
                .collect()
        };
        let question = plan.get_text("/question");
        let reps = plan.reps().and_then(|reps| reps.try_into().ok());
        Self {
            name: name.into(),
            origin_session,
            pin,
            question: question.map(|text| truncate_text(text, MAX_QUESTION_BYTES)),
            subjects: to_owned_ids(plan.subjects()),
            judges: to_owned_ids(plan.judges()),
            item_count: plan.item_count() as u32,
            reps: reps.unwrap_or(0),
            unit: plan.unit().map(truncate_unit),
            fixed_error_count: findings.errors.len() as u32,
            fixed_warning_count: (findings.warnings.len() + pin_warnings.len()) as u32,
            pin_warnings,
            source: None,
        }
    }
}

pub fn create_not_found_error(name: &str) -> Error {
    let message = format!(
        "there is no experiment {}; eval_cells without run_id, or `dsh-eval list`, lists them",
        quote_text(name)
    );
    Error::not_found(Reason::ExperimentNotFound, message)
}

/// Returns the trimmed display name, which may be in any script but is one short line.
pub fn require_name(name: &str) -> Result<&str> {
    let name = name.trim();
    if name.is_empty() || name.chars().count() > MAX_NAME_CHARS || name.contains(char::is_control) {
        let message = format!(
            "`name` is {}; it must be one line of 1 to {MAX_NAME_CHARS} characters, in any script",
            quote_text(name)
        );
        return Err(Error::invalid_argument(Reason::NameInvalid, message));
    }
    Ok(name)
}

fn truncate_unit(unit: UnitSummary) -> UnitSummary {
    let truncate = |text: String| truncate_text(&text, MAX_UNIT_FIELD_BYTES);
    UnitSummary {
        image: truncate(unit.image),
        network: unit.network.map(truncate),
        user: unit.user.map(truncate),
    }
}
