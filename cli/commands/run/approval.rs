//! Formats the review that a person reads before approving a run.

use dsh_eval_core::text::format_count;
use dsh_eval_proto::v1::{PlanDigest, Review, ReviewRunResponse};

use crate::{
    commands::draft::format_findings,
    terminal::{TextTable, format_properties},
};

/// Formats the plan, the conditions and the findings of a review.
pub fn format_review(response: &ReviewRunResponse) -> String {
    let review = response.review.clone().unwrap_or_default();
    format!(
        "{}\n{}\n{}",
        format_plan(response, &review),
        format_conditions(response),
        format_findings(&review)
    )
}

fn format_plan(response: &ReviewRunResponse, review: &Review) -> String {
    let plan = review.digest.clone().unwrap_or_default();
    let question = plan.question.clone().unwrap_or_default();
    let forecast = review.forecast.clone().unwrap_or_default();
    let earlier_runs = match response.earlier_runs {
        0 => String::new(),
        run_count => run_count.to_string(),
    };

    format_properties(&[
        ("Experiment", &response.name),
        ("Question", question.question()),
        ("Expectation", question.expectation()),
        ("Dataset", &format_dataset(&plan)),
        (
            "Size",
            &format_size(&plan, review.cells, response.cells.into()),
        ),
        ("Forecast", &forecast.summary),
        ("Stages", &plan.stages.join(", ")),
        ("Budget", &format_budget(&plan)),
        ("Judges", &format_judges(&plan)),
        ("Differs in", &response.factors.join(", ")),
        ("Container", &format_container(&plan)),
        ("Exports", plan.exports()),
        ("Confinement", &response.confinement),
        ("Earlier runs", &earlier_runs),
        ("Plan hash", &format!("{:.12}", review.plan_sha())),
    ])
}

fn format_dataset(plan: &PlanDigest) -> String {
    let dataset = plan.dataset.clone().unwrap_or_default();
    format!(
        "{}/{} at {:.7}",
        dataset.registry(),
        dataset.id(),
        dataset.commit()
    )
}

fn format_size(plan: &PlanDigest, planned_cell_count: u64, selected_cell_count: u64) -> String {
    let mut text = format!(
        "{} × {} × {} = {}",
        format_count(plan.items_total, "task"),
        format_count(plan.conditions.len(), "condition"),
        format_count(plan.reps(), "rep"),
        format_count(planned_cell_count, "cell")
    );
    if (1..planned_cell_count).contains(&selected_cell_count) {
        text += &format!(", of which the first {selected_cell_count} will run");
    }
    text
}

fn format_budget(plan: &PlanDigest) -> String {
    let budget = plan.budget.unwrap_or_default();
    format!(
        "{} and {} per cell",
        format_count(budget.active_minutes(), "minute"),
        format_count(budget.turns(), "turn")
    )
}

fn format_judges(plan: &PlanDigest) -> String {
    match &plan.judge {
        Some(judge) if !judge.conditions.is_empty() => {
            let samples = format_count(judge.samples(), "sample");
            format!("{}, {samples} each", judge.conditions.join(", "))
        }
        _ => String::new(),
    }
}

fn format_container(plan: &PlanDigest) -> String {
    let Some(unit) = &plan.unit else {
        return String::new();
    };
    let text = format!("{} {} {}", unit.image, unit.network(), unit.user());
    text.trim().into()
}

fn format_conditions(response: &ReviewRunResponse) -> String {
    let mut table = TextTable::new(&[
        "CONDITION",
        "HARNESS",
        "MODEL",
        "EFFORT",
        "ENDPOINT",
        "PERMISSIONS",
        "KEYS",
        "",
    ]);
    for subject in &response.subjects {
        let key_names = if subject.env_keys.is_empty() {
            "none".into()
        } else {
            subject.env_keys.join(", ")
        };
        let note = if subject.provisions {
            "not provisioned yet"
        } else {
            ""
        };
        table.add_row(&[
            &subject.id,
            subject.harness(),
            subject.model(),
            subject.reasoning(),
            subject.endpoint(),
            subject.permissions(),
            &key_names,
            note,
        ]);
    }
    table.into_text()
}
