//! Registering dataset repositories and reading them at a commit.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use crate::support::{repo::Repo, *};

#[test]
fn local_path_bare_repository_and_url_can_be_registered() {
    let deployment = TestDeployment::new();
    let repo = deployment.add_dataset(1, &[]);
    repo.run_git(&["clone", "-q", "--bare", ".", "../bare.git"]);
    repo.run_git(&["worktree", "add", "-q", "-b", "side", "../worktree"]);
    deployment.run_cli_line("dataset add bare bare.git");
    let url = format!("file://{}", repo.path.display());
    deployment.run_cli(&["dataset", "add", "remote", &url]);

    Repo::new_empty(deployment.get_path("unborn"));
    Repo::new_empty(deployment.get_path("code")).commit_files(&[]);
    for (id, source, expected_reason) in [
        ("d", "code", "ALREADY_REGISTERED"),
        ("duplicate", "worktree", "ALREADY_REGISTERED"),
        ("x", "absent", "FILE_NOT_FOUND"),
        ("x", "home", "NOT_A_REPO"),
        ("a/b", "code", "INVALID_NAME"),
        ("x", "unborn", "REF_NOT_FOUND"),
        ("x", "code", "DATASET_NOT_FOUND"),
        ("x", "file:///absent", "GIT_FAILED"),
    ] {
        deployment.assert_cli_fails(&["dataset", "add", id, source], &[expected_reason]);
    }

    repo.commit_files(&[("items/t1/visible/task.md", "more")]);
    repo.write_set_file("items/uncommitted/visible/task.md", "not yet");
    let list_item_counts = || -> Vec<Value> {
        let listing = deployment.run_cli_line("dataset list");
        expect_array(&listing["registrations"])
            .iter()
            .map(|registration| registration["sets"][0]["items"].clone())
            .collect()
    };
    assert_eq!(list_item_counts(), [1, 2, 1]);
    deployment.run_cli_line("dataset update remote");
    assert_eq!(list_item_counts(), [1, 2, 2]);
}

#[test]
fn workspace_holds_exactly_the_visible_files_of_the_pinned_commit() {
    let deployment = TestDeployment::new();
    let descriptor = json!({
        "id": "s",
        "layers": [{"name": "visible"}, {"name": "verify"}],
        "register": [
            {"item": "t0", "layer": "visible", "files": ["src/*.c"]},
            {"item": "t0", "layer": "verify", "files": ["checks/probes/own.sh"]},
        ],
    });
    let failing_probe = PROBE
        .replace("\"C\"", "\"D\"")
        .replace("= right", "= other");
    let files = [
        ("dataset.json", &*descriptor.to_string()),
        (".gitattributes", "*.c export-ignore\n"),
        ("visible/prompts/solve.md", "Preamble"),
        ("items/t0/src/a.c", ""),
        ("items/t0/src/deep/b.c", ""),
        ("items/t0/checks/probes/own.sh", &failing_probe),
        ("items/t0/grading/key", ""),
        ("items/t0/visible/run.sh", "#!/bin/sh\necho ran"),
    ];
    let repo = deployment.add_dataset(1, &files);

    let visible_directory = repo.path.join("datasets/s/items/t0/visible");
    fs::write(visible_directory.join("binary"), [0, 255, 254, 13, 10]).unwrap();
    let executable_mode = fs::Permissions::from_mode(0o755);
    fs::set_permissions(visible_directory.join("run.sh"), executable_mode).unwrap();
    std::os::unix::fs::symlink("run.sh", visible_directory.join("link")).unwrap();
    repo.commit_files(&[]);

    let script = r"cat
        find . ! -type d | LC_ALL=C sort | tr '\n' ' '
        ./link
        od -An -tx1 binary | tr -d ' '
        echo right >answer";
    deployment.add_shell_conditions(script, &["a"]);
    let experiment_id = deployment.draft_experiment("a", &[]);
    repo.commit_files(&[("items/t0/visible/task.md", "A later version")]);

    let cells = deployment.run_experiment(&experiment_id, &[]);
    assert_eq!(cells[0]["score"], 0.5);
    assert_eq!(
        deployment.read_answer_file(&experiment_id, "t0-a-rep1", "solve.md"),
        "Preamble\nTask 0\n./binary ./link ./run.sh ./src/a.c ./task.md ran\n00fffe0d0a\n"
    );
}

