//! What prevents a valid plan from starting on its set.

use std::collections::HashSet;

use crate::{
    contract::{
        diagnostic::{Diagnostic, Findings},
        plan::PlanDocument,
    },
    dataset::{
        descriptor::VISIBLE,
        manifest::Output,
        set::{Set, TASK_FILE},
    },
};

/// The format calls these warnings, but a run would end without meaningful scores.
const BLOCKING_WARNING_CODES: [&str; 2] =
    ["STAGE_SCHEMA_MISSING", "EXPECTED_NS_RUBRIC_UNPARSEABLE"];

/// How many of the plan's tasks are independent.
pub fn count_clusters(plan: &PlanDocument, set: &Set) -> usize {
    let mut cluster_names = HashSet::new();
    let mut unclustered_count = 0;
    for id in plan.items() {
        if let Some(name) = set.items.get(id).and_then(|item| item.cluster()) {
            cluster_names.insert(name);
        } else {
            unclustered_count += 1;
        }
    }
    unclustered_count + cluster_names.len()
}

/// `findings` are those of the plan against the set.
pub fn list_set_blockers(plan: &PlanDocument, set: &Set, findings: &Findings) -> Vec<Diagnostic> {
    let mut blockers: Vec<Diagnostic> = findings
        .warnings
        .iter()
        .filter(|warning| BLOCKING_WARNING_CODES.contains(&warning.code.as_str()))
        .cloned()
        .collect();

    let stage_ids = plan.stages();
    for id in &stage_ids {
        let stage = set
            .manifest
            .as_ref()
            .and_then(|manifest| manifest.find_stage(id));
        let is_structured =
            stage.is_some_and(|stage| matches!(stage.output, Output::Structured { .. }));
        if is_structured && set.find_prompt(id).is_none() {
            let message = format!(
                "stage {id} asks for structured output, but has no visible/prompts/{id}.md \
                 to say so"
            );
            blockers.push(Diagnostic::new("STAGE_PROMPT_MISSING", message));
        }
    }

    if stage_ids.iter().any(|id| set.find_prompt(id).is_some()) {
        return blockers;
    }
    for id in plan.items() {
        if let Some(item) = set.items.get(id)
            && item.layers.find_file(VISIBLE, TASK_FILE).is_none()
        {
            let message = format!(
                "item {id} has no visible/task.md and no stage has a prompt, so the subject would \
                 be told nothing"
            );
            blockers.push(Diagnostic::new("ITEM_PROMPT_MISSING", message));
        }
    }
    blockers
}
