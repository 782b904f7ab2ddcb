//! The `Lab` methods for plans that have not been approved.

use dsh_eval_core::error::Result;
use dsh_eval_proto::v1::*;
use dsh_eval_view::validation;

use crate::{
    api::{
        paths::format_experiment_path,
        requests::{self, require_field},
        service::Service,
    },
    design::{draft, review},
    projection::plans,
    runner::{approval::Proposal, control},
    store::Db,
};

pub fn add_plan(service: &Service, request: AddPlanRequest) -> Result<AddPlanResponse> {
    let file = require_field("plan", request.plan)?;
    let experiment_id = draft::add_plan(&service.planner, &file.name, &file.content)?;
    Ok(AddPlanResponse {
        draft: Some(describe_draft(service, &experiment_id)?),
    })
}

pub fn validate_plan_file(
    service: &Service,
    db: &Db,
    request: ValidatePlanFileRequest,
) -> Result<ValidatePlanFileResponse> {
    let file = require_field("plan", request.plan)?;
    let (validation, blockers) =
        review::validate_file(&service.planner, db, &file.name, &file.content)?;
    Ok(ValidatePlanFileResponse {
        validation: Some(validation::build_full_response(&validation, &blockers)?),
    })
}

pub fn edit_plan(service: &Service, request: EditPlanRequest) -> Result<EditPlanResponse> {
    control::edit_plan(&service.runner, &requests::to_plan_edit(request))?;
    Ok(EditPlanResponse {})
}

pub fn review_run(
    service: &Service,
    db: &Db,
    request: ReviewRunRequest,
) -> Result<ReviewRunResponse> {
    let options = requests::to_run_options(request.options.unwrap_or_default());
    let proposal = Proposal::load(&service.runner, &request.experiment, options)?;
    plans::describe_proposal(db, &proposal)
}

/// Describes a new experiment, with the link to its page.
pub fn describe_draft(service: &Service, experiment_id: &str) -> Result<DraftPlanResponse> {
    let lab_url = format!("{}{}", service.url, format_experiment_path(experiment_id));
    service
        .store
        .read(|db| plans::describe_draft(&service.planner, db, experiment_id, lab_url))
}
