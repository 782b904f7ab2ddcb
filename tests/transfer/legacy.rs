//! Importing the state directory, bundles and plans of the original TypeScript implementation.

use dsh_eval_core::contract::hash::{hash_bytes, hash_document};
use serde_json::{Value, json};

use crate::support::{
    fixtures::{borrow_files, repeat_for_tasks},
    repo::{Repo, snapshot_directory},
    *,
};

const EXPERIMENT_ID: &str = "old-20260901-abcd";
const TASK_COUNT: usize = 8;

#[test]
fn legacy_state_directory_is_imported_and_broken_files_are_skipped() {
    let deployment = TestDeployment::new();
    write_legacy_state(&deployment);

    // Import is idempotent and does not modify its source.
    let source_snapshot = snapshot_directory(&deployment.get_path("old"));
    for (source, is_first_import) in [("old", true), ("old/state/eval", false)] {
        let mut command = deployment.create_operator_command(&["import", source, "--json"]);
        let output = command.output().unwrap();
        let imported: Value = serde_json::from_slice(&output.stdout)
            .unwrap_or_else(|_| panic!("{}", format_output(&output)));
        assert_eq!(output.status.code(), Some(1));

        let mut expected_skipped = vec![
            "datasets/registry.json",
            "eval/conditions/empty.json",
            "eval/experiments/newer-20260901-0000/meta.json",
            "mission/runs/run-4.json",
        ];
        if is_first_import {
            expected_skipped.push("mission/runs/run-3/data/t0-a-rep1/attempt-1/solve.md");
        }
        let skipped_paths = get_column(expect_array(&imported["skipped"]), "path");
        assert_eq!(skipped_paths, json!(expected_skipped));
        let created_flags = get_column(expect_array(&imported["runs"]), "created");
        assert_eq!(created_flags, json!(vec![is_first_import; 3]));
    }
    assert_eq!(
        source_snapshot,
        snapshot_directory(&deployment.get_path("old"))
    );

    let listing = deployment.connect_host().call_tool("eval_cells", json!({}));
    for (key, expected) in [
        ("runId", json!(["run-1", "run-2", "run-3"])),
        ("experimentId", json!([EXPERIMENT_ID, EXPERIMENT_ID, null])),
        ("legacy", json!([false, false, true])),
        ("name", json!(["旧", "旧", "first-try"])),
        ("status", json!(["done", "judging", "judging"])),
    ] {
        let column = get_column(expect_array(&listing["rows"]), key);
        assert_eq!(column, expected, "{key}");
    }

    let report = deployment.run_cli(&["report", EXPERIMENT_ID]);
    let conditions = expect_array(&report["conditions"]);
    assert_eq!(get_column(conditions, "mean"), json!([1, 0]));
    assert_eq!(get_column(conditions, "failed"), json!([0, 1]));
    assert_eq!(get_column(conditions, "missing"), json!([0, 1]));
    assert_eq!(report["pairs"][0]["verdict"], "a");
    assert_eq!(report["defects"][0]["id"], "rude");
    assert_eq!(report["spend"][0]["perCell"], 10);
    assert_contains_all(
        &expect_string(&deployment.run_cli_line("report run-2")["answer"]),
        &["Nothing can be concluded", "b was served substitute"],
    );
    assert_contains_all(
        &deployment.run_cli_line("report run-3")["validity"].to_string(),
        &["the rubrics could not be read"],
    );

    for (file_name, expected_content) in [("solve.md", "My answer"), ("src/code.c", "int x;")] {
        let content = deployment.read_answer_file(EXPERIMENT_ID, "t0-a-rep1", file_name);
        assert_eq!(content, expected_content);
    }
    let analysis = deployment.run_cli(&["show", EXPERIMENT_ID, "notes.md"]);
    assert_eq!(analysis["content"], "Notes");

    // The imported experiment can run once its conditions are provisioned.
    deployment.add_shell_conditions("echo right >answer", &[]);
    deployment.assert_cli_fails(
        &["run", EXPERIMENT_ID, "--yes", "--unconfined"],
        &["PROVISION_REQUIRED"],
    );
    deployment.run_cli_line("conditions provision a b");
    let cells = deployment.run_experiment(EXPERIMENT_ID, &[]);
    assert_eq!(get_column(&cells, "score"), json!([1, 1]));
}

