//! What a person reviews before approving a run, and the hash that binds the approval to it.

use dsh_eval_core::{
    contract::{diagnostic::Diagnostic, hash::hash_document},
    dataset::manifest::Stage,
    error::{Error, Result},
    limits::MAX_CONCURRENCY,
    model::confinement::Confinement,
    reason::Reason,
};
use serde_json::{Value, json};

use crate::{
    design::review::Review,
    harness::{check::needs_nested_sandbox, definition},
    runner::state::Runner,
    store::{Db, format::hash_harness_definition, library::ConditionRecord},
};

/// How many cells of a run are in progress at a time, unless the approval sets another number.
pub const DEFAULT_CONCURRENCY: u32 = 4;

/// What a person chooses when approving a run.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunOptions {
    pub concurrency: Option<u32>,
    /// Runs only this many cells, from the start of the running order.
    pub max_cells: Option<u32>,
    /// Whether an external orchestrator drives the cells.
    pub external: bool,
    /// Whether subjects may run on a machine that cannot confine them.
    pub unconfined: bool,
    pub max_tokens: Option<u64>,
    /// Whether the subjects' containers are retained after their cells end.
    pub keep_units: bool,
}

/// What starting a run would do.
pub struct Proposal {
    pub review: Review,
    pub options: RunOptions,
    /// How the subjects would be confined.
    pub confinement: Confinement,
    /// A hash of everything that determines what runs.
    pub approval: String,
    /// The subjects, then the judges, exactly as they were reviewed.
    pub(super) conditions: Vec<ConditionRecord>,
}

impl Proposal {
    /// Reviews an experiment for a start with `options`.
    pub fn load(runner: &Runner, experiment_id: &str, options: RunOptions) -> Result<Self> {
        require_valid_options(&options)?;
        let sandboxes = &runner.host.sandboxes;
        let local_confinement = sandboxes.local().confinement();

        runner.host.store.read(|db| {
            let mut review = Review::load(&runner.planner, db, experiment_id)?;
            let confinement = match review.plan.unit() {
                Some(_) => Confinement::Container,
                None => local_confinement,
            };
            let scan = scan_conditions(db, &review, &options, confinement, local_confinement)?;
            review.blockers.extend(scan.blockers);

            let has_local_programs =
                confinement != Confinement::Container || scan.has_program_judge;
            if has_local_programs && !options.external {
                if local_confinement == Confinement::None && !options.unconfined {
                    review.blockers.push(Diagnostic::new(
                        "UNCONFINED",
                        "this machine cannot confine subjects, so they could read the hidden \
                         tests and the tokens: pass --unconfined to accept that",
                    ));
                }
                if let Err(refusal) = sandboxes.require_engine_hidden() {
                    let blocker = Diagnostic::new(refusal.reason().code(), refusal.to_string());
                    review.blockers.push(blocker);
                }
            }
            if options.max_tokens.is_some() && !scan.reports_tokens {
                review.blockers.push(Diagnostic::new(
                    "TOKENS_UNREPORTED",
                    "none of the harnesses reports its tokens, so --max-tokens could not hold",
                ));
            }

            Ok(Self {
                approval: hash_approval(experiment_id, &review, &scan.identities, options),
                review,
                options,
                confinement,
                conditions: scan.conditions,
            })
        })
    }

    /// How many of the run's cells would be in progress at a time.
    pub fn concurrency(&self) -> u32 {
        self.options.concurrency.unwrap_or(DEFAULT_CONCURRENCY)
    }

    /// The plan's stages, in the manifest's order.
    pub fn list_stages(&self) -> Vec<Stage> {
        let Some(manifest) = &self.review.set.manifest else {
            return Vec::new();
        };
        let planned_ids = self.review.plan.stages();
        manifest
            .stages
            .iter()
            .filter(|stage| planned_ids.contains(&stage.id.as_str()))
            .cloned()
            .collect()
    }
}

/// What a plan's conditions and their harnesses contribute to a proposal.
#[derive(Default)]
struct ConditionScan {
    conditions: Vec<ConditionRecord>,
    /// Each condition's id, hash and harness hash.
    identities: Vec<Value>,
    blockers: Vec<Diagnostic>,
    reports_tokens: bool,
    /// Whether a judge starts a program, which always runs outside the unit.
    has_program_judge: bool,
}

fn require_valid_options(options: &RunOptions) -> Result<()> {
    let concurrency = options.concurrency.unwrap_or(DEFAULT_CONCURRENCY);
    if !(1..=MAX_CONCURRENCY).contains(&concurrency) || options.max_cells == Some(0) {
        return Err(Error::invalid_argument(
            Reason::OptionInvalid,
            format!("concurrency must be 1 to {MAX_CONCURRENCY}, and max-cells at least 1"),
        ));
    }
    Ok(())
}

fn scan_conditions(
    db: &Db,
    review: &Review,
    options: &RunOptions,
    subject_confinement: Confinement,
    judge_confinement: Confinement,
) -> Result<ConditionScan> {
    let mut scan = ConditionScan::default();
    for (index, resolved) in review.validation.conditions().enumerate() {
        scan.conditions.extend(db.find_condition(&resolved.id)?);

        let harness = match &resolved.condition {
            Some(condition) => definition::find_harness(db, &condition.harness.name)?,
            None => None,
        };
        let harness_hash = harness.as_ref().map(hash_harness_definition);
        scan.identities
            .push(json!([resolved.id, resolved.sha, harness_hash]));

        let (Some(harness), Some(condition)) = (&harness, &resolved.condition) else {
            continue;
        };
        if options.external {
            continue;
        }

        let is_judge = index >= review.validation.subjects.len();
        scan.reports_tokens |= harness.builtin.is_some();
        scan.has_program_judge |= is_judge && !harness.command.is_empty();

        let confinement = if is_judge {
            judge_confinement
        } else {
            subject_confinement
        };
        if needs_nested_sandbox(harness, &condition.permissions, confinement) {
            let message = format!(
                "condition {} has permissions {}, but its own sandbox cannot start under \
                 Landlock or in a container, so every command would fail: \
                 use danger-full-access, or allow user namespaces",
                resolved.id, condition.permissions
            );
            scan.blockers
                .push(Diagnostic::new("FIELD_UNREACHABLE", message));
        }
    }
    Ok(scan)
}

fn hash_approval(
    experiment_id: &str,
    review: &Review,
    condition_identities: &[Value],
    options: RunOptions,
) -> String {
    // Destructured, so that a new option cannot be left out of the hash.
    let RunOptions {
        concurrency,
        max_cells,
        external,
        unconfined,
        max_tokens,
        keep_units,
    } = options;
    hash_document(&json!([
        experiment_id,
        review.file_sha,
        review.experiment.run_count,
        condition_identities,
        concurrency,
        max_cells,
        external,
        unconfined,
        max_tokens,
        keep_units,
    ]))
}
