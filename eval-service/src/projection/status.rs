//! A run's status, for `eval_run_status` and `WatchRun`.

use dsh_eval_core::{
    error::Result,
    model::{counts::CellCounts, experiment::Experiment, run::Run},
};
use dsh_eval_proto::v1::{
    self as proto, ExperimentStatus,
    get_run_status_response::{Buckets, Meta, meta::Order},
};
use dsh_eval_view::{
    page::{self, PageLimit},
    truncation::convert_first,
    validation::to_diagnostic_message,
};

use super::{
    cell_messages::{self, to_cell_status_message},
    progress::{RunProgress, describe_next_step},
    report_messages::to_source_message,
    run_messages::{to_closure_message, to_run_condition_message, to_state_message},
};
use crate::store::Db;

/// One sample of a watched run.
pub struct WatchUpdate {
    pub message: proto::WatchRunResponse,
    /// Whether the run can still change without an operator's action.
    pub is_in_progress: bool,
}

/// Returns a run's status, with one page of its cells.
pub fn get_run_status(
    db: &Db,
    request: &proto::GetRunStatusRequest,
) -> Result<proto::GetRunStatusResponse> {
    let page = PageLimit::new(request.limit)?;
    let run = db.require_run(request.run_id.trim())?;
    let experiment = db.get_experiment(run.experiment)?;
    let progress = RunProgress::load(db, &run)?;
    let counts = &progress.counts;

    let header = proto::GetRunStatusResponse {
        run_id: run.id.clone(),
        status: progress.status.into(),
        progress: Some(progress.to_message()),
        results_ready: counts.done == counts.total()
            && progress.status != ExperimentStatus::Cancelled,
        tokens: (run.tokens > 0).then_some(run.tokens),
        next: describe_next_step(progress.status, &experiment.id, Some(&run.id)),
        experiment_id: experiment.public_id().map(str::to_owned),
        status_detail: progress.detail,
        state: to_state_message(&run).into(),
        template_name: run.meta.template_name.clone(),
        created_at: run.meta.started_at,
        meta: Some(to_meta_message(experiment, &run, counts)),
        buckets: Some(Buckets {
            ready: counts.ready,
            active: counts.active,
            done: counts.done,
            scheduled: 0,
            blocked: 0,
        }),
        stalled_minutes: progress.stalled_minutes,
        closure: run.closure.as_ref().map(to_closure_message),
        ..Default::default()
    };

    let start_index = page::parse_cursor(&request.cursor)?;
    let cells = db.list_cells(
        run.key,
        start_index..u32::MAX,
        None,
        None,
        page.get_fetch_count(),
    )?;
    Ok(page.build_response(
        &cells,
        cell_messages::format_cursor,
        |cells, next_cursor| proto::GetRunStatusResponse {
            cells: cells.iter().map(to_cell_status_message).collect(),
            next_cursor,
            ..header.clone()
        },
    ))
}

/// Returns the current progress of the run `run_id`.
pub fn get_watch_update(db: &Db, run_id: &str) -> Result<WatchUpdate> {
    let run = db.resolve_run(run_id)?;
    let progress = RunProgress::load(db, &run)?;
    let counts = progress.counts;

    let is_running_externally =
        run.job.is_none() && run.closure.is_none() && counts.done < counts.total();
    Ok(WatchUpdate {
        message: proto::WatchRunResponse {
            status: progress.status.into(),
            status_detail: progress.detail,
            ended: counts.done,
            scored: counts.scored,
            total: counts.total(),
        },
        is_in_progress: run.is_live() || is_running_externally,
    })
}

fn to_meta_message(experiment: Experiment, run: &Run, counts: &CellCounts) -> Meta {
    let meta = &run.meta;
    let expected_sources = meta.expected_sources.iter().copied().map(to_source_message);
    Meta {
        plan_sha: Some(meta.plan_sha.clone()),
        eval_version: Some(meta.eval_version.clone()),
        dataset_id: Some(experiment.record.pin.set),
        commit: Some(experiment.record.pin.commit),
        conditions: convert_first(&meta.conditions, usize::MAX, to_run_condition_message),
        order: Some(Order {
            seed: Some(meta.seed),
            sequence: meta.first_cell_ids.clone(),
            sequence_total: counts.total(),
        }),
        started_at: Some(meta.started_at),
        budget: Some(proto::Budget {
            active_minutes: Some(meta.active_minutes),
            turns: Some(meta.turns),
        }),
        expected_ns: expected_sources.map(i32::from).collect(),
        warnings: convert_first(&meta.warnings, usize::MAX, to_diagnostic_message),
        warnings_total: meta.warnings_total,
    }
}