#[test]
fn legacy_bundle_is_scored_from_its_verdicts_and_weights() {
    let deployment = TestDeployment::new();
    let write_bundle_file = |relative_path: &str, content: &Value| {
        deployment.write_file(&format!("bundle/{relative_path}"), content.to_string());
    };
    let mut run = create_legacy_run("run-9", &json!({"commit": "0"}), "b");
    for mission in expect_array(&run["missions"].take()) {
        let cell_id = expect_string(&mission["id"]);
        let workspace_hash = if cell_id == "t3-b-rep1" {
            "other"
        } else {
            "same"
        };
        let materialization = json!({"sha256": workspace_hash, "source": cell_id});
        for (file_name, content) in [
            ("meta.json", &mission["attempts"][0]),
            ("annotations.json", &mission["annotations"]),
            ("artifacts/materialization.json", &materialization),
        ] {
            write_bundle_file(
                &format!("missions/{cell_id}/attempt-1/{file_name}"),
                content,
            );
        }
    }
    deployment.write_file("bundle/missions/t0-a-rep1/attempt-1/artifacts/solve.md", "");
    write_bundle_file("run.json", &run);
    let mut criteria = Vec::new();
    for index in 0..TASK_COUNT {
        let task = format!("t{index}");
        criteria.push(json!({"task": task, "id": "C", "weight": 1, "negative": false}));
        criteria.push(json!({"task": task, "id": "rude", "weight": 1, "negative": true}));
    }
    write_bundle_file("report/rubric-weights.json", &json!({"criteria": criteria}));

    assert_eq!(
        deployment.run_cli_line("import bundle")["runs"],
        json!([{"id": "run-9", "name": null, "created": true}])
    );
    let report = deployment.run_cli_line("report run-9");
    let conditions = expect_array(&report["conditions"]);
    assert_eq!(get_column(conditions, "mean"), json!([1, 0]));
    assert_eq!(report["defectsTotal"], 2);
    assert_contains_all(
        &expect_string(&report["answer"]),
        &["the cells of task t3 began with different files"],
    );
    deployment.assert_cli_line_fails("import home", &["neither a bundle"]);
}

#[test]
fn legacy_plans_are_imported_once_and_a_conflict_writes_nothing() {
    let deployment = TestDeployment::new();
    let dataset = json!({"repo": "~/somewhere", "id": "s", "commit": null, "items": ["t0"]});
    let files = [
        ("plans/first.json", &*create_plan(&dataset).to_string()),
        ("plans/first.template.json", "{}"),
        ("conditions/a.json", &create_condition("a").to_string()),
        ("conditions/b.json", &create_condition("b").to_string()),
    ];
    let repo = deployment.add_dataset(1, &files);

    let first_import = deployment.run_cli_line("import --from d@main");
    assert_eq!(first_import["experiments"][0]["name"], "first");
    assert_eq!(first_import["conditionsAdded"], json!(["a", "b"]));
    let experiment_id = expect_string(&first_import["experiments"][0]["id"]);
    deployment.add_shell_conditions("echo right >answer", &[]);
    deployment.run_cli_line("conditions provision a b");
    let cells = deployment.run_experiment(&experiment_id, &[]);
    assert_eq!(get_column(&cells, "score"), json!([1, 1]));

    let second_import = deployment.run_cli_line("import --from d --plan first");
    assert_eq!(second_import["experiments"][0]["id"], experiment_id);
    assert_eq!(second_import["conditionsSame"], json!(["a", "b"]));

    deployment.assert_cli_line_fails(
        "import --from d --plan other",
        &["datasets/s/plans/first.json"],
    );
    repo.commit_files(&[("plans/truncated.json", "{")]);
    deployment.assert_cli_line_fails(
        "import --from d --plan truncated",
        &["skipped datasets/s/plans/truncated.json"],
    );
    let changed_condition = create_condition("changed").to_string();
    repo.commit_files(&[("conditions/b.json", &changed_condition)]);
    deployment.assert_cli_line_fails(
        "import --from d",
        &["condition b differs in model.declared"],
    );
    assert_eq!(deployment.list_experiments().len(), 1);
}

