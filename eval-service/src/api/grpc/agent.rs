//! `DshEval`: the methods behind the seven tools.

use dsh_eval_core::{
    error::Result,
    text::{trim_non_blank, truncate_text},
};
use dsh_eval_proto::{
    SESSION_HEADER,
    v1::{dsh_eval_server::DshEval, *},
};
use tonic::Request;

use super::{dispatch::RpcResult, plans::describe_draft};
use crate::{
    api::{handler::Handler, requests, service::Service},
    design::{analysis, draft},
    projection::{cells, conditions, detail, plans, status},
};

const MAX_SESSION_BYTES: usize = 200;

#[tonic::async_trait]
impl DshEval for Handler {
    async fn list_conditions(
        &self,
        request: Request<ListConditionsRequest>,
    ) -> RpcResult<ListConditionsResponse> {
        self.dispatch_read(request, |service, db, request| {
            conditions::list_conditions(&service.catalog, db, &request)
        })
        .await
    }

    async fn validate_plan(
        &self,
        request: Request<ValidatePlanRequest>,
    ) -> RpcResult<ValidatePlanResponse> {
        self.dispatch_read(request, |service, db, request| {
            plans::validate_plan(&service.planner, db, &request)
        })
        .await
    }

    async fn draft_plan(&self, request: Request<DraftPlanRequest>) -> RpcResult<DraftPlanResponse> {
        let session = get_session(&request);
        self.dispatch_blocking(request, |service, request| {
            let request = requests::to_draft_request(request);
            let experiment_id = draft::draft_experiment(&service.planner, &request, session)?;
            describe_draft(service, &experiment_id)
        })
        .await
    }

    async fn write_analysis(
        &self,
        request: Request<WriteAnalysisRequest>,
    ) -> RpcResult<WriteAnalysisResponse> {
        self.dispatch_blocking(request, save_analysis).await
    }

    async fn get_run_status(
        &self,
        request: Request<GetRunStatusRequest>,
    ) -> RpcResult<GetRunStatusResponse> {
        self.dispatch_read(request, |_, db, request| {
            status::get_run_status(db, &request)
        })
        .await
    }

    async fn list_cells(&self, request: Request<ListCellsRequest>) -> RpcResult<ListCellsResponse> {
        let session = get_session(&request);
        self.dispatch_read(request, |service, db, request| {
            cells::list_cells(&service.catalog, db, &request, session)
        })
        .await
    }

    async fn get_experiment(
        &self,
        request: Request<GetExperimentRequest>,
    ) -> RpcResult<GetExperimentResponse> {
        self.dispatch_read(request, |service, db, request| {
            detail::get_experiment(&service.planner, &service.results, db, &request)
        })
        .await
    }
}

/// Returns the id of the agent's session in its host, if the gateway sent one.
fn get_session<T>(request: &Request<T>) -> Option<String> {
    let header = request.metadata().get_bin(SESSION_HEADER)?;
    let bytes = header.to_bytes().ok()?;
    trim_non_blank(&String::from_utf8_lossy(&bytes))
        .map(|session| truncate_text(session, MAX_SESSION_BYTES))
}

fn save_analysis(
    service: &Service,
    request: WriteAnalysisRequest,
) -> Result<WriteAnalysisResponse> {
    let experiment_id = request.experiment.trim().to_owned();
    let byte_count = request.content.len() as u32;
    let written = analysis::write_analysis(
        &service.store,
        &experiment_id,
        &request.path,
        request.content,
        request.overwrite,
    )?;

    let relative_path = format!("{}/{}", analysis::DIRECTORY, written.name);
    let confirmation = format!(
        "Saved {relative_path} ({byte_count} bytes) in experiment {experiment_id}. The person \
         finds it on the lab's results page (在结果对比页可看), or with `dsh-eval show`."
    );
    Ok(WriteAnalysisResponse {
        relative_path,
        experiment_id,
        bytes: byte_count,
        created: written.created,
        confirmation,
    })
}
