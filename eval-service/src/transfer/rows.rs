//! The rows of a bundle's `results.jsonl`, `usage.jsonl` and `rubric-weights.json`.

use dsh_eval_core::{
    contract::verdict::{self, Verdict, VerdictSource},
    dataset::rubric::{Criterion, CriterionKind},
    model::{
        annotation::Annotation, attempt::Attempt, cell::Cell, observed::is_round_note, run::Run,
    },
};
use dsh_eval_proto::json::to_json_number;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::ledger::transaction::ORCHESTRATOR_NAMESPACE;

/// A row of `rubric-weights.json`.
pub struct TaskCriterion {
    pub task: String,
    pub criterion: Criterion,
}

/// Returns the valid verdicts in the payload of `annotation`.
pub fn read_verdicts(annotation: &Annotation) -> Vec<Verdict> {
    verdict::into_rows(annotation.payload.clone())
        .iter()
        .filter_map(|row| Verdict::from_json(row).ok())
        .collect()
}

/// Builds one row for each verdict on `attempt`, sorted by namespace and criterion.
pub fn build_result_rows(
    run: &Run,
    cell: &Cell,
    attempt: &Attempt,
    annotations: &[Annotation],
    criteria: &[Criterion],
) -> Vec<Value> {
    let condition = run
        .meta
        .conditions
        .iter()
        .find(|condition| condition.id == cell.condition);
    let source_counts = count_criteria_by_source(attempt);
    let tool_calls = attempt
        .observed
        .spent
        .tool_calls
        .map(|count| json!({"count": count as u64}));

    let mut rows = Vec::new();
    for annotation in annotations {
        let Some(source) = VerdictSource::from_namespace(&annotation.ns) else {
            continue;
        };
        let payload = &annotation.payload;
        let judge = payload.get("judgeCondition").map(|judge_id| {
            json!({
                "condition": judge_id,
                "model": payload["judgeModel"],
                "selfJudged": payload["selfJudged"],
                "sample": payload["sample"],
            })
        });

        for verdict in read_verdicts(annotation) {
            let criterion = criteria
                .iter()
                .find(|criterion| criterion.id == verdict.criterion);
            let required = json!({
                "task": cell.task,
                "condition": cell.condition,
                "conditionSha": condition.map(|condition| &condition.sha),
                "rep": cell.rep,
                "attempt": attempt.number,
                "stage": null,
                "ns": source,
                "criterion": verdict.criterion,
                "pass": verdict.pass,
            });
            let optional = json!({
                "ratio": verdict.ratio,
                "weight": criterion.map(|criterion| to_json_number(criterion.weight)),
                "negative": criterion.map(Criterion::is_defect),
                "toolCalls": tool_calls,
                "judge": judge,
                "sources": source_counts,
                "evidence": verdict.evidence,
                "by": verdict.by,
            });
            rows.push(append_non_null(required, optional));
        }
    }
    rows.sort_by_cached_key(|row| {
        ["ns", "criterion"].map(|key| row[key].as_str().map(str::to_owned))
    });
    rows
}

/// Builds one row for each round of the subject. The report counts only the rounds of a scored
/// cell's current attempt.
pub fn build_usage_rows(
    run: &Run,
    cell: &Cell,
    attempt_number: u32,
    annotations: &[Annotation],
) -> Vec<Value> {
    let mut rows = Vec::new();
    for annotation in annotations {
        let round = &annotation.payload;
        if annotation.ns != ORCHESTRATOR_NAMESPACE || !is_round_note(round) {
            continue;
        }

        let required = json!({
            "run": run.id,
            "cell": cell.id,
            "attempt": attempt_number,
            "condition": cell.condition,
            "task": cell.task,
            "stage": round["stage"],
            "round": round["round"],
            "counted": attempt_number == cell.attempt && cell.score.is_some(),
        });
        let optional = json!({
            "reasoning": round["reasoning"],
            "observedModel": round["model"]["observed"],
            "cliVersion": round["cliVersion"],
            "durationMs": round["durationMs"],
            "usage": round["usage"],
            "toolCalls": round["toolCalls"],
            "costUsd": round["costUsd"],
        });
        rows.push(append_non_null(required, optional));
    }
    rows
}

/// Builds the row of a criterion. It holds a hash instead of the statement.
pub fn build_weight_row(task: &str, criterion: &Criterion) -> Value {
    json!({
        "task": task,
        "id": criterion.id,
        "weight": to_json_number(criterion.weight),
        "negative": criterion.is_defect(),
        "kind": criterion.kind,
        "axis": criterion.axis,
        "stages": criterion.stages,
        "veto": criterion.veto,
        "statementHash": criterion.statement_hash(),
    })
}

/// Reads a row that [`build_weight_row`] or the TypeScript implementation wrote.
pub fn read_weight_row(row: &Value) -> Option<TaskCriterion> {
    let task = row["task"].as_str()?;
    let mut weight = row["weight"].as_f64().unwrap_or(1.0);
    if row["negative"] == true {
        weight = -weight.abs();
    }
    // Without a hash, the same id in two tasks need not be the same statement.
    let statement_hash = row["statementHash"].as_str().unwrap_or(task);

    let criterion = Criterion {
        id: row["id"].as_str()?.into(),
        kind: CriterionKind::deserialize(&row["kind"]).unwrap_or(CriterionKind::Objective),
        weight,
        veto: row["veto"] == true,
        statement: String::new(),
        withheld_hash: Some(statement_hash.into()),
        evidence: String::new(),
        note: String::new(),
        axis: row["axis"].as_str().unwrap_or_default().into(),
        stages: Vec::deserialize(&row["stages"]).unwrap_or_default(),
    };
    Some(TaskCriterion {
        task: task.into(),
        criterion,
    })
}

/// Counts the criteria that each source decides, from the highest authority to the lowest.
fn count_criteria_by_source(attempt: &Attempt) -> Map<String, Value> {
    let results = attempt.evidence.compute_results();
    let mut counts = Map::new();
    for source in VerdictSource::ALL.into_iter().rev() {
        let count = results
            .values()
            .filter(|result| result.source == source)
            .count();
        if count > 0 {
            counts.insert(source.namespace().into(), count.into());
        }
    }
    counts
}

/// Appends the members of the object `optional` that are not null to `row`.
fn append_non_null(mut row: Value, optional: Value) -> Value {
    if let Value::Object(members) = optional {
        for (key, value) in members {
            if !value.is_null() {
                row[key] = value;
            }
        }
    }
    row
}
