//! Creating a dataset from a table or from a repository's history, and checking a dataset.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use crate::support::{
    repo::{Repo, snapshot_directory},
    *,
};

#[test]
fn table_import_is_independent_of_format_and_encoding() {
    let comma_separated = "prompt,expected\n\"Say \"\"é\"\",\ntwice\",é é\n6 × 7?,42";
    let spreadsheet_export = "\u{feff}My tasks;;\r\n\
        ;;\r\n \
        Prompt ;Notes;EXPECTED\r\n\
        \"Say \"\"é\"\",\r\ntwice\";x;é é\r\n\
        ;;\r\n\
        6 × 7?;;42\r\n";
    let tab_separated_utf16: Vec<u8> = spreadsheet_export
        .replace(';', "\t")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let json_lines = concat!(
        "\u{feff}",
        r#"{"Prompt": "Say \"é\",\ntwice", "expected": "é é"}"#,
        "\r\n\r\n",
        r#"{"prompt": "6 × 7?", "expected": 42}"#
    );

    for table in [
        comma_separated.as_bytes(),
        spreadsheet_export.as_bytes(),
        &tab_separated_utf16,
        json_lines.as_bytes(),
    ] {
        assert_eq!(
            import_task_files(table),
            ["é é\n", "Say \"é\",\ntwice\n", "42\n", "6 × 7?\n"]
        );
    }
}

#[test]
fn invalid_table_is_refused_with_its_line_and_writes_nothing() {
    let deployment = TestDeployment::new_stopped();
    for (table, expected_error) in [
        (&b"question,answer\na,b"[..], "--prompt"),
        (b"prompt,expected\na,b\nc,", "line 3 has no expected"),
        (b"prompt,expected\nAdd 1, 2,3", "line 2 has more fields"),
        (b"prompt,expected\na,\"b\nc,d", "never closed"),
        (b"prompt,expected,Prompt\na,b,c", "two columns"),
        (b"id,prompt,expected\nx,a,b\nX,c,d", "lines 2 and 3"),
        (b"id,prompt,expected\n../x,a,b", "not an id"),
        (b"prompt,expected\n", "no rows"),
        (b"prompt,expected\ncaf\xe9,b", "not UTF-8"),
        (b"{\"prompt\": \"a\", \"expected\": 1.50}", "in quotes"),
    ] {
        deployment.write_file("tasks.csv", table);
        deployment.assert_cli_line_fails("dataset import tasks.csv --out new", &[expected_error]);
        assert_eq!(fs::read_dir(deployment.root()).unwrap().count(), 1);
    }
}

#[test]
fn imported_and_initialized_sets_run_and_a_hanging_test_scores_zero() {
    let deployment = TestDeployment::new();
    deployment.add_shell_conditions(
        "printf ' 42\\r\\n\\n'; echo 'echo $(($1 + $2))' >add.sh",
        &["a"],
    );
    let collect_scores = |directory: &str| {
        deployment.run_cli(&["dataset", "add", directory, directory]);
        let draft = deployment.run_cli_line(&format!(
            "draft --name n --dataset {directory}/tasks --conditions a --reps 1"
        ));
        let cells = deployment.run_experiment(&expect_string(&draft["experimentId"]), &[]);
        get_column(&cells, "score")
    };

    deployment.write_file("qa.csv", "q,a\n6 × 7?,42\nAnything?,4*");
    deployment.run_cli_line("dataset import qa.csv --out qa --prompt q --expected a");
    assert_eq!(collect_scores("qa"), json!([1, 0]));

    deployment.write_file(
        "code.csv",
        "prompt,check\n\
         a,[ -f add.sh ]\n\
         b,false\n\
         c,kill -SEGV $$\n\
         d,sleep 600\n\
         e,kill 0\n\
         f,yes\n\
         g,no-such-command",
    );
    deployment.run_cli_line("dataset import code.csv --out code --test check --test-seconds 1");
    assert_eq!(collect_scores("code"), json!([1, 0, 0, 0, 0, 0, 0]));

    deployment.run_cli_line("dataset init template");
    assert_eq!(collect_scores("template"), json!([1, 0]));
    deployment.assert_cli_line_fails("dataset init template", &["already exists"]);
}

