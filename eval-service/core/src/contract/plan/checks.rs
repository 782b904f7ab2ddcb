//! The limits and the checks that need nothing but the plan.

use std::{collections::HashSet, sync::LazyLock};

use super::document::PlanDocument;
use crate::{
    contract::{
        diagnostic::Findings,
        ids::{ID_RULE, is_id},
        schema::Schema,
        verdict::VerdictSource,
    },
    error::{Error, Result},
    limits::{
        MAX_ACTIVE_MINUTES, MAX_CELLS, MAX_CONDITIONS, MAX_ITEMS, MAX_JUDGE_SAMPLES, MAX_RETRIES,
        MAX_STAGES,
    },
    reason::Reason,
    text::quote_text,
};

static SCHEMA: LazyLock<Schema> =
    LazyLock::new(|| Schema::from_builtin(include_str!("../schemas/plan.json")));

/// Parses a plan in JSON or YAML, as `file_name` indicates, and refuses one that is over a limit.
pub fn parse_plan(file_name: &str, bytes: &[u8]) -> Result<PlanDocument> {
    let document = dsh_eval_document::parse_file(file_name, bytes).map_err(|error| {
        Error::invalid_argument(Reason::PlanMalformed, format!("{file_name} {error}"))
    })?;
    let plan = PlanDocument(document);
    plan.require_within_limits()?;
    Ok(plan)
}

/// Each name that repeats an earlier one.
pub fn find_duplicates<'a>(names: &[&'a str]) -> Vec<&'a str> {
    let mut seen = HashSet::new();
    names
        .iter()
        .copied()
        .filter(|name| !seen.insert(*name))
        .collect()
}

impl PlanDocument {
    /// Refuses a plan that is too large to store or to run.
    pub fn require_within_limits(&self) -> Result<()> {
        let to_count = |number: Option<i64>| number.unwrap_or(0).max(0) as u64;
        let condition_count = self.subjects().len() + self.judges().len();
        let active_minutes = self.active_minutes().unwrap_or(0.0).ceil();
        for (quantity, count, limit) in [
            (
                "conditions and judges",
                condition_count as u64,
                MAX_CONDITIONS as u64,
            ),
            ("stages", self.stages().len() as u64, MAX_STAGES as u64),
            ("items", self.item_count() as u64, MAX_ITEMS as u64),
            (
                "cells (items × conditions × reps)",
                self.count_cells(),
                MAX_CELLS,
            ),
            (
                "judge samples",
                to_count(self.judge_samples()),
                MAX_JUDGE_SAMPLES as u64,
            ),
            (
                "infrastructure retries",
                to_count(self.retries()),
                MAX_RETRIES as u64,
            ),
            (
                "active minutes",
                active_minutes as u64,
                MAX_ACTIVE_MINUTES as u64,
            ),
        ] {
            if count > limit {
                let message = format!("the plan has {count} {quantity}, and the limit is {limit}");
                return Err(Error::over_limit(message));
            }
        }
        Ok(())
    }

    /// Every error that does not depend on the dataset or the library.
    pub fn check_fields(&self) -> Findings {
        let mut findings = Findings::default();
        for violation in SCHEMA.check_value(&self.0) {
            findings.add_error("PLAN_SCHEMA", violation);
        }
        if self.0.is_object() {
            check_subjects(self, &mut findings);
            check_dataset(self, &mut findings);
            check_lists(self, &mut findings);
            check_settings(self, &mut findings);
            check_judges(self, &mut findings);
            check_unit(self, &mut findings);
        }
        findings
    }
}

fn check_subjects(plan: &PlanDocument, findings: &mut Findings) {
    let subjects = plan.subjects();
    if subjects.is_empty() {
        findings.add_error("CONDITIONS_EMPTY", "conditions names no subject");
    }
    let mut seen = HashSet::new();
    for id in subjects {
        check_condition_id("conditions", id, findings);
        if !seen.insert(id) {
            findings.add_error(
                "CONDITIONS_DUPLICATED",
                format!("conditions names {} twice", quote_text(id)),
            );
        }
    }
}

fn check_condition_id(field: &str, id: &str, findings: &mut Findings) {
    if !is_id(id) {
        findings.add_error(
            "CONDITION_ID_INVALID",
            format!("{field}: {} is not an id; {ID_RULE}", quote_text(id)),
        );
    }
}

