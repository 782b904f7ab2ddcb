//! A run's cells, as a list and one by one.

use dsh_eval_core::{
    error::{Error, Result},
    model::{annotation::Annotation, cell::Bucket, counts::CellCounts, run::Run},
    reason::Reason,
    text::trim_non_blank,
};
use dsh_eval_proto::{
    json::to_proto_value,
    v1::{self as proto, list_cells_response::View},
};
use dsh_eval_view::{
    page::{self, PageLimit},
    truncation::truncate_field,
};

use super::{
    cell_messages::{self, to_cell_message},
    experiments,
    run_messages::{to_bucket_counts, to_state_message},
};
use crate::{
    dataset::catalog::Catalog,
    ledger::operations::{self, CellRef},
    store::{Db, format::encode_attempt},
};

const MAX_ANNOTATIONS: usize = 200;

/// Returns one page of a run's cells, or of the experiments if `request` names no run.
pub fn list_cells(
    catalog: &Catalog,
    db: &Db,
    request: &proto::ListCellsRequest,
    session: Option<String>,
) -> Result<proto::ListCellsResponse> {
    let page = PageLimit::new(request.limit)?;
    let view = match trim_non_blank(&request.run_id) {
        Some(run_id) => {
            let run = db.require_run(run_id)?;
            View::Cells(list_run_cells(db, &run, request, page)?)
        }
        None => {
            let cursor = &request.cursor;
            View::Experiments(experiments::list_experiments(
                catalog, db, page, cursor, session,
            )?)
        }
    };
    Ok(proto::ListCellsResponse { view: Some(view) })
}

/// Returns a cell with its attempts and annotations. It is for operators only.
pub fn get_cell_record(db: &Db, cell_ref: &CellRef) -> Result<proto::GetCellResponse> {
    let (_, cell) = operations::resolve_cell_ref(db, cell_ref)?;
    let annotations = db.list_annotations(&cell, MAX_ANNOTATIONS)?;

    let mut attempts = Vec::new();
    for attempt in db.list_attempts(&cell)? {
        attempts.push(to_proto_value(encode_attempt(&attempt)));
    }

    Ok(proto::GetCellResponse {
        cell: Some(to_cell_message(&cell)),
        attempts,
        annotations: annotations.into_iter().map(to_annotation_message).collect(),
    })
}

fn list_run_cells(
    db: &Db,
    run: &Run,
    request: &proto::ListCellsRequest,
    page: PageLimit,
) -> Result<proto::CellPage> {
    let task = trim_non_blank(&request.task);
    let condition = trim_non_blank(&request.condition);
    let bucket = parse_bucket_filter(request.bucket)?;

    // The scope is the cells that pass the task and condition filters.
    let mut scope_rows = db.list_condition_counts(run.key)?;
    let run_counts = CellCounts::from_parts(&scope_rows);
    let mut index_range = 0..u32::MAX;
    if let Some(task) = task {
        scope_rows = db.list_task_counts(run.key, task)?;
        index_range = db
            .find_cell_index_range(run.key, task, condition)?
            .unwrap_or_default();
    }
    if let Some(condition) = condition {
        scope_rows.retain(|counts| counts.condition == condition);
    }
    let scope_counts = CellCounts::from_parts(&scope_rows);

    let matched_count = match bucket {
        Some(bucket) => scope_counts.count_in_bucket(bucket),
        None => scope_counts.total(),
    };
    let header = proto::CellPage {
        run_id: run.id.clone(),
        state: to_state_message(run).into(),
        filter: Some(proto::cell_page::Filter {
            bucket: request.bucket,
            task: task.map(truncate_field),
            condition: condition.map(truncate_field),
        }),
        total: run_counts.total(),
        matched: matched_count,
        buckets: to_bucket_counts(&run_counts),
        ..Default::default()
    };

    index_range.start = index_range.start.max(page::parse_cursor(&request.cursor)?);
    // If every cell in scope is in the bucket, the query is faster without that filter.
    let bucket = bucket.filter(|_| matched_count < scope_counts.total());
    let cells = db.list_cells(
        run.key,
        index_range,
        bucket,
        condition,
        page.get_fetch_count(),
    )?;
    Ok(page.build_response(
        &cells,
        cell_messages::format_cursor,
        |cells, next_cursor| proto::CellPage {
            cells: cells.iter().map(to_cell_message).collect(),
            next_cursor,
            ..header.clone()
        },
    ))
}

fn parse_bucket_filter(number: i32) -> Result<Option<Bucket>> {
    match proto::Bucket::try_from(number) {
        Ok(proto::Bucket::Unspecified) => Ok(None),
        Ok(proto::Bucket::Ready) => Ok(Some(Bucket::Ready)),
        Ok(proto::Bucket::Scheduled) => Ok(Some(Bucket::Scheduled)),
        Ok(proto::Bucket::Blocked) => Ok(Some(Bucket::Blocked)),
        Ok(proto::Bucket::Active) => Ok(Some(Bucket::Active)),
        Ok(proto::Bucket::Done) => Ok(Some(Bucket::Done)),
        Err(_) => Err(Error::invalid_argument(
            Reason::BucketInvalid,
            "`bucket` must be one of ready, scheduled, blocked, active, done",
        )),
    }
}

fn to_annotation_message(annotation: Annotation) -> proto::get_cell_response::Annotation {
    proto::get_cell_response::Annotation {
        attempt: annotation.attempt,
        ns: annotation.ns,
        payload: Some(to_proto_value(annotation.payload)),
        created_at: annotation.created_at,
        by: annotation.by,
    }
}
