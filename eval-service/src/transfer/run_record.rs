//! The record of a run, in bundles (`run.json`) and in the TypeScript ledger.

use std::collections::{BTreeMap, HashMap, HashSet};

use dsh_eval_core::{
    clock::{self, Millis},
    contract::{
        condition::{self, Condition},
        diff,
        hash::hash_condition,
        secrets,
        verdict::VerdictSource,
    },
    dataset::{manifest::Stage, pin::Pin},
    error::Result,
    model::{
        annotation::Annotation,
        cell::Cell,
        confinement::Confinement,
        experiment::Experiment,
        harness::HarnessDefinition,
        run::{Closure, ClosureExit, ConditionSummary, Run, RunMeta},
        snapshot::{RunSpec, SetCommands},
        subject::Subject,
    },
    text::truncate_text,
};
use dsh_eval_proto::json::to_json_number;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    json::{
        iterate_array, read_optional_text, read_stored, read_stored_array, read_text, read_time,
    },
    layout::EXTENSION_KEY,
};
use crate::store::{
    Db,
    format::{StoredDiagnostic, StoredMachine, StoredStage, convert_each},
};

const MAX_LISTED_CELL_IDS: usize = 10;
const MAX_LISTED_WARNINGS: usize = 5;
const MAX_HARNESS_NAME_BYTES: usize = 100;
const SHA256_HEX_LENGTH: usize = 64;
const CLOSURE_NAMESPACE: &str = "eval-closure";
const ARCHIVE_NAMESPACE: &str = "eval-archive";

/// The fields of a run that only this implementation records.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RunExtension<'a> {
    pub confinement: Option<Confinement>,
    pub lacks_rubrics: bool,
    pub tokens: u64,
    pub stages: Vec<StoredStage<'a>>,
    /// By task id.
    pub clusters: BTreeMap<String, String>,
    /// The experiment's name, which a run without an experiment needs.
    pub name: Option<String>,
}

/// Whether a run was closed or archived.
pub struct RunLifecycle {
    /// Oldest first.
    pub closures: Vec<Closure>,
    pub archived: bool,
}

/// Builds `run.json`. It omits the harness definitions, because they hold local paths.
pub fn encode_run(db: &Db, experiment: &Experiment, run: &Run, spec: &RunSpec) -> Result<Value> {
    let meta = &run.meta;
    let pin = &experiment.record.pin;
    let cell_ids = db.list_cell_ids_in_execution_order(run.key)?;
    let warnings: Vec<StoredDiagnostic> = convert_each(&meta.warnings);

    let mut annotations: Vec<Value> = db
        .list_closures(run.key)?
        .iter()
        .map(encode_closure)
        .collect();
    if run.archived {
        annotations.push(encode_archival(clock::get_current_time()));
    }

    let extension = RunExtension {
        confinement: meta.confinement,
        lacks_rubrics: meta.lacks_rubrics,
        tokens: run.tokens,
        stages: convert_each(&spec.stages),
        clusters: db.get_task_clusters(run.key)?.into_iter().collect(),
        name: Some(experiment.record.name.clone()),
    };
    Ok(json!({
        "id": run.id,
        "createdAt": meta.started_at,
        "state": if run.closure.is_some() { "closed" } else { "active" },
        "meta": {
            "evalVersion": meta.eval_version,
            "experimentId": experiment.public_id(),
            "planSha": meta.plan_sha,
            "registry": pin.registry,
            "datasetId": pin.set,
            "commit": pin.commit,
            "snapshot": {"repo": pin.registry, "commit": pin.commit, "datasetId": pin.set},
            "conditions": encode_subjects(&spec.subjects),
            "judge": {"conditions": encode_subjects(&spec.judges), "samples": spec.judge_samples},
            "order": {"seed": meta.seed, "sequence": cell_ids},
            "concurrency": spec.concurrency,
            "stages": spec.run_meta["stages"],
            "budget": {"activeMinutes": to_json_number(meta.active_minutes), "turns": meta.turns},
            "expectedNs": meta.expected_sources,
            "startedAt": meta.started_at,
            "subset": {"totalCells": meta.planned_cells, "selectedCells": cell_ids.len()},
            "warnings": warnings,
        },
        "originSession": experiment.record.origin_session,
        "templateName": meta.template_name,
        "stateMachine": StoredMachine::from(&spec.machine),
        "annotations": annotations,
        EXTENSION_KEY: extension,
    }))
}