/// Writes `old/state`: one experiment, three readable runs, and several broken files.
fn write_legacy_state(deployment: &TestDeployment) {
    let write_text = |relative_path: &str, content: &str| {
        deployment.write_file(&format!("old/state/{relative_path}"), content);
    };
    let write_json = |relative_path: &str, content: &Value| {
        write_text(relative_path, &format!("\u{feff}{content:#}"));
    };

    let rubric = "items:
        - {id: C, weight: 3}
        - {id: rude, kind: llm-draft, weight: -1, criterion: It is rude.}";
    let files = repeat_for_tasks(TASK_COUNT, &[("grading/rubric.yml", rubric)]);
    let repo = Repo::with_dataset(
        deployment.get_path("repo"),
        TASK_COUNT,
        &borrow_files(&files),
    );
    let commit = repo.run_git(&["rev-parse", "HEAD"]);
    let registry = json!({"version": 1, "entries": [
        {"id": "d", "commonDir": repo.path.join(".git"), "trackedRef": "main"},
        {"id": "absent", "commonDir": deployment.get_path("absent"), "trackedRef": "main"},
    ]});
    write_json("datasets/registry.json", &registry);

    write_json("eval/conditions/a.json", &create_condition("a"));
    write_json("eval/conditions/b.json", &create_condition("b"));
    write_text("eval/conditions/empty.json", "");

    let dataset = json!({"registry": "d", "set": "s", "commit": commit});
    let plan = create_plan(&override_members(
        dataset.clone(),
        &json!({"items": ["t0"]}),
    ));
    let experiment = json!({
        "experimentId": EXPERIMENT_ID,
        "name": "旧",
        "createdAt": "2026-09-01T00:00:00.000Z",
        "dataset": dataset,
    });
    let experiment_directory = format!("eval/experiments/{EXPERIMENT_ID}");
    write_json(&format!("{experiment_directory}/plan.json"), &plan);
    write_json(&format!("{experiment_directory}/meta.json"), &experiment);
    write_text(
        &format!("{experiment_directory}/analysis/notes.md"),
        "Notes",
    );
    write_json(
        "eval/experiments/newer-20260901-0000/meta.json",
        &json!({"schema": "dsh.eval.experiment/2"}),
    );

    // `run-1` names its experiment, and is closed.
    let meta = json!({"commit": commit, "experimentId": EXPERIMENT_ID, "startedAt": 600});
    let mut closed_run = create_legacy_run("run-1", &meta, "b");
    let closure = json!({
        "kind": "closure",
        "exit": "flagged",
        "reason": "small",
        "at": "2026-09-02T00:00:00.000Z",
        "by": "tab:x",
    });
    closed_run["missions"][0]["annotations"]
        .as_array_mut()
        .unwrap()
        .push(json!({"attempt": 1, "ns": "eval-closure", "payload": closure, "createdAt": 2000}));
    write_json("mission/runs/run-1.json", &closed_run);
    let attempt_directory = "mission/runs/run-1/data/t0-a-rep1/attempt-1";
    write_text(&format!("{attempt_directory}/solve.md"), "My answer");
    write_text(
        &format!("{attempt_directory}/archive/workspace/src/code.c"),
        "int x;",
    );

    // `run-2` is matched to the experiment by its plan's hash, and was served the wrong model.
    let meta = json!({"commit": commit, "planSha": hash_document(&plan)});
    write_json(
        "mission/runs/run-2.json",
        &create_legacy_run("run-2", &meta, "substitute"),
    );
    write_text(
        "mission/runs/run-2/data/t0-a-rep1/attempt-1/solve.md",
        "My answer",
    );

    // `run-3` has no experiment, no known commit and no artifact files.
    let meta =
        json!({"commit": "0000000", "planPath": "/x/plans/first-try.json", "startedAt": 100});
    write_json(
        "mission/runs/run-3.json",
        &create_legacy_run("run-3", &meta, "b"),
    );

    // `run-4` is truncated.
    write_text("mission/runs/run-4.json", "{\"id\": ");
    write_text("mission/runs/run-4.json.lock", "");
}

