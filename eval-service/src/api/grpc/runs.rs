//! The `Lab` methods that start, watch, change and close a run.

use std::time::Duration;

use dsh_eval_core::{error::Result, model::run};
use dsh_eval_proto::v1::*;
use tokio::sync::watch;
use tonic::Status;

use crate::{
    api::{
        call::Call,
        requests,
        service::Service,
        streams::{MessageSender, ResponseStream},
    },
    design::edit,
    ledger::closure,
    projection::{
        operation_messages::to_finalized_message, run_messages::to_closure_message, status,
    },
    runner::{approval, control, reopen},
    store::Db,
};

/// The author that a closure through gRPC records.
const CLOSURE_AUTHOR: &str = "cli";
const WATCH_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub fn start_run(service: &Service, request: StartRunRequest) -> Result<StartRunResponse> {
    let options = requests::to_run_options(request.options.unwrap_or_default());
    let run = approval::start_run(
        &service.runner,
        &request.experiment,
        options,
        &request.approval,
    )?;
    let counts = service.store.read(|db| db.get_run_counts(run.key))?;
    Ok(StartRunResponse {
        cells: counts.total(),
        run_id: run.id,
    })
}

/// Streams a run's progress. `job_ends` changes when a job ends, so the last update has no delay.
pub async fn watch_run(
    call: Call,
    request: WatchRunRequest,
    job_ends: watch::Receiver<()>,
) -> Result<ResponseStream<WatchRunResponse>, Status> {
    let run = call
        .read_store(move |_, db| db.resolve_run(&request.run))
        .await?;
    Ok(ResponseStream::from_task(|sender| {
        send_updates(call, run.id, job_ends, sender)
    }))
}

pub fn cancel_run(service: &Service, request: CancelRunRequest) -> Result<CancelRunResponse> {
    let run_id = control::cancel_run(&service.runner, &request.run)?;
    Ok(CancelRunResponse { run_id })
}

pub fn resume_run(service: &Service, request: ResumeRunRequest) -> Result<ResumeRunResponse> {
    let run = reopen::resume_run(&service.runner, &request.run, request.max_tokens)?;
    Ok(ResumeRunResponse {
        run_id: run.run_id,
        open: run.cell_count,
    })
}

pub fn retry_cells(service: &Service, request: RetryCellsRequest) -> Result<RetryCellsResponse> {
    let run = reopen::retry_cells(&service.runner, requests::to_retry_request(request))?;
    Ok(RetryCellsResponse {
        run_id: run.run_id,
        cells: run.cell_count,
    })
}

pub fn rescore_run(service: &Service, request: RescoreRunRequest) -> Result<RescoreRunResponse> {
    let run = reopen::rescore_run(&service.runner, requests::to_rescore_request(request))?;
    Ok(RescoreRunResponse {
        run_id: run.run_id,
        cells: run.cell_count,
    })
}

pub fn finalize_run(service: &Service, request: FinalizeRunRequest) -> Result<FinalizeRunResponse> {
    control::finalize_run(&service.store, &request.run).map(to_finalized_message)
}

pub fn close_run(service: &Service, request: CloseRunRequest) -> Result<CloseRunResponse> {
    let exit = match request.exit() {
        ClosureExit::Final => run::ClosureExit::Final,
        ClosureExit::Flagged => run::ClosureExit::Flagged,
        ClosureExit::Unreviewed => run::ClosureExit::Unreviewed,
        ClosureExit::Void => run::ClosureExit::Void,
        ClosureExit::Unspecified => return Err(closure::create_unknown_exit_error()),
    };
    let (run_id, closure) = closure::close_run(
        &service.store,
        &request.run,
        exit,
        &request.reason,
        CLOSURE_AUTHOR,
    )?;
    Ok(CloseRunResponse {
        run_id,
        closure: Some(to_closure_message(&closure)),
    })
}

pub fn set_archived(service: &Service, request: SetArchivedRequest) -> Result<SetArchivedResponse> {
    edit::set_archived(&service.store, &request.run, request.archived)?;
    Ok(SetArchivedResponse {})
}

pub fn get_report(
    service: &Service,
    db: &Db,
    request: GetReportRequest,
) -> Result<GetReportResponse> {
    let run = db.resolve_run(&request.run)?;
    service.results.get_report(db, &run, request.gate.as_ref())
}

/// Sends each change of a run's progress, until the run stops.
async fn send_updates(
    call: Call,
    run_id: String,
    mut job_ends: watch::Receiver<()>,
    sender: MessageSender<WatchRunResponse>,
) -> Result<(), Status> {
    let mut last_message = None;
    loop {
        let run_id = run_id.clone();
        let update = call
            .read_store(move |_, db| status::get_watch_update(db, &run_id))
            .await?;
        if last_message.as_ref() != Some(&update.message) {
            last_message = Some(update.message.clone());
            // The send fails only if the stream was dropped, which aborts this task.
            let _ = sender.send(Ok(update.message)).await;
        }
        if !update.is_in_progress {
            return Ok(());
        }

        let _ = tokio::time::timeout(WATCH_POLL_INTERVAL, job_ends.changed()).await;
    }
}
