//! Exporting a run as a bundle, and importing it into another deployment.

use std::{fs, path::Path};

use dsh_eval_core::contract::hash::hash_bytes;
use serde_json::{Value, json};

use crate::support::{
    fixtures::{borrow_files, repeat_for_tasks},
    model::{MockModel, Reply, get_prompt},
    repo::snapshot_directory,
    *,
};

#[test]
fn bundle_omits_hidden_layers_and_gives_the_same_report_after_import() {
    let exporter = TestDeployment::new();
    let experiment_id = create_closed_experiment(&exporter);

    // By default a bundle has no hidden layer, probe output, local path or token.
    let export = exporter.run_cli(&["export", &experiment_id, "--out", "out"]);
    let bundle_path = exporter.get_path(&expect_string(&export["bundle"]));
    let exported_text = read_all_files(&exporter.get_path("out"));
    let local_path = exporter.root().to_str().unwrap();
    for secret in ["SECRET", local_path, &exporter.read_token("operator")] {
        assert!(!exported_text.contains(secret), "{secret}");
    }
    assert_bundle_content(&bundle_path);
    exporter.assert_cli_fails(
        &["export", &experiment_id, "--out", "out"],
        &["already exists"],
    );

    // Hidden layers need confirmation.
    exporter.assert_cli_line_fails(
        &format!("export {experiment_id} --out all --layers visible,verify"),
        &["LAYER_GUARDED"],
    );
    exporter.run_cli_line(&format!(
        "export {experiment_id} --out all --layers verify,grading --confirm-hidden"
    ));
    assert_contains_all(
        &read_all_files(&exporter.get_path("all")),
        &["SECRET-STATEMENT", "SECRET-OUTPUT\n"],
    );

    // Import is idempotent and does not modify the bundle.
    let importer = TestDeployment::new();
    let import_arguments = ["import", bundle_path.to_str().unwrap()];
    let bundle_snapshot = snapshot_directory(&bundle_path);
    for is_first_import in [true, false] {
        let imported = importer.run_cli(&import_arguments);
        assert_eq!(imported["runs"][0]["created"], is_first_import);
        assert_eq!(imported["experiments"][0]["created"], is_first_import);
    }
    assert_eq!(bundle_snapshot, snapshot_directory(&bundle_path));

    // The imported run reads the same and is read-only.
    assert_eq!(
        exporter.run_cli(&["report", &experiment_id]),
        importer.run_cli(&["report", &experiment_id])
    );
    for command_line in [
        format!("report {experiment_id} --format markdown"),
        format!("cells {experiment_id}"),
        format!("status {experiment_id}"),
        format!("show {experiment_id} nested/notes.md"),
    ] {
        let arguments = split_arguments(&command_line);
        assert_eq!(
            exporter.get_cli_output(&arguments),
            importer.get_cli_output(&arguments)
        );
    }
    let answer = importer.read_answer_file(&experiment_id, "t0-good-rep1", "answer");
    assert_eq!(answer, "right\n");
    importer.assert_cli_fails(
        &["retry", &experiment_id, "t2-good-rep1", "--reason", "again"],
        &["RUN_IMPORTED"],
    );

    // Exporting it again gives the same results.
    let second_export = importer.run_cli(&["export", &experiment_id]);
    let second_bundle_path = importer.get_path(&expect_string(&second_export["bundle"]));
    assert_eq!(
        read_bundle_file(&second_bundle_path, "report/results.jsonl"),
        read_bundle_file(&bundle_path, "report/results.jsonl")
    );

    // A corrupted file is named, and its run is not imported.
    let corrupted_path = "missions/t0-good-rep1/attempt-1/meta.json";
    fs::write(bundle_path.join(corrupted_path), "{").unwrap();
    let second_importer = TestDeployment::new();
    second_importer.assert_cli_fails(&import_arguments, &[corrupted_path]);
    let listing = second_importer.run_cli(&["list"]);
    assert_eq!(listing["rows"][0]["runId"], Value::Null);
}

