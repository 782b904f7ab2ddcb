//! Validating a plan against its dataset and its conditions.

use std::{collections::HashSet, sync::Arc};

use super::conditions::check_conditions;
use crate::{
    contract::{
        diagnostic::Findings,
        ids::{ID_RULE, is_id},
        plan::PlanDocument,
        readiness::Readiness,
        resolved::ResolvedCondition,
        verdict::VerdictSource,
    },
    dataset::{
        manifest::Output,
        rubric::{Criterion, CriterionKind},
        set::{Layers, SchemaFile, Set},
    },
    text::{format_list, quote_text},
};

/// A plan's findings, with the conditions that it names.
#[derive(Default)]
pub struct Validation {
    pub findings: Findings,
    pub subjects: Vec<Arc<ResolvedCondition>>,
    pub judges: Vec<Arc<ResolvedCondition>>,
}

impl Validation {
    pub fn new(
        mut findings: Findings,
        has_unit: bool,
        subjects: Vec<Arc<ResolvedCondition>>,
        judges: Vec<Arc<ResolvedCondition>>,
    ) -> Self {
        findings.add_all(check_conditions(&subjects, &judges, has_unit));
        Self {
            findings,
            subjects,
            judges,
        }
    }

    /// The result for a plan file whose dataset cannot be found. `reason` says why.
    pub fn without_dataset(plan: &PlanDocument, mut findings: Findings, reason: &str) -> Self {
        let message = format!("the dataset and the conditions were not checked: {reason}");
        findings.add_warning("DATASET_ROOT_UNRESOLVABLE", message);

        let create_unchecked = |id: &str| {
            Arc::new(ResolvedCondition {
                id: id.into(),
                status: Readiness::Unready,
                ..ResolvedCondition::default()
            })
        };
        let subjects = filter_usable_ids(plan.subjects())
            .into_iter()
            .map(create_unchecked)
            .collect();
        let judges = filter_usable_ids(plan.judges())
            .into_iter()
            .map(create_unchecked)
            .collect();
        Self {
            findings,
            subjects,
            judges,
        }
    }