#[test]
fn approved_run_outlives_its_repository() {
    let mut deployment = TestDeployment::new();
    let repo = deployment.add_dataset(6, &[]);
    let gate = deployment.add_gated_conditions("echo right >answer", &["a"]);
    let approved_id = deployment.draft_experiment("a", &[]);
    let draft_id = deployment.draft_experiment("a", &[]);
    let run_id = deployment.start_run(&approved_id, &["--concurrency", "1"]);
    gate.wait_for_subjects(1);
    let mut host = deployment.connect_host();

    for git_command in [
        "commit -q --amend -m rewritten",
        "reflog expire --expire=now --all",
        "gc -q --prune=now",
    ] {
        repo.run_git(&split_arguments(git_command));
    }
    host.assert_tool_fails(
        "eval_plan_validate",
        json!({"experiment": draft_id}),
        &["no longer has that commit"],
    );

    fs::remove_dir_all(&repo.path).unwrap();
    host.assert_tool_fails(
        "eval_plan_validate",
        json!({"experiment": draft_id}),
        &[
            &draft_id,
            "d/s at",
            "moved or is gone",
            "DATASET_UNREADABLE",
        ],
    );
    let listing = host.call_tool("eval_cells", json!({}));
    assert_eq!(listing["rows"][1]["status"], "draft");
    assert_eq!(listing["rows"][1]["validation"], Value::Null);
    assert_eq!(expect_array(&listing["notes"]).len(), 1);

    // Every cell must run without the repository and without the first process's caches.
    deployment.restart_service();
    let status = deployment.run_cli(&["status", &run_id]);
    assert_eq!(status["status"], "running");
    assert_eq!(status["buckets"]["done"], 0);

    gate.open_for_all();
    deployment.wait_for_status(&run_id, "judging");
    let cells = deployment.list_cells(&run_id);
    assert_eq!(get_column(&cells, "score"), json!([1, 1, 1, 1, 1, 1]));
}

