//! The gRPC methods that the command line calls. To call another method, add it below.

use dsh_eval_proto::v1;
use prost::{Message, Name};

/// One of eval-service's gRPC services.
#[derive(Clone, Copy)]
pub enum GrpcService {
    /// The methods of the model tools, which accept either token.
    DshEval,
    /// All other methods, which require the operator token.
    Lab,
}

/// The request of a gRPC method. The request of the method `X` is named `XRequest`.
pub trait MethodRequest: Message + Name {
    const SERVICE: GrpcService;
    type Response: Message + Default;
}

/// The request of a method with one request and one response.
pub trait Unary: MethodRequest {}

/// The request of a method that streams its responses.
pub trait ServerStreaming: MethodRequest {}

/// The request of a method that streams its requests.
pub trait ClientStreaming: MethodRequest {}

/// Identifies a gRPC method without a type parameter.
#[derive(Clone, Copy)]
pub struct Method {
    pub service: GrpcService,
    request_name: &'static str,
}

impl Method {
    /// Returns the method whose request is `R`.
    pub fn from_request<R: MethodRequest>() -> Self {
        Self {
            service: R::SERVICE,
            request_name: R::NAME,
        }
    }

    /// Returns the method's HTTP path, such as `/dsheval.v1.Lab/GetCell`.
    pub fn to_path(self) -> String {
        let service_name = match self.service {
            GrpcService::DshEval => v1::dsh_eval_server::SERVICE_NAME,
            GrpcService::Lab => v1::lab_server::SERVICE_NAME,
        };
        let method_name = self.request_name.trim_suffix("Request");
        format!("/{service_name}/{method_name}")
    }
}

macro_rules! declare_methods {
    ($service:ident, $kind:ident: $($request:ident => $response:ident,)*) => {$(
        impl MethodRequest for v1::$request {
            const SERVICE: GrpcService = GrpcService::$service;
            type Response = v1::$response;
        }

        impl $kind for v1::$request {}
    )*};
}

declare_methods! { DshEval, Unary:
    DraftPlanRequest => DraftPlanResponse,
    GetExperimentRequest => GetExperimentResponse,
    GetRunStatusRequest => GetRunStatusResponse,
    ListCellsRequest => ListCellsResponse,
    ListConditionsRequest => ListConditionsResponse,
    ValidatePlanRequest => ValidatePlanResponse,
}

declare_methods! { Lab, Unary:
    AddConditionsRequest => AddConditionsResponse,
    AddDatasetRequest => AddDatasetResponse,
    AddHarnessRequest => AddHarnessResponse,
    AddPlanRequest => AddPlanResponse,
    AnnotateCellRequest => AnnotateCellResponse,
    CancelRunRequest => CancelRunResponse,
    CheckHarnessesRequest => CheckHarnessesResponse,
    CloseRunRequest => CloseRunResponse,
    CreateConditionRequest => CreateConditionResponse,
    CreateLabLinkRequest => CreateLabLinkResponse,
    FailCellRequest => FailCellResponse,
    FinalizeRunRequest => FinalizeRunResponse,
    GetCellRequest => GetCellResponse,
    GetReportRequest => GetReportResponse,
    GetTicketRequest => GetTicketResponse,
    GradeTicketRequest => GradeTicketResponse,
    ImportPlansRequest => ImportPlansResponse,
    ListAuditRequest => ListAuditResponse,
    ListDatasetsRequest => ListDatasetsResponse,
    ListHarnessesRequest => ListHarnessesResponse,
    ListTicketsRequest => ListTicketsResponse,
    PrepareLoginRequest => PrepareLoginResponse,
    ProvisionConditionsRequest => ProvisionConditionsResponse,
    PruneRequest => PruneResponse,
    RescoreRunRequest => RescoreRunResponse,
    ResumeRunRequest => ResumeRunResponse,
    RetryCellsRequest => RetryCellsResponse,
    ReviewRunRequest => ReviewRunResponse,
    StartRunRequest => StartRunResponse,
    SweepUnitsRequest => SweepUnitsResponse,
    TransitionCellRequest => TransitionCellResponse,
    UpdateDatasetRequest => UpdateDatasetResponse,
    ValidatePlanFileRequest => ValidatePlanFileResponse,
}

declare_methods! { Lab, ServerStreaming:
    BackUpRequest => BackUpResponse,
    CheckDatasetRequest => CheckDatasetResponse,
    ExportRunRequest => ExportRunResponse,
    MaterializeCellRequest => MaterializeCellResponse,
    ReadArtifactRequest => ReadArtifactResponse,
    WatchRunRequest => WatchRunResponse,
}

declare_methods! { Lab, ClientStreaming:
    ArchiveCellRequest => ArchiveCellResponse,
    ImportArchiveRequest => ImportArchiveResponse,
    SubmitCellRequest => SubmitCellResponse,
}