/// A dataset is named by a registration, or in the old layout by a local path, but not by both.
fn check_dataset(plan: &PlanDocument, findings: &mut Findings) {
    const REGISTRY_KEYS: [&str; 2] = ["registry", "set"];
    const LOCAL_KEYS: [&str; 2] = ["repo", "id"];
    let dataset = &plan.0["dataset"];
    let has_any = |keys: [&str; 2]| keys.iter().any(|key| dataset.get(key).is_some());
    let has_all = |keys: [&str; 2]| {
        keys.iter()
            .all(|key| plan.get_text(&format!("/dataset/{key}")).is_some())
    };

    let is_mixed = has_any(REGISTRY_KEYS) && has_any(LOCAL_KEYS);
    let is_complete = has_all(REGISTRY_KEYS) || has_all(LOCAL_KEYS);
    if is_mixed || !is_complete {
        findings.add_error(
            "DATASET_FORM",
            "dataset needs `registry` and `set`, and then neither `repo` nor `id`",
        );
    } else if has_all(REGISTRY_KEYS) && plan.get_text("/dataset/commit").is_none() {
        findings.add_error(
            "DATASET_COMMIT_REQUIRED",
            "dataset.commit must name the commit to run on",
        );
    }
}

fn check_lists(plan: &PlanDocument, findings: &mut Findings) {
    for (field, names, empty_code, duplicate_code) in [
        (
            "dataset.items",
            plan.items(),
            "ITEMS_EMPTY",
            "ITEMS_DUPLICATED",
        ),
        ("stages", plan.stages(), "STAGES_EMPTY", "STAGES_DUPLICATED"),
    ] {
        if names.is_empty() {
            findings.add_error(empty_code, format!("{field} is empty"));
        }
        for name in find_duplicates(&names) {
            findings.add_error(
                duplicate_code,
                format!("{field} names {} twice", quote_text(name)),
            );
        }
    }
}

fn check_settings(plan: &PlanDocument, findings: &mut Findings) {
    // A value that is no number at all is the schema's to report.
    let is_bad_count = |pointer, minimum| {
        plan.get_value(pointer).is_number()
            && plan
                .get_integer(pointer)
                .is_none_or(|count| count < minimum)
    };

    if is_bad_count("/reps", 1) {
        findings.add_error("REPS_INVALID", "reps must be a whole number of at least 1");
    }
    if plan.active_minutes().is_some_and(|minutes| minutes <= 0.0) {
        findings.add_error("BUDGET_INVALID", "budget.activeMinutes must be above 0");
    }
    if is_bad_count("/budget/turns", 1) {
        findings.add_error(
            "BUDGET_INVALID",
            "budget.turns must be a whole number of at least 1",
        );
    }
    if plan
        .get_value("/expectedNs")
        .as_array()
        .is_some_and(Vec::is_empty)
    {
        findings.add_error(
            "EXPECTED_NS_EMPTY",
            "expectedNs names no source of verdicts",
        );
    }
    if is_bad_count("/retry/infrastructure", 0) {
        findings.add_error(
            "RETRY_INVALID",
            "retry.infrastructure must be a whole number of at least 0",
        );
    }
    if plan.get_value("/exports").is_string() && plan.get_text("/exports").is_none() {
        findings.add_error("EXPORTS_INVALID", "exports is blank");
    }
    if is_bad_count("/judge/samples", 0) {
        findings.add_error(
            "JUDGE_SAMPLES_INVALID",
            "judge.samples must be a whole number of at least 0",
        );
    }
}

fn check_judges(plan: &PlanDocument, findings: &mut Findings) {
    let judges = plan.judges();
    if plan.expected_sources().contains(&VerdictSource::LlmDraft) && plan.0.get("judge").is_none() {
        findings.add_error(
            "JUDGE_REQUIRED_FOR_LLM_DRAFT",
            "expectedNs has llm-draft, but the plan has no judge",
        );
    }
    if plan.judge_samples().is_some_and(|samples| samples >= 1) && judges.is_empty() {
        findings.add_error(
            "JUDGE_INCOMPLETE",
            "judge.samples asks for judging, but judge.conditions is empty",
        );
    }

    let subjects = plan.subjects();
    let mut seen = HashSet::new();
    for id in judges {
        check_condition_id("judge.conditions", id, findings);
        if subjects.contains(&id) {
            findings.add_error(
                "JUDGE_IS_SAME_CONDITION",
                format!("{} is both a subject and a judge", quote_text(id)),
            );
        }
        if !seen.insert(id) {
            findings.add_error(
                "JUDGE_DUPLICATED",
                format!("judge.conditions names {} twice", quote_text(id)),
            );
        }
    }
}

fn check_unit(plan: &PlanDocument, findings: &mut Findings) {
    if plan.get_value("/unit/image").is_string() && plan.unit().is_none() {
        findings.add_error(
            "UNIT_IMAGE_BLANK",
            "unit.image is blank: name an image, or remove unit to run on the service's machine",
        );
    }
    if !plan.get_value("/unit/egressCheck").is_object() {
        return;
    }

    let command: Vec<&str> = plan.iter_texts("/unit/egressCheck/command").collect();
    let timeout = plan.get_value("/unit/egressCheck/timeoutMs").as_f64();
    if command.is_empty() || command.contains(&"") || timeout.is_some_and(|millis| millis <= 0.0) {
        findings.add_error(
            "EGRESS_CHECK_MALFORMED",
            "unit.egressCheck needs a command without empty words, and a timeout above 0",
        );
    }
}
