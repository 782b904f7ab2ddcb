//! `Lab`: the methods that need the operator token. Each delegates to the module of its area.

use dsh_eval_proto::v1::{lab_server::Lab, *};
use tonic::{Request, Response, Streaming};

use super::{cells, dispatch::RpcResult, library, maintenance, plans, runs, tickets};
use crate::api::{audit::Refused, command, handler::Handler, streams::ResponseStream};

#[tonic::async_trait]
impl Lab for Handler {
    type CheckDatasetStream = ResponseStream<CheckDatasetResponse>;
    type WatchRunStream = ResponseStream<WatchRunResponse>;
    type ExportRunStream = ResponseStream<ExportRunResponse>;
    type BackUpStream = ResponseStream<BackUpResponse>;
    type MaterializeCellStream = ResponseStream<MaterializeCellResponse>;
    type ReadArtifactStream = ResponseStream<ReadArtifactResponse>;

    async fn add_dataset(
        &self,
        request: Request<AddDatasetRequest>,
    ) -> RpcResult<AddDatasetResponse> {
        self.dispatch_blocking(request, library::add_dataset).await
    }

    async fn list_datasets(
        &self,
        request: Request<ListDatasetsRequest>,
    ) -> RpcResult<ListDatasetsResponse> {
        self.dispatch_read(request, library::list_datasets).await
    }

    async fn update_dataset(
        &self,
        request: Request<UpdateDatasetRequest>,
    ) -> RpcResult<UpdateDatasetResponse> {
        self.dispatch_blocking(request, library::update_dataset)
            .await
    }

    async fn check_dataset(
        &self,
        request: Request<CheckDatasetRequest>,
    ) -> RpcResult<Self::CheckDatasetStream> {
        Ok(self.dispatch_stream(request, library::check_dataset))
    }

    async fn add_harness(
        &self,
        request: Request<AddHarnessRequest>,
    ) -> RpcResult<AddHarnessResponse> {
        self.dispatch_blocking(request, library::add_harness).await
    }

    async fn list_harnesses(
        &self,
        request: Request<ListHarnessesRequest>,
    ) -> RpcResult<ListHarnessesResponse> {
        self.dispatch_read(request, library::list_harnesses).await
    }

    async fn check_harnesses(
        &self,
        request: Request<CheckHarnessesRequest>,
    ) -> RpcResult<CheckHarnessesResponse> {
        self.dispatch_blocking(request, library::check_harnesses)
            .await
    }

    async fn prepare_login(
        &self,
        request: Request<PrepareLoginRequest>,
    ) -> RpcResult<PrepareLoginResponse> {
        self.dispatch_blocking(request, library::prepare_login)
            .await
    }

    async fn add_conditions(
        &self,
        request: Request<AddConditionsRequest>,
    ) -> RpcResult<AddConditionsResponse> {
        self.dispatch_blocking(request, library::add_conditions)
            .await
    }

    async fn create_condition(
        &self,
        request: Request<CreateConditionRequest>,
    ) -> RpcResult<CreateConditionResponse> {
        self.dispatch_blocking(request, library::create_condition)
            .await
    }

    async fn provision_conditions(
        &self,
        request: Request<ProvisionConditionsRequest>,
    ) -> RpcResult<ProvisionConditionsResponse> {
        self.dispatch_blocking(request, library::provision_conditions)
            .await
    }

    async fn add_plan(&self, request: Request<AddPlanRequest>) -> RpcResult<AddPlanResponse> {
        self.dispatch_blocking(request, plans::add_plan).await
    }

    async fn validate_plan_file(
        &self,
        request: Request<ValidatePlanFileRequest>,
    ) -> RpcResult<ValidatePlanFileResponse> {
        self.dispatch_read(request, plans::validate_plan_file).await
    }

    async fn edit_plan(&self, request: Request<EditPlanRequest>) -> RpcResult<EditPlanResponse> {
        self.dispatch_blocking(request, plans::edit_plan).await
    }

    async fn review_run(&self, request: Request<ReviewRunRequest>) -> RpcResult<ReviewRunResponse> {
        self.dispatch_read(request, plans::review_run).await
    }

    async fn start_run(&self, request: Request<StartRunRequest>) -> RpcResult<StartRunResponse> {
        self.dispatch_blocking(request, runs::start_run).await
    }

    async fn watch_run(
        &self,
        request: Request<WatchRunRequest>,
    ) -> RpcResult<Self::WatchRunStream> {
        let job_ends = self.service.runner.jobs.subscribe_to_job_ends();
        self.dispatch_async(request, |call, request| {
            runs::watch_run(call, request, job_ends)
        })
        .await
    }

    async fn cancel_run(&self, request: Request<CancelRunRequest>) -> RpcResult<CancelRunResponse> {
        self.dispatch_blocking(request, runs::cancel_run).await
    }

    async fn resume_run(&self, request: Request<ResumeRunRequest>) -> RpcResult<ResumeRunResponse> {
        self.dispatch_blocking(request, runs::resume_run).await
    }

    async fn retry_cells(
        &self,
        request: Request<RetryCellsRequest>,
    ) -> RpcResult<RetryCellsResponse> {
        self.dispatch_blocking(request, runs::retry_cells).await
    }

    async fn rescore_run(
        &self,
        request: Request<RescoreRunRequest>,
    ) -> RpcResult<RescoreRunResponse> {
        self.dispatch_blocking(request, runs::rescore_run).await
    }

