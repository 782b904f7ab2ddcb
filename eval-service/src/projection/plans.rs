//! The responses that validate, confirm and review a plan.

use dsh_eval_core::{
    error::Result,
    model::{machine::StateMachine, matrix},
};
use dsh_eval_proto::{json::count_json_bytes, v1 as proto};
use dsh_eval_view::{
    page::{self, BUDGET_BYTES, MAX_ROWS, PageLimit},
    validation::build_response_page,
};

use super::plan_messages::{list_factors, load_forecast, to_review_message, to_subject_messages};
use crate::{
    design::{planner::Planner, review::Review},
    runner::approval::Proposal,
    store::Db,
};

/// The numbers of checks to try in a draft's response, until it fits the budget.
const DRAFT_CHECK_LIMITS: [usize; 3] = [25, 5, 1];

/// Returns one page of the findings about an experiment's plan.
pub fn validate_plan(
    planner: &Planner,
    db: &Db,
    request: &proto::ValidatePlanRequest,
) -> Result<proto::ValidatePlanResponse> {
    let page = PageLimit::new(request.limit)?;
    let review = Review::load(planner, db, request.experiment.trim())?;
    let forecast = load_forecast(db, &review, review.plan.count_cells())?;

    let start_index = page::parse_cursor(&request.cursor)?;
    Ok(proto::ValidatePlanResponse {
        forecast,
        ..build_response_page(&review.validation, &review.blockers, page, start_index)
    })
}

/// Describes a new experiment to the caller who drafted it.
pub fn describe_draft(
    planner: &Planner,
    db: &Db,
    experiment_id: &str,
    lab_url: String,
) -> Result<proto::DraftPlanResponse> {
    let review = Review::load(planner, db, experiment_id)?;
    let record = &review.experiment.record;
    let pin = record.pin.clone();
    let approve_command = format!("dsh-eval run {experiment_id}");
    let mut response = proto::DraftPlanResponse {
        experiment_id: experiment_id.into(),
        dataset: Some(proto::draft_plan_response::Pin {
            registry: pin.registry,
            set: pin.set,
            commit: pin.commit,
        }),
        conditions: record.subjects.clone(),
        judges: record.judges.clone(),
        review: None,
        next: describe_next_step(&review, &approve_command),
        approve_command,
        lab_url,
    };

    let forecast = load_forecast(db, &review, review.plan.count_cells())?;
    for check_limit in DRAFT_CHECK_LIMITS {
        response.review = Some(to_review_message(&review, check_limit, forecast.clone()));
        if count_json_bytes(&response) <= BUDGET_BYTES {
            break;
        }
    }
    Ok(response)
}

/// Describes a proposed run to the person who approves it.
pub fn describe_proposal(db: &Db, proposal: &Proposal) -> Result<proto::ReviewRunResponse> {
    let review = &proposal.review;
    let cells = match &review.valid_plan {
        Some(plan) => matrix::expand_plan(plan, proposal.options.max_cells),
        None => Vec::new(),
    };
    let forecast = load_forecast(db, review, cells.len() as u64)?;
    let machine = StateMachine::from_stages(&review.set, &proposal.list_stages());

    Ok(proto::ReviewRunResponse {
        name: review.experiment.record.name.clone(),
        review: Some(to_review_message(review, MAX_ROWS, forecast)),
        subjects: to_subject_messages(&review.validation),
        factors: list_factors(&review.validation.subjects),
        cells: cells.len() as u32,
        order: matrix::list_first_ids(&cells, MAX_ROWS as u32),
        states: machine.states.into_iter().map(String::from).collect(),
        confinement: proposal.confinement.as_str().into(),
        earlier_runs: review.experiment.run_count,
        approval: review.can_start().then(|| proposal.approval.clone()),
    })
}

fn describe_next_step(review: &Review, approve_command: &str) -> String {
    if !review.validation.is_valid() {
        return "The plan was saved, but its errors stop it from running. Draft again without \
                them; any new conditions now exist, so name them under `conditions`."
            .into();
    }
    if !review.blockers.is_empty() {
        return format!(
            "Nothing has started. Tell the person about the blockers; once they are cleared, \
             the person reviews and starts it with `{approve_command}`."
        );
    }
    format!(
        "Nothing has started. Give the person labUrl and this command, with either of which \
         they review and start it: `{approve_command}`. Then stop."
    )
}
