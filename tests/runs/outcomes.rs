//! The outcome and score of a cell for each way in which its subject or its probes can end.

use serde_json::{Value, json};

use crate::support::{fixtures::TWO_STAGE_FILES, *};

#[test]
fn each_way_a_subject_can_end_has_its_outcome() {
    let deployment = TestDeployment::new();
    deployment.add_dataset(1, &TWO_STAGE_FILES);
    let script = r#"case $DSH_EVAL_MODEL:$DSH_EVAL_STAGE in
        halts:plan) echo '{"feasible": false}' >plan.json; echo no >plan.md ;;
        off-schema:plan) echo '{"feasible": 1}' >plan.json; echo x >plan.md ;;
        not-json:plan) echo '{' >plan.json; echo x >plan.md ;;
        no-output:plan) ;;
        *:plan)
            echo '{"feasible": true}' >plan.json; echo yes >plan.md
            echo saved >"$HOME/memory" ;;
        good:solve)
            [ "$(cat plan.md "$HOME/memory" | tr -d '\n')" = yessaved ] && echo right >answer ;;
        crashes:solve) echo right >answer; echo boom >&2; exit 7 ;;
        killed:solve) kill -9 $$ ;;
        slow:solve) sleep 600 ;;
    esac"#;
    let models = [
        "good",
        "wrong",
        "halts",
        "off-schema",
        "not-json",
        "no-output",
        "crashes",
        "killed",
        "slow",
    ];
    deployment.add_shell_conditions(script, &models);
    let experiment_id = deployment.draft_experiment(&models.join(","), &["--minutes", "0.05"]);

    let cells = deployment.run_experiment(&experiment_id, &[]);
    let summaries: Vec<String> = cells.iter().map(summarize_cell).collect();
    let expected_summaries = [
        "good released completed 1",
        "wrong released completed 0",
        "halts released halted 0",
        "off-schema stage-1 rejected 0",
        "not-json stage-1 rejected 0",
        "no-output stage-1 rejected 0",
        "crashes stage-2 failed 0",
        "killed stage-2 failed 0",
        "slow stage-2 timeout 0",
    ];
    assert_eq!(summaries, expected_summaries);
    for cell in &cells {
        assert_eq!(cell["attempt"], 1, "{cell}");
        assert_eq!(cell["bucket"], "done", "{cell}");
    }
    assert_eq!(cells[0]["checkpoints"], json!(["plan", "solve"]));
    assert_eq!(cells[2]["checkpoints"], json!(["plan"]));
    let schema_error = expect_string(&cells[3]["detail"]);
    assert_contains_all(&schema_error, &["$.feasible must be boolean"]);

    // A crashed subject's exit code, workspace and stderr are stored.
    assert_contains_all(&expect_string(&cells[6]["detail"]), &["code 7: boom"]);
    let answer = deployment.read_answer_file(&experiment_id, "t0-crashes-rep1", "answer");
    assert_eq!(answer, "right\n");
    let stderr = deployment.run_cli_line(&format!(
        "cell cat {experiment_id} t0-crashes-rep1 transcript/solve.stderr"
    ));
    assert_eq!(stderr["content"], "boom\n");

    let status = deployment.run_cli(&["status", &experiment_id]);
    assert_eq!(
        get_column(expect_array(&status["cells"]), "submissionRejected"),
        json!([0, 0, 0, 1, 1, 1, 0, 0, 0])
    );
    let report = deployment.run_cli(&["report", &experiment_id]);
    assert_eq!(
        get_column(expect_array(&report["conditions"]), "failed"),
        json!([0, 0, 0, 1, 1, 1, 1, 1, 1])
    );
}