/// Whether this implementation wrote `record`, rather than the TypeScript one.
pub fn is_native_record(record: &Value) -> bool {
    record[EXTENSION_KEY].is_object()
}

/// Returns the defaults if `record` has no valid extension.
pub fn read_extension(record: &Value) -> RunExtension<'static> {
    RunExtension::deserialize(&record[EXTENSION_KEY]).unwrap_or_default()
}

pub fn read_pin(record: &Value) -> Pin {
    let meta = &record["meta"];
    let read_key = |key: &str| read_text(meta.get(key).unwrap_or(&meta["snapshot"][key]));
    Pin {
        registry: read_text(&meta["registry"]),
        set: read_key("datasetId"),
        commit: read_key("commit"),
    }
}

pub fn read_start_time(record: &Value) -> Millis {
    read_time(&record["meta"]["startedAt"])
        .or_else(|| read_time(&record["createdAt"]))
        .unwrap_or_default()
}

/// Reads a condition that ran elsewhere. It has no harness here, and may lack its declaration.
pub fn read_subject(entry: &Value) -> Option<Subject> {
    let mut document = entry["condition"].clone();
    secrets::remove_secrets(&mut document);
    let condition = match Condition::deserialize(&document) {
        Ok(condition) => condition,
        Err(_) => {
            let harness_name = read_text(&document["harness"]["name"]);
            Condition::deserialize(condition::create_default_declaration(&harness_name)).ok()?
        }
    };
    let sha = match entry["sha"].as_str() {
        Some(sha) => truncate_text(sha, SHA256_HEX_LENGTH),
        None => hash_condition(&entry["condition"]),
    };

    Some(Subject {
        id: read_text(entry.get("id")?),
        sha,
        harness: HarnessDefinition {
            name: truncate_text(&condition.harness.name, MAX_HARNESS_NAME_BYTES),
            ..HarnessDefinition::default()
        },
        program_hash: String::new(),
        document,
        condition,
    })
}

/// Reads a run's spec, without its prompts.
pub fn read_spec(record: &Value, subjects: Vec<Subject>, stages: Vec<Stage>) -> RunSpec {
    let meta = &record["meta"];
    let judge_samples = meta["judge"]["samples"].as_u64().unwrap_or(1) as u32;
    let mut judges = Vec::new();
    if judge_samples > 0 {
        judges.extend(iterate_array(&meta["judge"]["conditions"]).filter_map(read_subject));
    }

    RunSpec {
        machine: read_stored::<StoredMachine, _>(&record["stateMachine"]).unwrap_or_default(),
        run_meta: json!({"stages": meta["stages"]}),
        stages,
        prompts: HashMap::new(),
        shared_verify: Vec::new(),
        commands: SetCommands::default(),
        subjects,
        judges,
        judge_samples,
        turns: meta["budget"]["turns"].as_u64().unwrap_or_default() as u32,
        active_minutes: meta["budget"]["activeMinutes"].as_f64().unwrap_or_default(),
        retries: 0,
        concurrency: meta["concurrency"].as_u64().unwrap_or(1) as u32,
        unconfined: false,
        unit: None,
    }
}

