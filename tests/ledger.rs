//! The ledger's operations, as an external orchestrator uses them.

use std::fs;

use serde_json::{Value, json};

use crate::support::{
    fixtures::{TWO_STAGE_FILES, create_verdict},
    *,
};

#[test]
fn cell_transitions_need_a_declared_edge_and_a_passing_guard() {
    let mut deployment = TestDeployment::new();
    let mut files = TWO_STAGE_FILES.to_vec();
    files.push((
        "items/t0/grading/rubric.yml",
        "items: [{id: C, weight: 3, kind: objective}, {id: H, weight: 1, kind: human}]",
    ));
    deployment.add_dataset(1, &files);
    deployment.add_shell_conditions("", &["a"]);
    let run_id = deployment.start_run(&deployment.draft_experiment("a", &[]), &["--external"]);
    let cell = ExternalCell {
        deployment: &deployment,
        run_id: &run_id,
    };

    // Preparing the workspace.
    cell.assert_refused(
        "transition judged",
        &["from pending to \"judged\"", "ws-ready", "EDGE_UNDECLARED"],
    );
    let result = cell.run_command("transition ws-ready");
    assert_eq!(result["cell"]["bucket"], "active");
    assert_eq!(cell.run_command("transition ws-ready")["changed"], false);
    let result = cell.run_command("materialize --out work");
    assert_eq!(result["files"], json!(["task.md"]));
    let task = fs::read_to_string(deployment.get_path("work/task.md")).unwrap();
    assert_eq!(task, "Task 0\n");

    // Submitting the structured stage.
    cell.run_command("transition stage-1");
    cell.assert_refused(
        "transition stage-2",
        &["nothing has been submitted", "GUARD_FAILED"],
    );
    deployment.write_file("invalid.json", r#"{"feasible": "yes"}"#);
    deployment.write_file("valid.yaml", "feasible: true");
    deployment.write_file("plan.md", "first");
    cell.assert_refused(
        "submit --data valid.yaml",
        &["TARGET_REQUIRED", "stage-2, halted"],
    );
    cell.assert_refused(
        "submit --data invalid.json --to stage-2 --file plan.md",
        &["$.feasible must be boolean"],
    );
    let submit_command = "submit --data valid.yaml --to stage-2 --file plan.md";
    assert_eq!(
        cell.run_command(submit_command),
        json!({"written": ["plan.md"], "artifacts": ["plan.md"], "checkpoint": "submit"})
    );
    assert_eq!(cell.run_command(submit_command)["written"], json!([]));
    deployment.write_file("plan.md", "second");
    cell.assert_refused(submit_command, &["ARTIFACT_EXISTS"]);
    cell.assert_refused("transition halted", &["$.feasible must be false"]);
    cell.run_command("transition stage-2");

    // Archiving a workspace that is larger than one gRPC message.
    cell.assert_refused("archive --workspace work", &["EDGE_UNDECLARED"]);
    cell.run_command("transition judged");
    let status = deployment.run_cli(&["status", &run_id]);
    assert_eq!(status["status"], "judging");
    let pseudorandom_bytes: Vec<u8> = (0..6u32 << 20)
        .map(|index| (index.wrapping_mul(2_654_435_761) >> 11) as u8 ^ (index >> 13) as u8)
        .collect();
    deployment.write_file("work/large.bin", pseudorandom_bytes);
    deployment.write_file("work/z.txt", "last");
    let result = cell.run_command("archive --workspace work");
    assert_eq!(result["cell"]["state"], "archived");

    // Annotating. An annotation with the same canonical JSON is not added twice.
    cell.assert_refused("transition releasable", &["archive/verdicts/ is empty"]);
    let result = cell.run_command(r#"annotate notes {"a":1,"b":2}"#);
    assert_eq!(result["added"], true);
    let result = cell.run_command(r#"annotate notes {"b":2.0,"a":1}"#);
    assert_eq!(result["added"], false);
    cell.assert_refused(
        r#"annotate script {"pass":true}"#,
        &["VERDICT_INVALID", "$.criterion is missing"],
    );
    cell.assert_refused(
        &format!("annotate script {}", create_verdict("typo", true)),
        &["its criteria are C, H"],
    );
    cell.run_command(&format!("annotate script {}", create_verdict("C", true)));

    // Releasing.
    cell.run_command("transition releasable");
    let released_cell = cell.run_command("transition released")["cell"].take();
    assert_eq!(released_cell["bucket"], "done");
    assert_eq!(released_cell["outcome"], "completed");
    assert_eq!(released_cell["score"], 1);
    assert_eq!(
        released_cell["annotations"],
        json!({"notes": 1, "orchestrator": 1, "script": 1})
    );

    // The latest human verdict determines the score.
    for (pass, expected_mean) in [(false, 0.75), (true, 1.0), (false, 0.75)] {
        let verdict = create_verdict("H", pass);
        cell.run_command(&format!("annotate human-final {verdict}"));
        let report = deployment.run_cli(&["report", &run_id]);
        assert_eq!(report["conditions"][0]["mean"], expected_mean);
    }

    // Every write was acknowledged, so it survives SIGKILL.
    deployment.restart_service();
    let report = deployment.run_cli(&["report", &run_id]);
    assert_eq!(report["conditions"][0]["mean"], 0.75);
    for (file_name, expected_content) in [("plan.md", "first"), ("z.txt", "last")] {
        let content = deployment.read_answer_file(&run_id, "t0-a-rep1", file_name);
        assert_eq!(content, expected_content);
    }
}

#[test]
fn close_sets_the_run_status_and_void_is_final() {
    let deployment = TestDeployment::new();
    deployment.add_dataset(1, &[]);
    deployment.add_shell_conditions("echo right >answer", &["a"]);
    let experiment_id = deployment.draft_experiment("a", &[]);
    deployment.assert_cli_fails(&["close", &experiment_id], &["NOT_STARTED"]);

    deployment.run_experiment(&experiment_id, &[]);
    deployment.assert_cli_fails(
        &[
            "close",
            &experiment_id,
            "--exit",
            "flagged",
            "--reason",
            " ",
        ],
        &["REASON_REQUIRED"],
    );
    for (exit, expected_status) in [
        ("unreviewed", "done"),
        ("flagged", "done"),
        ("final", "done"),
        ("void", "void"),
    ] {
        deployment.run_cli(&["close", &experiment_id, "--exit", exit, "--reason", "test"]);
        let status = deployment.run_cli(&["status", &experiment_id]);
        assert_eq!(status["status"], expected_status);
        assert_eq!(status["state"], "closed");
        assert_eq!(status["closure"]["exit"], exit);
    }

    deployment.assert_cli_fails(&["close", &experiment_id], &["ALREADY_VOID"]);
    let verdict = create_verdict("C", false);
    deployment.assert_cli_line_fails(
        &format!("cell annotate {experiment_id} t0-a-rep1 human-final {verdict}"),
        &["RUN_CLOSED"],
    );
}

#[test]
fn external_orchestrator_can_fail_a_cell_and_resume_after_cancel() {
    let deployment = TestDeployment::new();
    deployment.add_dataset(2, &[]);
    deployment.add_shell_conditions("", &["a", "b"]);
    let run_id = deployment.start_run(&deployment.draft_experiment("a,b", &[]), &["--external"]);

    let result = deployment.run_cli_line(&format!(
        "cell fail {run_id} t0-a-rep1 timeout --reason slow"
    ));
    assert_eq!(result["cell"]["score"], 0);
    let report = deployment.run_cli(&["report", &run_id]);
    assert_contains_all(
        &report["caveats"].to_string(),
        &["the means cover different tasks"],
    );

    let verdict = create_verdict("C", true);
    deployment.assert_cli_fails(
        &["cell", "annotate", &run_id, "t0-b-rep1", "human", &verdict],
        &["human-final"],
    );

    deployment.assert_cli_fails(&["close", &run_id], &["3 cells that have not ended"]);
    deployment.run_cli(&["cancel", &run_id]);
    deployment.assert_cli_fails(&["close", &run_id], &["was cancelled"]);

    assert_eq!(deployment.run_cli(&["resume", &run_id])["open"], 3);
    let result = deployment.run_cli(&["cell", "transition", &run_id, "t0-b-rep1", "ws-ready"]);
    assert_eq!(result["cell"]["bucket"], "active");
}

/// The cell `t0-a-rep1` of an external run, addressed by its display name.
struct ExternalCell<'a> {
    deployment: &'a TestDeployment,
    run_id: &'a str,
}

impl ExternalCell<'_> {
    /// Runs a `dsh-eval cell` subcommand. `command_line` omits the run and the cell.
    #[track_caller]
    fn run_command(&self, command_line: &str) -> Value {
        self.deployment.run_cli(&self.build_arguments(command_line))
    }

    /// Asserts that a subcommand fails and does not change the cell's attempts.
    #[track_caller]
    fn assert_refused(&self, command_line: &str, expected_substrings: &[&str]) {
        let cell_before = self.run_command("show");
        let arguments = self.build_arguments(command_line);
        self.deployment
            .assert_cli_fails(&arguments, expected_substrings);
        let cell_after = self.run_command("show");
        assert_eq!(cell_after["attempts"], cell_before["attempts"]);
    }

    fn build_arguments<'a>(&'a self, command_line: &'a str) -> Vec<&'a str> {
        let subcommand = split_arguments(command_line);
        let mut arguments = vec!["cell", subcommand[0], self.run_id, "t0 × a × #1"];
        arguments.extend(&subcommand[1..]);
        arguments
    }
}
