//! The order of a bundle's parts, and its top-level files.

use std::{
    collections::BTreeMap,
    io::Write,
    mem,
    path::{Path, PathBuf},
};

use dsh_eval_core::{
    clock,
    contract::{ids::is_id, plan::parse_plan},
    dataset::descriptor::VISIBLE,
    error::Result,
    files::{archive, scrub::Scrubber},
    model::run::Run,
};
use dsh_eval_proto::{
    json::to_json,
    v1::{ExportRunRequest, GetReportResponse},
};
use dsh_eval_view::report_tables;
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    cells, dataset,
    output::BundleOutput,
    source::{CriteriaByTask, ExportSource, select_layers},
};
use crate::{
    design::analysis,
    store::{
        Db,
        format::{StoredMachine, StoredPin, StoredPlanOrigin},
    },
    transfer::{
        context::TransferContext,
        layout::{EXPERIMENT_SCHEMA, WEIGHTS_FILE},
        rows, run_record,
    },
};

const METHODOLOGY_TEMPLATE: &str = "# Methodology\n\n\
    For the person who publishes this run: say why these tasks and conditions were chosen, \
    and what the results do not show.\n";

/// Computes a run's report. The caller supplies it, because reports are in a sibling layer.
pub type ReportReader<'a> = &'a dyn Fn(&Db, &Run) -> Result<GetReportResponse>;

/// `manifest.json`. It has two entries for each cell, which as `Value`s would take ten times the
/// memory.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    #[serde(flatten)]
    header: Value,
    #[serde(rename = "nsReport")]
    namespace_reports: Option<Vec<Box<RawValue>>>,
    content_hashes: BTreeMap<String, String>,
}

/// Writes the bundle of `request.run` to `writer` as a tar archive, from one consistent state.
pub fn export_bundle(
    context: TransferContext,
    request: &ExportRunRequest,
    read_report: ReportReader,
    writer: impl Write,
) -> Result<()> {
    let layers = select_layers(request)?;
    context.store.read(|db| {
        let run = db.resolve_run(&request.run)?;
        let source = ExportSource {
            context,
            db,
            experiment: db.get_experiment(run.experiment)?,
            spec: db.get_run_spec(run.key)?,
            run,
            layers,
        };

        let root = get_root_directory(&source)?;
        archive::write_tar(writer, Scrubber::no_op(), &mut |sink| {
            write_parts(&source, read_report, &mut BundleOutput::new(&root, sink))
        })
    })
}

/// Returns `<run id>-bundle`, inside the plan's `exports` directory if that is a safe path.
fn get_root_directory(source: &ExportSource) -> Result<PathBuf> {
    let plan = parse_plan(
        "plan.json",
        &source.db.get_plan_file(source.experiment.key)?,
    )?;
    let exports_directory = plan
        .get_text("/exports")
        .filter(|path| path.split('/').all(is_id))
        .unwrap_or_default();
    Ok(Path::new(exports_directory).join(format!("{}-bundle", source.run.id)))
}

fn write_parts(
    source: &ExportSource,
    read_report: ReportReader,
    output: &mut BundleOutput,
) -> Result<()> {
    let ExportSource {
        db,
        experiment,
        run,
        spec,
        ..
    } = source;
    output.write_json(
        "run.json",
        &run_record::encode_run(db, experiment, run, spec)?,
    )?;
    output.write_file("methodology.md", METHODOLOGY_TEMPLATE.as_bytes())?;
    write_conditions(source, output)?;
    write_experiment(source, output)?;

    let layer_entries = dataset::write_shared_layers(source, output)?;
    let criteria = dataset::write_tasks(source, output)?;
    let namespace_reports = cells::write_cells(source, &criteria, output)?;
    write_weights(source, &criteria, output)?;
    write_report(read_report(db, run)?, output)?;

    let pin = &experiment.record.pin;
    let hidden_layers = source.layers.iter().filter(|layer| **layer != VISIBLE);
    let mut manifest = Manifest {
        header: json!({
            "runId": run.id,
            "exportedAt": clock::get_current_time(),
            "templateName": run.meta.template_name,
            "stateMachine": StoredMachine::from(&spec.machine),
            "snapshot": {"repo": pin.registry, "commit": pin.commit, "dataset": pin.set},
            "layers": layer_entries,
            "guardedLayers": Vec::from_iter(hidden_layers),
        }),
        namespace_reports: None,
        content_hashes: mem::take(&mut output.content_hashes),
    };
    if !run.meta.expected_sources.is_empty() {
        manifest.namespace_reports = Some(namespace_reports);
    }
    output.write_json("manifest.json", &manifest)
}

/// Writes the declarations of the conditions as they were at approval.
fn write_conditions(source: &ExportSource, output: &mut BundleOutput) -> Result<()> {
    for subject in source.spec.subjects.iter().chain(&source.spec.judges) {
        if !subject.document.is_null() && is_id(&subject.id) {
            output.write_json(
                &format!("conditions/{}.json", subject.id),
                &subject.document,
            )?;
        }
    }
    Ok(())
}

/// Writes the files of the experiment's directory in the TypeScript layout.
fn write_experiment(source: &ExportSource, output: &mut BundleOutput) -> Result<()> {
    let ExportSource { db, experiment, .. } = source;
    let Some(id) = experiment.public_id() else {
        return Ok(());
    };

    let record = &experiment.record;
    let meta = json!({
        "schema": EXPERIMENT_SCHEMA,
        "experimentId": id,
        "name": record.name,
        "originSession": record.origin_session,
        "createdAt": clock::format_iso(experiment.created_at),
        "dataset": StoredPin::from(&record.pin),
        "source": record.source.as_ref().map(StoredPlanOrigin::from),
    });
    output.write_json("meta.json", &meta)?;
    output.write_file("plan.json", &db.get_plan_file(experiment.key)?)?;

    for name in db.list_analysis_names(experiment.key)? {
        let content = db.find_analysis(experiment.key, &name)?.unwrap_or_default();
        output.write_file(&format!("{}/{name}", analysis::DIRECTORY), &content)?;
    }
    Ok(())
}

fn write_weights(
    source: &ExportSource,
    criteria_by_task: &CriteriaByTask,
    output: &mut BundleOutput,
) -> Result<()> {
    let mut weight_rows = Vec::new();
    for (task, criteria) in criteria_by_task {
        for criterion in criteria {
            weight_rows.push(rows::build_weight_row(task, criterion));
        }
    }
    if weight_rows.is_empty() {
        return Ok(());
    }

    let pin = &source.experiment.record.pin;
    let table = json!({
        "schema": "dataseek.rubric-weights/1",
        "dataset": pin.set,
        "commit": pin.commit,
        "tasks": Vec::from_iter(criteria_by_task.keys()),
        "criteria": weight_rows,
        "planStages": source.spec.run_meta["stages"],
    });
    output.write_json(WEIGHTS_FILE, &table)
}

fn write_report(report: GetReportResponse, output: &mut BundleOutput) -> Result<()> {
    let run_row = report.run.unwrap_or_default();
    let results = report.results.unwrap_or_default();
    output.write_json("report/report.json", &to_json(&results))?;

    let tables = report_tables::build_tables(&run_row, &results);
    let summary = report_tables::render_markdown(&run_row.name, &tables);
    output.write_file("report/summary.md", summary.as_bytes())
}
