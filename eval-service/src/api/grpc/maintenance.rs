//! The `Lab` methods that export, import, audit, back up and clean up.

use dsh_eval_core::error::Result;
use dsh_eval_proto::v1::*;
use tonic::{Status, Streaming};

use crate::{
    api::{
        call::Call,
        service::Service,
        status::to_status,
        streams::{ResponseStream, UploadReader},
    },
    maintenance::{backup, prune},
    projection::audit,
    store::Db,
    transfer::{import, repository_plans},
};

pub fn export_run(call: Call, request: ExportRunRequest) -> ResponseStream<ExportRunResponse> {
    let into_message = |tar| ExportRunResponse { tar };
    ResponseStream::from_writer(call, into_message, move |service, output| {
        service.export_bundle(&request, output)
    })
}

pub async fn import_archive(
    call: Call,
    messages: Streaming<ImportArchiveRequest>,
) -> Result<ImportArchiveResponse, Status> {
    let upload = UploadReader::new(Vec::new(), messages, |message| message.tar);
    let imported = call
        .run_blocking(|service| import::import_archive(service.as_transfer_context(), upload))
        .await?;
    Ok(ImportArchiveResponse {
        imported: Some(imported),
    })
}

pub fn import_plans(service: &Service, request: ImportPlansRequest) -> Result<ImportPlansResponse> {
    let imported = repository_plans::import_plans(service.as_transfer_context(), &request)?;
    Ok(ImportPlansResponse {
        imported: Some(imported),
    })
}

pub fn list_audit(_: &Service, db: &Db, request: ListAuditRequest) -> Result<ListAuditResponse> {
    audit::list_entries(db, &request)
}

pub fn back_up(call: Call, _: BackUpRequest) -> ResponseStream<BackUpResponse> {
    let into_message = |tar| BackUpResponse { tar };
    ResponseStream::from_writer(call, into_message, |service, output| {
        backup::write_backup(&service.store, &service.home, &service.catalog, output)
    })
}

pub fn prune_runs(service: &Service, request: PruneRequest) -> Result<PruneResponse> {
    prune::prune_closed_runs(&service.runner, request)
}

pub async fn sweep_units(
    service: &Service,
    request: SweepUnitsRequest,
) -> Result<SweepUnitsResponse, Status> {
    let containers = service
        .host
        .sandboxes
        .require_containers()
        .map_err(to_status)?;
    let retained_units = containers
        .sweep_containers(request.remove_kept)
        .await
        .map_err(to_status)?;

    let messages = retained_units
        .into_iter()
        .map(|unit| sweep_units_response::Kept {
            run: unit.get_label("run"),
            cell: unit.get_label("cell"),
            name: unit.name,
        });
    Ok(SweepUnitsResponse {
        kept: messages.collect(),
    })
}