#[test]
fn commit_becomes_a_task_that_hides_its_tests_and_later_history() {
    let deployment = TestDeployment::new();
    let source = Repo::new_empty(deployment.get_path("project"));
    let commit_files = |message: &str, files: &[(&str, &str)]| {
        for (path, content) in files {
            deployment.write_file(&format!("project/{path}"), content);
        }
        source.run_git(&["add", "-A"]);
        source.run_git(&["commit", "-q", "-m", message]);
        source.run_git(&["rev-parse", "HEAD"])[..12].to_owned()
    };

    // The history has a root commit, five commits that change a test, and one that changes none.
    let large_content: String = (0..40_000_u64)
        .map(|index| format!("{:x}\n", index.wrapping_mul(0x9e37_79b9_7f4a_7c15)))
        .collect();
    let program_path = deployment.write_file("project/bin/calc", "echo 0");
    fs::set_permissions(program_path, fs::Permissions::from_mode(0o755)).unwrap();
    std::os::unix::fs::symlink("bin/calc", deployment.get_path("project/calc")).unwrap();
    let test_runner = "for test in tests/*.t; do sh \"$test\" || exit 1; done";
    let root_commit = commit_files(
        "Begin",
        &[
            ("tests/run.sh", test_runner),
            ("tests/zero.t", "[ $(./calc) = 0 ]"),
            ("large.txt", &large_content),
        ],
    );
    fs::remove_file(deployment.get_path("project/tests/zero.t")).unwrap();
    let fix_commit = commit_files(
        "Print 1",
        &[
            ("bin/calc", "echo 1"),
            ("tests/é one.t", "[ $(./calc) = 1 ] # HIDDEN"),
            ("data.bin", "\0\u{1}"),
        ],
    );
    let docs_commit = commit_files("Explain", &[("README", "FUTURE")]);
    for number in 2..6 {
        let program = format!("echo {number}");
        let test = format!("[ $(./calc) = {number} ]");
        commit_files(
            &format!("Print {number}"),
            &[("bin/calc", &program), ("tests/é one.t", &test)],
        );
    }

    let source_snapshot = snapshot_directory(&source.path);
    let mut import = split_arguments("dataset import --git project --out new --add d --set s");
    import.extend(["--test", "sh tests/run.sh", "--commits"]);
    deployment.assert_cli_fails(
        &[&import[..], &[&docs_commit]].concat(),
        &["changes no test file"],
    );
    deployment.assert_cli_fails(&[&import[..], &["no-such-ref"]].concat(), &["no-such-ref"]);
    let range = format!("{root_commit}..main");
    let result = deployment.run_cli(&[&import[..], &[&root_commit, &range]].concat());
    assert_eq!(result["tasks"], 5);
    assert_eq!(expect_array(&result["notes"]).len(), 2);
    assert_eq!(source_snapshot, snapshot_directory(&source.path));

    // The dataset stores shared files once and does not need the source repository.
    let stored_bytes: usize = snapshot_directory(&deployment.get_path("new"))
        .values()
        .map(|entry| entry.content.len())
        .sum();
    assert!(stored_bytes < large_content.len(), "{stored_bytes}");
    fs::remove_dir_all(&source.path).unwrap();
    let check = check_dataset(&deployment, "d");
    assert!(check.is_success);
    assert_eq!(check.codes, [""; 6]);

    let script = r#"case $DSH_EVAL_MODEL in
        solves) [ -h calc ] && [ -x bin/calc ] && ls -A . tests && cat tests/* &&
            echo 'echo 1' >bin/calc ;;
        edits-tests) echo 'exit 0' >tests/run.sh ;;
        links-tests) mv tests mine; echo 'exit 0' >mine/run.sh; ln -s mine tests ;;
    esac"#;
    let models = ["solves", "edits-tests", "links-tests"];
    deployment.add_shell_conditions(script, &models);
    let experiment_id = deployment.draft_experiment(&models.join(","), &["--items", &fix_commit]);
    let cells = deployment.run_experiment(&experiment_id, &[]);
    assert_eq!(get_column(&cells, "score"), json!([1, 0, 0]));

    let cell_id = expect_string(&cells[0]["missionId"]);
    let listing = deployment.read_answer_file(&experiment_id, &cell_id, "solve.md");
    assert_contains_all(&listing, &["zero.t"]);
    for hidden in ["HIDDEN", "README", ".git", "data.bin"] {
        assert!(!listing.contains(hidden), "{hidden} is in: {listing}");
    }
}

#[test]
fn setup_runs_once_outside_the_budget_and_its_failure_is_missing_data() {
    let deployment = TestDeployment::new();
    // The setup takes longer than the budget, and writes a random nonce.
    let manifest = "stages: [{id: solve}]\n\
        setup: test ! -e broken && sleep 2 && mkdir empty && od -An -N8 -tx8 /dev/urandom >nonce";
    let files = [("manifest.yml", manifest), ("items/t2/visible/broken", "")];
    deployment.add_dataset(3, &files);
    deployment.add_shell_conditions(
        "cat nonce; [ -d empty ] && [ -f task.md ] && echo right >answer",
        &["a"],
    );
    let flags = split_arguments("--reps 2 --minutes 0.03 --retries 0");
    let experiment_id = deployment.draft_experiment("a", &flags);

    let first_run_id = deployment.start_run(&experiment_id, &[]);
    deployment.wait_for_status(&first_run_id, "judging");
    let cells = deployment.list_cells(&first_run_id);
    assert_eq!(get_column(&cells, "score"), json!([1, 1, 1, 1, null, null]));
    assert_contains_all(
        &expect_string(&cells[4]["detail"]),
        &["setup command exited with code 1"],
    );

    // The setup's files are not part of an answer.
    let mut host = deployment.connect_host();
    let experiment = host.call_tool("eval_experiment_get", json!({"experiment": experiment_id}));
    let answers = experiment["answers"].to_string();
    assert!(!answers.contains("nonce"), "{answers}");

    // Another task, rep and run reuse the result of the same setup.
    deployment.run_experiment(&experiment_id, &[]);
    assert_eq!(
        deployment.read_answer_file(&first_run_id, "t0-a-rep1", "solve.md"),
        deployment.read_answer_file(&experiment_id, "t1-a-rep2", "solve.md")
    );
}

#[test]
fn dataset_check_finds_tasks_that_cannot_pass_or_cannot_fail() {
    let deployment = TestDeployment::new();
    let files = [
        ("items/t0/grading/reference/answer", "right"),
        ("items/t1/grading/reference/answer", "wrong"),
        ("items/t2/visible/answer", "right"),
        ("items/t3/grading/reference.patch", "no patch"),
        ("items/t4/verify/probes/crash.sh", "exit 7"),
    ];
    let repo = deployment.add_dataset(5, &files);
    let check = check_dataset(&deployment, "d/s");
    let expected_codes = [
        "",
        "",
        "CANNOT_PASS",
        "CANNOT_FAIL NO_REFERENCE",
        "CANNOT_PASS",
        "IDLE_UNSCORED NO_REFERENCE",
    ];
    assert!(!check.is_success);
    assert_eq!(check.codes, expected_codes);

    repo.commit_files(&[
        ("items/t0/item.json", "{"),
        ("items/no-prompt/visible/code.c", ""),
    ]);
    let check = check_dataset(&deployment, "d");
    assert!(!check.is_success);
    assert_eq!(check.codes, ["ITEM_META_MALFORMED ITEM_PROMPT_MISSING"]);

    deployment.run_cli_line("dataset init template");
    deployment.write_file("qa.csv", "prompt,expected\n6 × 7?,42\nSay a,a");
    deployment.run_cli_line("dataset import qa.csv --out qa");
    for directory in ["template", "qa"] {
        let check = check_dataset(&deployment, directory);
        assert!(check.is_success, "{directory}");
        assert_eq!(check.codes, [""; 3], "{directory}");
    }
    deployment.assert_cli_line_fails("dataset check absent --unconfined", &["NOT_REGISTERED"]);
}

/// Imports `table`, and returns the expected answer and the prompt of each task.
fn import_task_files(table: &[u8]) -> Vec<String> {
    let deployment = TestDeployment::new_stopped();
    deployment.write_file("tasks.txt", table);
    deployment.run_cli_line("dataset import tasks.txt --out new");

    let mut contents = Vec::new();
    for (path, entry) in snapshot_directory(&deployment.get_path("new/datasets/tasks/items")) {
        if !path.ends_with("solve.md") && !entry.content.is_empty() {
            contents.push(String::from_utf8(entry.content).unwrap());
        }
    }
    contents
}

/// The result of `dsh-eval dataset check`.
struct DatasetCheck {
    is_success: bool,
    /// The space-separated error and warning codes of the set, and then of each task.
    codes: Vec<String>,
}

fn check_dataset(deployment: &TestDeployment, dataset: &str) -> DatasetCheck {
    let output = deployment
        .create_operator_command(&["dataset", "check", dataset, "--unconfined", "--json"])
        .output()
        .unwrap();
    let result: Value = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", format_output(&output)));

    let mut codes = Vec::new();
    for check in expect_array(&result["checks"]) {
        let check_codes: Vec<String> = expect_array(&check["errors"])
            .iter()
            .chain(expect_array(&check["warnings"]))
            .map(|diagnostic| expect_string(&diagnostic["code"]))
            .collect();
        codes.push(check_codes.join(" "));
    }
    DatasetCheck {
        is_success: output.status.success(),
        codes,
    }
}
