//! Builds the plan document of a draft. No I/O.

use dsh_eval_core::{
    contract::{
        json::to_number,
        plan::{self, PlanDocument},
        verdict::VerdictSource,
    },
    dataset::{pin::Pin, rubric::CriterionKind, set::Set},
    error::{Error, Result},
    reason::Reason,
    text::trim_non_blank,
};
use serde_json::{Value, json};

use super::draft_arguments::DraftArguments;

const DEFAULT_REPS: i32 = 3;
const DEFAULT_ACTIVE_MINUTES: f64 = 30.0;
const DEFAULT_TURNS: i32 = 50;
const DEFAULT_JUDGE_SAMPLES: i32 = 1;

/// Builds the plan that `arguments` describe, with every default written out.
pub fn build_plan(arguments: &DraftArguments, pin: &Pin, set: &Set) -> Result<PlanDocument> {
    let request = arguments.request;
    let subjects = list_subjects(arguments)?;
    let items = if arguments.items.is_empty() {
        set.items.keys().map(String::as_str).collect()
    } else {
        arguments.items.clone()
    };
    let stages = if arguments.stages.is_empty() {
        set.stage_ids()
    } else {
        arguments.stages.clone()
    };

    let mut expected_sources = VerdictSource::ALL.to_vec();
    expected_sources.retain(|source| request.expected_ns.contains(source));
    if expected_sources.is_empty() {
        expected_sources = infer_verdict_sources(set, &items, &stages, &arguments.judges);
    }
    let seed = request.seed.unwrap_or_else(|| rand::random::<u32>().into());
    let active_minutes = request.active_minutes.unwrap_or(DEFAULT_ACTIVE_MINUTES);

    let mut plan = json!({
        "schema": plan::SCHEMA_NAME,
        "name": arguments.name,
        "question": trim_non_blank(&request.question),
        "expectation": trim_non_blank(&request.expectation),
        "answeredWhen": trim_non_blank(&request.answered_when),
        "dataset": {"registry": pin.registry, "set": pin.set, "commit": pin.commit, "items": items},
        "conditions": subjects,
        "reps": request.reps.unwrap_or(DEFAULT_REPS),
        "stages": stages,
        "order": {"seed": seed, "interleave": request.interleave.unwrap_or(true)},
        "budget": {
            "activeMinutes": to_number(active_minutes),
            "turns": request.turns.unwrap_or(DEFAULT_TURNS),
        },
        "judge": build_judge_section(arguments),
        "expectedNs": expected_sources,
        "retry": request.retry_infrastructure.map(|retries| json!({"infrastructure": retries})),
        "exports": trim_non_blank(&request.exports),
        "unit": build_unit_section(arguments),
        "notes": trim_non_blank(&request.notes),
    });
    remove_nulls(&mut plan);
    Ok(PlanDocument(plan))
}

/// The named subjects, followed by each new condition that is not named as a subject or a judge.
fn list_subjects<'a>(arguments: &DraftArguments<'a>) -> Result<Vec<&'a str>> {
    let mut subjects = arguments.subjects.clone();
    for edits in &arguments.request.new_conditions {
        let id = edits.id.trim();
        if !arguments.subjects.contains(&id) && !arguments.judges.contains(&id) {
            subjects.push(id);
        }
    }
    if subjects.is_empty() {
        let message = "there is nothing to run: name `conditions` from eval_conditions, or add \
                       `new_conditions`";
        return Err(Error::invalid_argument(Reason::ConditionsEmpty, message));
    }
    Ok(subjects)
}

fn build_judge_section(arguments: &DraftArguments) -> Option<Value> {
    if arguments.judges.is_empty() {
        return None;
    }
    let samples = arguments
        .request
        .judge_samples
        .unwrap_or(DEFAULT_JUDGE_SAMPLES);
    Some(json!({"conditions": arguments.judges, "samples": samples}))
}

fn build_unit_section(arguments: &DraftArguments) -> Option<Value> {
    let request = arguments.request;
    let mut unit = json!({
        "image": request.unit_image.as_deref()?.trim(),
        "network": trim_non_blank(&request.unit_network),
        "user": trim_non_blank(&request.unit_user),
    });
    if !arguments.egress_command.is_empty() {
        unit["egressCheck"] = json!({
            "command": arguments.egress_command,
            "timeoutMs": request.egress_timeout_ms.map(to_number),
        });
    }
    Some(unit)
}

/// The sources that can produce verdicts on these items. A person grades whatever no other can.
fn infer_verdict_sources(
    set: &Set,
    item_ids: &[&str],
    stages: &[&str],
    judges: &[&str],
) -> Vec<VerdictSource> {
    let items: Vec<_> = item_ids
        .iter()
        .filter_map(|id| set.items.get(*id))
        .collect();
    let has_criterion = |kind| {
        let mut criteria = items
            .iter()
            .filter_map(|item| set.list_criteria(item, stages))
            .flatten();
        criteria.any(|criterion| criterion.kind == kind)
    };
    let has_judge = !judges.is_empty();

    let mut sources = Vec::new();
    if items.iter().any(|item| set.has_script(item)) {
        sources.push(VerdictSource::Script);
    }
    if has_judge {
        sources.push(VerdictSource::LlmDraft);
    }
    if sources.is_empty()
        || has_criterion(CriterionKind::Human)
        || (!has_judge && has_criterion(CriterionKind::LlmDraft))
    {
        sources.push(VerdictSource::HumanFinal);
    }
    sources
}

/// Removes the null members of an object, recursively.
fn remove_nulls(value: &mut Value) {
    if let Some(members) = value.as_object_mut() {
        members.retain(|_, member| !member.is_null());
        for member in members.values_mut() {
            remove_nulls(member);
        }
    }
}
