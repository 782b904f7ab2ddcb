//! The `Lab` methods by which a person or an external orchestrator reads and advances one cell.

use dsh_eval_core::{
    error::{Error, Result},
    model::cell,
    reason::Reason,
    text::trim_non_blank,
};
use dsh_eval_proto::v1::*;
use tonic::{Status, Streaming};

use crate::{
    api::{
        call::Call,
        requests::to_cell_ref,
        service::Service,
        streams::{ResponseStream, UploadReader},
    },
    ledger::operations,
    projection::{cell_messages::to_cell_message, cells},
    store::Db,
};

pub fn get_cell(_: &Service, db: &Db, request: GetCellRequest) -> Result<GetCellResponse> {
    cells::get_cell_record(db, &to_cell_ref(request.cell)?)
}

pub fn materialize_cell(
    call: Call,
    request: MaterializeCellRequest,
) -> ResponseStream<MaterializeCellResponse> {
    let into_message = |tar| MaterializeCellResponse { tar };
    ResponseStream::from_writer(call, into_message, |service, output| {
        operations::materialize_cell(&service.store, to_cell_ref(request.cell)?, output)
    })
}

pub fn read_artifact(
    call: Call,
    request: ReadArtifactRequest,
) -> ResponseStream<ReadArtifactResponse> {
    let into_message = |content| ReadArtifactResponse { content };
    ResponseStream::from_writer(call, into_message, move |service, output| {
        let cell_ref = to_cell_ref(request.cell)?;
        operations::read_artifact(
            &service.store,
            &cell_ref,
            &request.path,
            request.attempt,
            output,
        )
    })
}

pub fn fail_cell(service: &Service, request: FailCellRequest) -> Result<FailCellResponse> {
    let outcome = match request.outcome() {
        Outcome::Failed => cell::Outcome::Failed,
        Outcome::Rejected => cell::Outcome::Rejected,
        Outcome::Timeout => cell::Outcome::Timeout,
        Outcome::Infrastructure => cell::Outcome::Infrastructure,
        _ => {
            return Err(Error::invalid_argument(
                Reason::OutcomeInvalid,
                "`outcome` must be failed, rejected, timeout or infrastructure",
            ));
        }
    };

    let cell_ref = to_cell_ref(request.cell)?;
    let cell = operations::fail_cell(&service.store, cell_ref, outcome, &request.reason)?;
    Ok(FailCellResponse {
        cell: Some(to_cell_message(&cell)),
    })
}

pub async fn submit_cell(
    call: Call,
    mut messages: Streaming<SubmitCellRequest>,
) -> Result<SubmitCellResponse, Status> {
    // The first message has the arguments.
    let SubmitCellRequest {
        cell,
        to,
        json,
        checkpoint,
        tar,
    } = messages.message().await?.unwrap_or_default();
    let upload = UploadReader::new(tar, messages, |message| message.tar);

    let submit = move |service: &Service| {
        let cell_ref = to_cell_ref(cell)?;
        let target_state = trim_non_blank(&to).map(Into::into);
        operations::submit_output(
            &service.store,
            cell_ref,
            target_state,
            &json,
            &checkpoint,
            upload,
        )
    };
    let submitted = call.run_blocking(submit).await?;
    Ok(SubmitCellResponse {
        written: submitted.written,
        artifacts: submitted.artifacts,
        checkpoint: submitted.checkpoint,
    })
}

pub fn transition_cell(
    service: &Service,
    request: TransitionCellRequest,
) -> Result<TransitionCellResponse> {
    let cell_ref = to_cell_ref(request.cell)?;
    let (changed, cell) =
        operations::transition_cell(&service.store, cell_ref, request.to.into(), &request.note)?;
    Ok(TransitionCellResponse {
        changed,
        cell: Some(to_cell_message(&cell)),
    })
}

pub fn annotate_cell(
    service: &Service,
    request: AnnotateCellRequest,
) -> Result<AnnotateCellResponse> {
    let cell_ref = to_cell_ref(request.cell)?;
    let added =
        operations::annotate_cell(&service.store, cell_ref, request.ns, &request.payload_json)?;
    Ok(AnnotateCellResponse { added })
}

pub async fn archive_cell(
    call: Call,
    mut messages: Streaming<ArchiveCellRequest>,
) -> Result<ArchiveCellResponse, Status> {
    // The first message has the arguments.
    let ArchiveCellRequest { cell, tar } = messages.message().await?.unwrap_or_default();
    let upload = UploadReader::new(tar, messages, |message| message.tar);

    let cell = call
        .run_blocking(|service| {
            operations::archive_cell(&service.store, to_cell_ref(cell)?, upload)
        })
        .await?;
    Ok(ArchiveCellResponse {
        cell: Some(to_cell_message(&cell)),
    })
}