/// Reads a run's metadata. `source_hash` identifies the content of the imported record.
pub fn read_meta(
    record: &Value,
    spec: &RunSpec,
    cells: &[&Cell],
    extension: &RunExtension,
    source_hash: String,
) -> RunMeta {
    let meta = &record["meta"];
    let documents: Vec<&Value> = spec
        .subjects
        .iter()
        .map(|subject| &subject.document)
        .filter(|document| !document.is_null())
        .collect();
    let tasks: HashSet<&str> = cells.iter().map(|cell| cell.task.as_str()).collect();
    let reps: HashSet<u32> = cells.iter().map(|cell| cell.rep).collect();
    let planned_cell_count = meta["subset"]["totalCells"]
        .as_u64()
        .unwrap_or(cells.len() as u64);

    let mut warnings = read_stored_array::<StoredDiagnostic, _>(&meta["warnings"]);
    warnings.truncate(MAX_LISTED_WARNINGS);

    RunMeta {
        eval_version: read_text(&meta["evalVersion"]),
        plan_sha: read_text(&meta["planSha"]),
        template_name: read_optional_text(&record["templateName"]),
        started_at: read_start_time(record),
        conditions: spec.subjects.iter().map(ConditionSummary::from).collect(),
        factors: diff::list_factors(&documents),
        task_count: tasks.len() as u32,
        reps: reps.len() as u32,
        seed: meta["order"]["seed"].as_i64().unwrap_or_default(),
        first_cell_ids: iterate_array(&meta["order"]["sequence"])
            .take(MAX_LISTED_CELL_IDS)
            .map(read_text)
            .collect(),
        active_minutes: spec.active_minutes,
        turns: spec.turns.into(),
        expected_sources: iterate_array(&meta["expectedNs"])
            .filter_map(Value::as_str)
            .filter_map(VerdictSource::from_namespace)
            .collect(),
        warnings_total: warnings.len() as u32,
        warnings,
        confinement: extension.confinement,
        planned_cells: planned_cell_count as u32,
        self_judges: spec.list_self_judges(),
        lacks_rubrics: extension.lacks_rubrics,
        imported: Some(source_hash),
    }
}

/// Whether `annotation` closes or archives a run. Older runs have these on a cell.
pub fn is_lifecycle_annotation(annotation: &Annotation) -> bool {
    annotation.ns == CLOSURE_NAMESPACE || annotation.ns == ARCHIVE_NAMESPACE
}

pub fn read_lifecycle(mut annotations: Vec<Annotation>) -> RunLifecycle {
    annotations.retain(is_lifecycle_annotation);
    annotations
        .sort_by_key(|annotation| (annotation.created_at, read_time(&annotation.payload["at"])));

    let archived = annotations
        .iter()
        .rev()
        .find_map(|annotation| annotation.payload["archived"].as_bool());
    RunLifecycle {
        closures: annotations.iter().filter_map(read_closure).collect(),
        archived: archived.unwrap_or(false),
    }
}

fn read_closure(annotation: &Annotation) -> Option<Closure> {
    let payload = &annotation.payload;
    Some(Closure {
        exit: ClosureExit::deserialize(&payload["exit"]).ok()?,
        reason: payload["reason"].as_str().map(str::to_owned),
        at: read_time(&payload["at"]).unwrap_or(annotation.created_at),
        by: read_text(&payload["by"]),
    })
}

fn encode_subjects(subjects: &[Subject]) -> Vec<Value> {
    subjects
        .iter()
        .map(|subject| json!({"id": subject.id, "sha": subject.sha, "condition": subject.document}))
        .collect()
}

fn encode_closure(closure: &Closure) -> Value {
    json!({
        "ns": CLOSURE_NAMESPACE,
        "payload": {
            "kind": "closure",
            "exit": closure.exit,
            "reason": closure.reason,
            "at": clock::format_iso(closure.at),
            "by": closure.by,
        },
        "createdAt": closure.at,
        "by": closure.by,
    })
}

fn encode_archival(now: Millis) -> Value {
    json!({
        "ns": ARCHIVE_NAMESPACE,
        "payload": {"kind": "archive", "archived": true, "at": clock::format_iso(now), "by": "service"},
        "createdAt": now,
        "by": "service",
    })
}