#[test]
fn each_defect_in_a_set_is_reported_with_its_code() {
    let deployment = TestDeployment::new();
    let repo = deployment.add_dataset(1, &[]);
    deployment.add_shell_conditions("", &["a"]);
    let valid_commit = repo.commit_files(&[]);

    let assert_defect = |expected_code: &str, files: &[(&str, &str)]| {
        repo.run_git(&["reset", "-q", "--hard", &valid_commit]);
        let arguments = json!({
            "name": "n",
            "dataset": "d/s",
            "conditions": ["a"],
            "stages": ["solve"],
            "commit": repo.commit_files(files),
        });
        let mut host = deployment.connect_host();
        let draft = host.call_tool("eval_plan_draft", arguments);
        let code = &draft["review"]["checks"][0]["code"];
        assert_eq!(code, expected_code, "{draft:#}");

        let experiment_id = expect_string(&draft["experimentId"]);
        let run_arguments = ["run", &experiment_id, "--yes", "--unconfined"];
        deployment.assert_cli_fails(&run_arguments, &[expected_code]);
    };

    let structured_manifest = (
        "manifest.yml",
        "stages: [{id: solve}]\noutput_schema: {solve: {structured: schemas/solve.json}}",
    );
    assert_defect("STAGE_SCHEMA_MISSING", &[structured_manifest]);
    for (expected_code, schema) in [
        ("STAGE_SCHEMA_MALFORMED", "{"),
        ("STAGE_SCHEMA_UNSUPPORTED", r#"{"minItems": 1}"#),
        ("STAGE_PROMPT_MISSING", "{}"),
    ] {
        let files = [structured_manifest, ("schemas/solve.json", schema)];
        assert_defect(expected_code, &files);
    }

    let inline_schema = "stages: [{id: solve}]\noutput_schema: {solve: {structured: {a: 1}}}";
    assert_defect("STAGE_SCHEMA_INLINE", &[("manifest.yml", inline_schema)]);
    for manifest in [
        "stages: [{id: solve}, {id: solve}]",
        "stages: [{id: solve, time_limit: 5}]",
        "stages: [{id: solve}]\noutput_schema: {slove: {structured: schemas/solve.json}}",
    ] {
        assert_defect("MANIFEST_INVALID", &[("manifest.yml", manifest)]);
    }

    let rubric_path = "items/t0/grading/rubric.yml";
    assert_defect(
        "EXPECTED_NS_RUBRIC_UNPARSEABLE",
        &[(rubric_path, "items: [{id: C, wieght: 9}]")],
    );
    assert_defect(
        "EXPECTED_NS_RUBRIC_UNPARSEABLE",
        &[("items/t0/grading/Rubric.YAML", "items: [")],
    );
    assert_defect(
        "STAGE_UNKNOWN",
        &[(rubric_path, "items: [{id: C, stages: [slove]}]")],
    );

    assert_defect(
        "DATASET_DESCRIPTOR_INVALID",
        &[("dataset.json", &create_descriptor("../t1/x"))],
    );
    assert_defect(
        "REGISTER_INVALID",
        &[("dataset.json", &create_descriptor("absent.txt"))],
    );
    assert_defect(
        "REGISTER_INVALID",
        &[
            ("dataset.json", &create_descriptor("grading/key")),
            ("items/t0/grading/key", ""),
        ],
    );

    assert_defect(
        "ITEM_PROMPT_MISSING",
        &[("items/t1/task.md", "Outside the visible layer")],
    );
    assert_defect("ITEM_META_MALFORMED", &[("items/t0/item.json", "{")]);
    assert_defect(
        "ITEM_ID_INVALID",
        &[("items/has space/visible/task.md", "")],
    );
}

#[test]
fn moved_repository_can_be_registered_again() {
    let deployment = TestDeployment::new();
    let repo = deployment.add_dataset(1, &[]);
    deployment.add_shell_conditions("echo right >answer", &["a"]);
    let experiment_id = deployment.draft_experiment("a", &[]);

    fs::rename(&repo.path, deployment.get_path("moved")).unwrap();
    deployment.assert_cli_line_fails("dataset update d", &["dataset add d REPO"]);

    Repo::with_dataset(deployment.get_path("other"), 2, &[]);
    deployment.assert_cli_line_fails("dataset add d other", &["ALREADY_REGISTERED"]);

    deployment.run_cli_line("dataset add d moved");
    let cells = deployment.run_experiment(&experiment_id, &[]);
    assert_eq!(cells[0]["score"], 1);
}

#[test]
fn probe_with_byte_order_mark_and_crlf_runs() {
    let deployment = TestDeployment::new();
    let probe =
        format!("\u{feff}#!/bin/bash\n[[ a = a ]] || exit 1\n{PROBE}\n").replace('\n', "\r\n");
    deployment.add_dataset(1, &[("verify/probes/check.sh", &probe)]);
    deployment.add_shell_conditions("echo $DSH_EVAL_MODEL >answer", &["right", "wrong"]);

    let experiment_id = deployment.draft_experiment("right,wrong", &[]);
    let cells = deployment.run_experiment(&experiment_id, &[]);
    assert_eq!(get_column(&cells, "score"), json!([1, 0]));
}

/// Returns a `dataset.json` that registers `visible_path` in the visible layer of task `t0`.
fn create_descriptor(visible_path: &str) -> String {
    json!({
        "id": "s",
        "layers": [{"name": "visible"}],
        "register": [{"item": "t0", "layer": "visible", "files": [visible_path]}],
    })
    .to_string()
}