    async fn finalize_run(
        &self,
        request: Request<FinalizeRunRequest>,
    ) -> RpcResult<FinalizeRunResponse> {
        self.dispatch_blocking(request, runs::finalize_run).await
    }

    async fn close_run(&self, request: Request<CloseRunRequest>) -> RpcResult<CloseRunResponse> {
        self.dispatch_blocking(request, runs::close_run).await
    }

    async fn set_archived(
        &self,
        request: Request<SetArchivedRequest>,
    ) -> RpcResult<SetArchivedResponse> {
        self.dispatch_blocking(request, runs::set_archived).await
    }

    async fn get_report(&self, request: Request<GetReportRequest>) -> RpcResult<GetReportResponse> {
        self.dispatch_read(request, runs::get_report).await
    }

    async fn list_tickets(
        &self,
        request: Request<ListTicketsRequest>,
    ) -> RpcResult<ListTicketsResponse> {
        self.dispatch_read(request, tickets::list_tickets).await
    }

    async fn get_ticket(&self, request: Request<GetTicketRequest>) -> RpcResult<GetTicketResponse> {
        self.dispatch_read(request, tickets::get_ticket).await
    }

    async fn grade_ticket(
        &self,
        request: Request<GradeTicketRequest>,
    ) -> RpcResult<GradeTicketResponse> {
        self.dispatch_blocking(request, tickets::grade_ticket).await
    }

    async fn export_run(
        &self,
        request: Request<ExportRunRequest>,
    ) -> RpcResult<Self::ExportRunStream> {
        Ok(self.dispatch_stream(request, maintenance::export_run))
    }

    async fn import_archive(
        &self,
        request: Request<Streaming<ImportArchiveRequest>>,
    ) -> RpcResult<ImportArchiveResponse> {
        self.dispatch_async(request, maintenance::import_archive)
            .await
    }

    async fn import_plans(
        &self,
        request: Request<ImportPlansRequest>,
    ) -> RpcResult<ImportPlansResponse> {
        self.dispatch_blocking(request, maintenance::import_plans)
            .await
    }

    async fn list_audit(&self, request: Request<ListAuditRequest>) -> RpcResult<ListAuditResponse> {
        self.dispatch_read(request, maintenance::list_audit).await
    }

    async fn back_up(&self, request: Request<BackUpRequest>) -> RpcResult<Self::BackUpStream> {
        Ok(self.dispatch_stream(request, maintenance::back_up))
    }

    async fn prune(&self, request: Request<PruneRequest>) -> RpcResult<PruneResponse> {
        self.dispatch_blocking(request, maintenance::prune_runs)
            .await
    }

    async fn sweep_units(
        &self,
        request: Request<SweepUnitsRequest>,
    ) -> RpcResult<SweepUnitsResponse> {
        maintenance::sweep_units(&self.service, request.into_inner())
            .await
            .map(Response::new)
    }

    async fn get_cell(&self, request: Request<GetCellRequest>) -> RpcResult<GetCellResponse> {
        self.dispatch_read(request, cells::get_cell).await
    }

    async fn materialize_cell(
        &self,
        request: Request<MaterializeCellRequest>,
    ) -> RpcResult<Self::MaterializeCellStream> {
        Ok(self.dispatch_stream(request, cells::materialize_cell))
    }

    async fn read_artifact(
        &self,
        request: Request<ReadArtifactRequest>,
    ) -> RpcResult<Self::ReadArtifactStream> {
        Ok(self.dispatch_stream(request, cells::read_artifact))
    }

    async fn fail_cell(&self, request: Request<FailCellRequest>) -> RpcResult<FailCellResponse> {
        self.dispatch_blocking(request, cells::fail_cell).await
    }

    async fn submit_cell(
        &self,
        request: Request<Streaming<SubmitCellRequest>>,
    ) -> RpcResult<SubmitCellResponse> {
        self.dispatch_async(request, cells::submit_cell).await
    }

    async fn transition_cell(
        &self,
        request: Request<TransitionCellRequest>,
    ) -> RpcResult<TransitionCellResponse> {
        self.dispatch_blocking(request, cells::transition_cell)
            .await
    }

    async fn annotate_cell(
        &self,
        request: Request<AnnotateCellRequest>,
    ) -> RpcResult<AnnotateCellResponse> {
        self.dispatch_blocking(request, cells::annotate_cell).await
    }

    async fn archive_cell(
        &self,
        request: Request<Streaming<ArchiveCellRequest>>,
    ) -> RpcResult<ArchiveCellResponse> {
        self.dispatch_async(request, cells::archive_cell).await
    }

    async fn run_command(
        &self,
        request: Request<RunCommandRequest>,
    ) -> RpcResult<RunCommandResponse> {
        let call = self.create_call(request.extensions());
        let message = command::run_command(self, call, &request.get_ref().line).await?;

        let mut response = Response::new(message);
        if response.get_ref().is_error {
            response.extensions_mut().insert(Refused);
        }
        Ok(response)
    }

    async fn create_lab_link(
        &self,
        _: Request<CreateLabLinkRequest>,
    ) -> RpcResult<CreateLabLinkResponse> {
        let url = format!("{}{}", self.service.url, self.authenticator.create_link());
        Ok(Response::new(CreateLabLinkResponse { url }))
    }
}