    pub fn is_valid(&self) -> bool {
        self.findings.errors.is_empty()
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Arc<ResolvedCondition>> {
        self.subjects.iter().chain(&self.judges)
    }
}

/// The ids that may be looked up: the valid ones, each once.
pub fn filter_usable_ids(mut ids: Vec<&str>) -> Vec<&str> {
    let mut seen = HashSet::new();
    ids.retain(|id| is_id(id) && seen.insert(*id));
    ids
}

/// The checks of a plan file that is no experiment yet.
pub fn check_plan_file(plan: &PlanDocument) -> Findings {
    let mut findings = plan.check_fields();
    if plan.0["dataset"]
        .get("commit")
        .is_some_and(|commit| commit.is_null())
    {
        findings.add_warning("COMMIT_UNRESOLVED", "dataset.commit is null");
    }
    findings
}

/// The checks that need the dataset. At a commit, their result never changes.
pub fn check_against_set(plan: &PlanDocument, set: &Set) -> Findings {
    let mut findings = Findings::default();
    for stage in plan.stages() {
        check_stage(stage, set, &mut findings);
    }
    findings.errors.extend(set.errors.iter().cloned());
    warn_of_ignored_probes(&set.shared, &mut findings);
    let expected = plan.expected_sources();
    for id in plan.items() {
        check_item(id, set, &expected, &mut findings);
    }
    findings
}

fn check_stage(id: &str, set: &Set, findings: &mut Findings) {
    if !is_id(id) {
        let message = format!("stages: {} is not an id; {ID_RULE}", quote_text(id));
        findings.add_error("STAGE_ID_INVALID", message);
        return;
    }

    let stage = set
        .manifest
        .as_ref()
        .and_then(|manifest| manifest.find_stage(id));
    let default_path = format!("schemas/{id}.json");
    let schema_path = match stage.map(|stage| &stage.output) {
        Some(Output::FreeForm) => None,
        Some(Output::Structured { schema, .. }) => Some(schema),
        Some(Output::Inline) | None => Some(&default_path),
    };
    if let Some(path) = schema_path {
        match set.schemas.get(path) {
            Some(schema) => findings.errors.extend(schema.to_error()),
            None => {
                findings.add_warning("STAGE_SCHEMA_MISSING", format!("stage {id} has no {path}"))
            }
        }
    }

    let Some(stage) = stage else {
        if set.manifest.is_some() {
            let stage_ids = format_list(set.stage_ids());
            let message = format!("manifest.yml has no stage {id}; its stages are {stage_ids}");
            findings.add_error("STAGE_UNKNOWN", message);
        }
        return;
    };
    if stage.halt_on.is_some() {
        let halted_schema = set.schemas.get(&format!("schemas/{id}-halted.json"));
        findings
            .errors
            .extend(halted_schema.and_then(SchemaFile::to_error));
    }
    if stage.output == Output::Inline {
        let message =
            format!("stage {id} has its schema inside manifest.yml: move it to {default_path}");
        findings.add_error("STAGE_SCHEMA_INLINE", message);
    }
}

fn warn_of_ignored_probes(layers: &Layers, findings: &mut Findings) {
    for file in layers.iter_ignored_probes() {
        findings.add_warning(
            "PROBE_IGNORED",
            format!(
                "{} is not run: a probe ends in .sh or .mjs, so call it from one",
                file.path
            ),
        );
    }
}

fn check_item(id: &str, set: &Set, expected_sources: &[VerdictSource], findings: &mut Findings) {
    if !is_id(id) {
        let message = format!("dataset.items: {} is not an id; {ID_RULE}", quote_text(id));
        findings.add_error("ITEM_ID_INVALID", message);
        return;
    }
    let Some(item) = set.items.get(id) else {
        // A set without any item is a fragment whose items are elsewhere. No draft can use it.
        if !set.items.is_empty() {
            findings.add_error("ITEM_UNKNOWN", format!("set {} has no item {id}", set.name));
        }
        return;
    };

    findings.errors.extend(item.errors.iter().cloned());
    warn_of_ignored_probes(&item.layers, findings);
    if expected_sources.contains(&VerdictSource::Script) && !set.has_script(item) {
        let message = format!("item {id} has no probe or test command, so no script can judge it");
        findings.add_warning("EXPECTED_NS_NO_PROBE", message);
    }

    let needs_judge = expected_sources.contains(&VerdictSource::LlmDraft);
    match item.rubric.as_ref().map(|rubric| &rubric.criteria) {
        Some(Ok(criteria)) => check_criteria(id, criteria, set, needs_judge, findings),
        Some(Err(error)) => findings.add_warning(
            "EXPECTED_NS_RUBRIC_UNPARSEABLE",
            format!("item {id}: its rubric {error}"),
        ),
        None if needs_judge => findings.add_warning(
            "EXPECTED_NS_NO_RUBRIC",
            format!("item {id} has no rubric for a judge to follow"),
        ),
        None => {}
    }
}

fn check_criteria(
    item_id: &str,
    criteria: &[Criterion],
    set: &Set,
    needs_judge: bool,
    findings: &mut Findings,
) {
    let is_unknown_stage = |id: &&String| {
        set.manifest
            .as_ref()
            .is_some_and(|manifest| manifest.find_stage(id).is_none())
    };
    for criterion in criteria {
        for stage_id in criterion.stages.iter().filter(is_unknown_stage) {
            let message = format!(
                "item {item_id}: criterion {} names the stage {}, which manifest.yml does not have",
                criterion.id,
                quote_text(stage_id)
            );
            findings.add_error("STAGE_UNKNOWN", message);
        }
    }

    let is_for_judge = |criterion: &Criterion| {
        criterion.kind == CriterionKind::LlmDraft && !criterion.statement.is_empty()
    };
    if needs_judge && !criteria.iter().any(is_for_judge) {
        let message = format!("item {item_id}: its rubric has no criterion of kind llm-draft");
        findings.add_warning("EXPECTED_NS_NO_LLM_DRAFT_CRITERIA", message);
    }
}