#[test]
fn failed_probe_gives_missing_data_instead_of_zero() {
    let deployment = TestDeployment::new();
    let ratio_verdict = json!([{
        "schema": "dataseek.verdict/1",
        "criterion": "D",
        "pass": false,
        "ratio": {"passed": 1, "total": 4},
        "evidence": "",
    }]);
    // It also checks that it gets a fresh copy of the workspace, the rubric and the verify layer.
    let ratio_probe = format!(
        r#"[ -f "$2/answer" ] && [ -s "$4" ] && [ -d probes ] || exit 1
        for last; do :; done
        echo '{ratio_verdict}' >"$last""#
    );
    let deleting_probe = r#"rm "$2/answer"; exit 3"#;
    let not_applicable_probe = "echo no display >&2; exit 3";
    let rubric = "items: [{id: C, weight: 1}, {id: D, weight: 3}]";
    let files = [
        ("items/t0/verify/probes/own.sh", "echo HIDDEN >&2; exit 1"),
        ("items/t1/verify/probes/own.sh", "exit 0"),
        ("items/t2/verify/probes/own.sh", not_applicable_probe),
        ("items/t2/grading/rubric.yml", rubric),
        ("items/t3/grading/rubric.yml", rubric),
        ("items/t4/verify/probes/a-delete.sh", deleting_probe),
        ("items/t4/verify/probes/b-ratio.sh", &ratio_probe),
        ("items/t4/grading/rubric.yml", rubric),
    ];
    deployment.add_dataset(5, &files);
    deployment.add_shell_conditions("echo right >answer", &["a"]);
    let experiment_id = deployment.draft_experiment("a", &[]);

    let cells = deployment.run_experiment(&experiment_id, &[]);
    assert_eq!(
        get_column(&cells, "score"),
        json!([null, null, 1, null, 0.4375])
    );
    let expected_details = [
        "a probe exited with code 1",
        "a probe wrote no valid verdict",
        "left out as not applicable or awaiting a person: D",
        "no verdict on D",
    ];
    assert_eq!(get_column(&cells[..4], "detail"), json!(expected_details));

    let report = deployment.run_cli(&["report", &experiment_id]);
    assert_eq!(report["conditions"][0]["mean"], 0.71875);
    assert_eq!(report["conditions"][0]["scored"], 2);
    assert_eq!(report["conditions"][0]["missing"], 3);
    let cell = deployment.run_cli(&["cell", "show", &experiment_id, "t0-a-rep1"]);
    assert_contains_all(&cell.to_string(), &["probe-failed", "code 1: HIDDEN"]);

    let unscorable_id = deployment.draft_experiment("a", &["--items", "t0"]);
    deployment.assert_cli_fails(
        &["run", &unscorable_id, "--yes", "--wait", "--unconfined"],
        &["No cell has a score"],
    );
}

#[test]
fn invalid_verdict_beside_a_valid_one_gives_missing_data() {
    let deployment = TestDeployment::new();
    // The second verdict has no `evidence`.
    let verdicts = json!([
        {"schema": "dataseek.verdict/1", "criterion": "A", "pass": true, "evidence": ""},
        {"schema": "dataseek.verdict/1", "criterion": "B", "pass": false},
    ]);
    let probe = format!(r#"echo '{verdicts}' >"$4""#);
    deployment.add_dataset(1, &[("verify/probes/check.sh", &probe)]);
    deployment.add_shell_conditions("echo done", &["a"]);

    let cells = deployment.run_experiment(&deployment.draft_experiment("a", &[]), &[]);
    assert_eq!(cells[0]["score"], Value::Null);
    assert_eq!(cells[0]["detail"], "a probe wrote an invalid verdict");
}

#[test]
fn failed_readiness_check_refuses_the_run() {
    let mut deployment = TestDeployment::new();
    deployment.add_dataset(1, &[]);
    deployment.write_file(
        "h.yaml",
        "name: h\ncommand: [sh, -c, 'echo not logged in >&2; exit 4']",
    );
    deployment.run_cli_line("harness add h.yaml");
    deployment.run_cli_line("conditions new a --harness h");
    let experiment_id = deployment.draft_experiment("a", &[]);

    deployment.assert_cli_fails(
        &["run", &experiment_id, "--yes", "--unconfined"],
        &["READINESS_FAILED", "not logged in"],
    );

    deployment.restart_service();
    let status = deployment.run_cli(&["status", &experiment_id]);
    assert_eq!(status["status"], "refused");
    assert_eq!(status["runId"], Value::Null);
    assert_contains_all(&expect_string(&status["statusDetail"]), &["not logged in"]);
}

/// Formats a cell's condition, state, outcome and score on one line.
fn summarize_cell(cell: &Value) -> String {
    format!(
        "{} {} {} {}",
        expect_string(&cell["condition"]),
        expect_string(&cell["state"]),
        expect_string(&cell["outcome"]),
        cell["score"]
    )
}
