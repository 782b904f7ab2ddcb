//! One experiment with its results and answers, for `eval_experiment_get`.

use dsh_eval_core::{
    error::{Error, Result},
    model::{
        experiment::{self, Experiment},
        run::{Run, create_not_started_error},
    },
    reason::Reason,
    text::{quote_text, trim_non_blank},
};
use dsh_eval_proto::v1::{self as proto, get_experiment_response::View};
use dsh_eval_view::{
    page::{self, PageLimit},
    truncation::convert_first,
    validation::to_diagnostic_message,
};

use super::{
    cell_messages::{self, to_answer_message},
    experiment_rows::{DRAFT_ID_PREFIX, RowBuilder, to_run_row},
    files,
    progress::{RunProgress, describe_next_step},
    results::ResultsCache,
    run_messages::{to_bucket_counts, to_run_condition_message, to_state_message},
};
use crate::{dataset::catalog::Catalog, design::planner::Planner, store::Db};

const MAX_RUNS: usize = 20;
const MAX_OVERVIEW_RUNS: usize = 12;
const MAX_ANALYSES: usize = 15;

/// An experiment and the selected run: the header of each of its pages.
pub struct ExperimentOverview {
    pub experiment: Experiment,
    /// `None` if the experiment has never been started.
    pub run: Option<Run>,
    pub row: proto::ExperimentRow,
    /// The ids of the experiment's newest runs.
    pub run_ids: Vec<String>,
}

/// An experiment and one of its runs, if it has any.
struct Selection {
    experiment: Experiment,
    run: Option<Run>,
}

/// Returns an experiment with one page of its answers, or a part of the file that `request` names.
pub fn get_experiment(
    planner: &Planner,
    results: &ResultsCache,
    db: &Db,
    request: &proto::GetExperimentRequest,
) -> Result<proto::GetExperimentResponse> {
    let page = PageLimit::new(request.limit)?;
    let selection = select_run(
        db,
        request.experiment.trim(),
        trim_non_blank(&request.run_id),
    )?;
    let experiment = &selection.experiment;
    let offset = request.offset;

    let view = match (
        trim_non_blank(&request.answer),
        trim_non_blank(&request.file),
    ) {
        (Some(answer), file) => {
            let run = selection
                .run
                .ok_or_else(|| create_not_started_error(&experiment.id))?;
            View::File(files::read_answer_file(
                &planner.store,
                db,
                &run,
                answer,
                file,
                offset,
            )?)
        }
        (None, Some(file)) => View::File(files::read_analysis_file(db, experiment, file, offset)?),
        (None, None) if offset != 0 => {
            return Err(Error::invalid_argument(
                Reason::ArgumentOrphaned,
                "`offset` needs `file`; answers are paged with `cursor`",
            ));
        }
        (None, None) => {
            let cursor = &request.cursor;
            View::Detail(build_detail(
                &planner.catalog,
                results,
                db,
                &selection,
                page,
                cursor,
            )?)
        }
    };
    Ok(proto::GetExperimentResponse { view: Some(view) })
}

/// Returns the overview of the run `id`, or of the newest run of the experiment `id`.
pub fn get_overview(catalog: &Catalog, db: &Db, id: &str) -> Result<ExperimentOverview> {
    let is_run_id = db.find_run(id)?.is_some();
    let Selection { experiment, run } = select_run(db, id, is_run_id.then_some(id))?;

    let row = match &run {
        Some(run) => to_run_row(&experiment, run, &RunProgress::load(db, run)?),
        None => RowBuilder::new(catalog, db).build_draft_row(&experiment)?,
    };
    Ok(ExperimentOverview {
        run_ids: db.list_experiment_run_ids(experiment.key, MAX_OVERVIEW_RUNS)?,
        experiment,
        run,
        row,
    })
}

/// Finds the experiment with the experiment id, draft id or run id `id`, and its run `run_id`.
/// The default is its newest run.
fn select_run(db: &Db, id: &str, run_id: Option<&str>) -> Result<Selection> {
    let experiment = match db.find_experiment(id.trim_prefix(DRAFT_ID_PREFIX))? {
        Some(experiment) => experiment,
        None => {
            let run = db
                .find_run(id)?
                .ok_or_else(|| experiment::create_not_found_error(id))?;
            db.get_experiment(run.experiment)?
        }
    };

    let Some(run_id) = run_id else {
        let run = db.list_experiment_runs(experiment.key, 1)?.pop();
        return Ok(Selection { experiment, run });
    };
    let run = db.require_run(run_id)?;
    if run.experiment != experiment.key {
        let message = format!(
            "`run_id` {} is not a run of experiment {}",
            quote_text(&run.id),
            experiment.id
        );
        return Err(Error::not_found(Reason::RunNotFound, message));
    }
    Ok(Selection {
        experiment,
        run: Some(run),
    })
}

fn build_detail(
    catalog: &Catalog,
    results: &ResultsCache,
    db: &Db,
    Selection { experiment, run }: &Selection,
    page: PageLimit,
    cursor: &str,
) -> Result<proto::ExperimentDetail> {
    let mut analysis_names = db.list_analysis_names(experiment.key)?;
    let analysis_total = analysis_names.len() as u32;
    analysis_names.truncate(MAX_ANALYSES);
    let mut header = proto::ExperimentDetail {
        runs: db.list_experiment_run_ids(experiment.key, MAX_RUNS)?,
        runs_total: experiment.run_count,
        analysis: analysis_names,
        analysis_total,
        ..Default::default()
    };

    let mut cells = Vec::new();
    let row = match run {
        Some(run) => {
            let progress = RunProgress::load(db, run)?;
            header.results = Some(results.get_brief_results(db, run, &progress.counts)?);
            header.run = Some(to_run_message(experiment, run, &progress));

            let start_index = page::parse_cursor(cursor)?;
            cells = db.list_cells(
                run.key,
                start_index..u32::MAX,
                None,
                None,
                page.get_fetch_count(),
            )?;
            to_run_row(experiment, run, &progress)
        }
        None => {
            let mut row_builder = RowBuilder::new(catalog, db);
            let row = row_builder.build_draft_row(experiment)?;
            header.notes = row_builder.notes;
            row
        }
    };
    header.next = describe_next_step(row.status(), &experiment.id, row.run_id.as_deref());
    header.experiment = Some(row);

    Ok(page.build_response(
        &cells,
        cell_messages::format_cursor,
        |cells, next_cursor| proto::ExperimentDetail {
            answers: cells.iter().map(to_answer_message).collect(),
            next_cursor,
            ..header.clone()
        },
    ))
}

fn to_run_message(
    experiment: &Experiment,
    run: &Run,
    progress: &RunProgress,
) -> proto::experiment_detail::Run {
    let meta = &run.meta;
    proto::experiment_detail::Run {
        run_id: run.id.clone(),
        state: to_state_message(run).into(),
        eval_version: Some(meta.eval_version.clone()),
        commit: Some(experiment.record.pin.commit.clone()),
        started_at: Some(meta.started_at),
        conditions: convert_first(&meta.conditions, usize::MAX, to_run_condition_message),
        warnings: convert_first(&meta.warnings, usize::MAX, to_diagnostic_message),
        warnings_total: meta.warnings_total,
        buckets: to_bucket_counts(&progress.counts),
        total: progress.counts.total(),
        unreleased: 0,
    }
}