/// Returns a run in the original ledger's format. `served_model` is what condition `b` observed.
fn create_legacy_run(run_id: &str, meta_overrides: &Value, served_model: &str) -> Value {
    let conditions = ["a", "b"]
        .map(|id| json!({"id": id, "sha": hash_bytes(id), "condition": create_condition(id)}));
    let default_meta = json!({
        "evalVersion": "0.3.0",
        "planSha": "0",
        "datasetId": "s",
        "conditions": conditions,
        "startedAt": 500,
    });
    let mut missions = Vec::new();
    for index in 0..TASK_COUNT {
        let task = format!("t{index}");
        missions.push(create_legacy_mission(&task, "a", "a"));
        missions.push(create_legacy_mission(&task, "b", served_model));
    }
    json!({
        "id": run_id,
        "createdAt": 400,
        "state": "active",
        "meta": override_members(default_meta, meta_overrides),
        "stateMachine": {"states": [], "transitions": []},
        "missions": missions,
    })
}

/// Returns a cell in the original ledger's format. Condition `a` solves every task.
/// Condition `b` solves none, is rude in `t0` and `t1`, is rejected in `t6` and skipped in `t7`.
fn create_legacy_mission(task: &str, condition: &str, served_model: &str) -> Value {
    let cell_id = format!("{task}-{condition}-rep1");
    let create_annotation = |namespace: &str, payload: Value| {
        json!({
            "missionId": cell_id,
            "attempt": 1,
            "ns": namespace,
            "payload": payload,
            "createdAt": 1000,
            "by": "eval-orchestrator",
        })
    };
    let create_verdict = |criterion: &str, pass: bool| {
        json!({
            "schema": "dataseek.verdict/1",
            "task": task,
            "criterion": criterion,
            "pass": pass,
            "evidence": "e",
            "by": "x",
        })
    };

    let round = json!({
        "kind": "delegation",
        "stage": "solve",
        "round": 1,
        "durationMs": 2000,
        "usage": {"inputTokens": 9, "outputTokens": 1},
        "model": {"observed": served_model},
    });
    let mut annotations = vec![create_annotation("orchestrator", round)];
    let failure_kind = match (condition, task) {
        ("b", "t6") => Some("submission-rejected"),
        ("b", "t7") => Some("cell-skipped"),
        _ => None,
    };
    let state = if let Some(kind) = failure_kind {
        annotations.push(create_annotation("orchestrator", json!({"kind": kind})));
        "stage-1"
    } else {
        let probe_verdicts = json!([create_verdict("C", condition == "a")]);
        let is_rude = condition == "b" && task < "t2";
        let judge_sample = json!({"sample": 1, "verdicts": [create_verdict("rude", is_rude)]});
        annotations.push(create_annotation("script", probe_verdicts));
        annotations.push(create_annotation("llm-draft", judge_sample));
        "released"
    };

    let mut artifacts = Vec::new();
    if cell_id == "t0-a-rep1" {
        artifacts.push(json!({"path": "solve.md", "kind": "submission", "addedAt": 5}));
    }
    json!({
        "id": cell_id,
        "labels": {"task": task, "condition": condition, "rep": "1"},
        "currentAttempt": 1,
        "attempts": [{
            "attempt": 1,
            "state": state,
            "refs": {},
            "enteredAt": {"pending": 1},
            "checkpoints": [],
            "artifacts": artifacts,
            "history": [
                {"from": "pending", "to": state, "at": 900, "by": "x"},
                {"kind": "retry", "reason": "r"},
            ],
        }],
        "annotations": annotations,
    })
}

fn create_condition(model: &str) -> Value {
    json!({
        "schema": "dataseek.condition/1",
        "harness": {"name": "sh", "version": null, "drive": "exec"},
        "model": {"declared": model, "endpoint": "default"},
        "reasoning": {"effort": "default"},
        "permissions": "unrestricted",
        "instructions": "none",
        "preset": null,
        "skills": {"pack": null},
        "home": {"sha": null},
        "env": {"keys": []},
    })
}

fn create_plan(dataset: &Value) -> Value {
    json!({
        "schema": "dataseek.plan/1",
        "question": "Old?",
        "dataset": dataset,
        "conditions": ["a", "b"],
        "reps": 1,
        "stages": ["solve"],
        "order": {"seed": 1, "interleave": true},
        "budget": {"activeMinutes": 5, "turns": 5},
        "expectedNs": ["script"],
    })
}