/// Runs a judged experiment with a failed cell, a retry and an analysis, closes it, and deletes
/// its repository. Returns the experiment id.
fn create_closed_experiment(deployment: &TestDeployment) -> String {
    let rubric = "items:
        - {id: C, weight: 3}
        - {id: rude, kind: llm-draft, weight: -1, criterion: SECRET-STATEMENT}";
    let rubric_files = repeat_for_tasks(8, &[("grading/rubric.yml", rubric)]);
    let probe = format!("echo SECRET-OUTPUT\n{PROBE}");
    let mut files = borrow_files(&rubric_files);
    files.extend([
        ("verify/probes/check.sh", probe.as_str()),
        ("visible/prompts/solve.md", "Go."),
        ("items/t6/item.json", r#"{"cluster": "x"}"#),
        ("items/t7/item.json", r#"{"cluster": "x"}"#),
    ]);
    let repo = deployment.add_dataset(8, &files);

    let script = "case $DSH_EVAL_MODEL:$DSH_EVAL_ITEM in
        good:*) echo right >answer; ln -s /dev/null link; pwd ;;
        *:t1) exit 1 ;;
        *) echo INSULT ;;
    esac";
    deployment.add_shell_conditions(script, &["good", "poor"]);
    let model = MockModel::start(|request| {
        let pass = get_prompt(request).contains("INSULT");
        Reply::Text(json!([{"criterion": "rude", "pass": pass, "evidence": "e"}]).to_string())
    });
    deployment.add_chat_condition("judge", &model);

    let flags = split_arguments("--judges judge --judge-samples 2 --question Which?");
    let experiment_id = deployment.draft_experiment("poor,good", &flags);
    deployment.run_experiment(&experiment_id, &[]);
    deployment.run_cli_line(&format!(
        "retry {experiment_id} t2-good-rep1 --reason again --wait"
    ));
    deployment.connect_host().call_tool(
        "eval_analysis_write",
        json!({"experiment": experiment_id, "path": "analysis/nested/notes.md", "content": "Text"}),
    );
    deployment.run_cli_line(&format!(
        "close {experiment_id} --exit flagged --reason small"
    ));
    fs::remove_dir_all(repo.path).unwrap();
    experiment_id
}

fn assert_bundle_content(bundle_path: &Path) {
    let read_json_lines = |relative_path: &str| -> Vec<Value> {
        read_bundle_file(bundle_path, relative_path)
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    };
    // 15 answers and one retry each have a probe's verdict and two of the judge's.
    let results = read_json_lines("report/results.jsonl");
    assert_eq!(results.len(), 48);
    // The failed round has a usage record too.
    assert_eq!(read_json_lines("report/usage.jsonl").len(), 17);
    let keys: Vec<_> = results[0].as_object().unwrap().keys().cloned().collect();
    assert_eq!(
        keys.join(" "),
        "task condition conditionSha rep attempt stage ns criterion pass weight negative \
         judge sources evidence by"
    );

    assert_contains_all(
        &read_bundle_file(bundle_path, "report/summary.md"),
        &["**Question:** Which?", "good is better"],
    );
    let manifest: Value =
        serde_json::from_str(&read_bundle_file(bundle_path, "manifest.json")).unwrap();
    assert_eq!(
        manifest["contentHashes"]["dataset/visible"],
        hash_bytes("prompts/solve.md\0Go.\0")
    );
    let link_path = "missions/t2-good-rep1/attempt-2/artifacts/archive/workspace/link";
    assert!(bundle_path.join(link_path).is_symlink());
}

fn read_bundle_file(bundle_path: &Path, relative_path: &str) -> String {
    fs::read_to_string(bundle_path.join(relative_path))
        .unwrap_or_else(|error| panic!("cannot read {relative_path}: {error}"))
}

fn read_all_files(directory: &Path) -> String {
    snapshot_directory(directory)
        .into_values()
        .map(|entry| String::from_utf8_lossy_owned(entry.content))
        .collect()
}
