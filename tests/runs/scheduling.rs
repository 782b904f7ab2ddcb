//! The order and concurrency of cells, and cancellation.

use std::{fs, ops::Range, process::Stdio};

use serde_json::{Value, json};

use crate::support::{
    process::{count_sleep_processes, create_unique_sleep_duration},
    *,
};

#[test]
fn cells_run_in_seeded_order_up_to_max_cells() {
    let deployment = TestDeployment::new();
    deployment.add_dataset(4, &[]);
    // The sleep is long enough that concurrent rounds would overlap.
    deployment.add_shell_conditions("sleep 0.2", &["a", "b"]);
    let experiment_id = deployment.draft_experiment("a,b", &["--seed", "42"]);
    let review = deployment.run_cli(&["run", &experiment_id, "--dry-run", "--unconfined"]);

    deployment.run_experiment(&experiment_id, &["--concurrency", "1", "--max-cells", "5"]);

    let rounds = list_first_rounds(&deployment, &experiment_id);
    let cell_ids: Vec<Value> = rounds.iter().map(|round| json!(round.cell_id)).collect();
    assert_eq!(cell_ids, expect_array(&review["order"])[..5]);
    assert_eq!(compute_peak_concurrency(&rounds), 1);
    let report = deployment.run_cli(&["report", &experiment_id]);
    assert_contains_all(
        &report["caveats"].to_string(),
        &["Only 5 of the plan's 8 cells"],
    );
}

#[test]
fn concurrency_limit_is_reached_and_not_exceeded() {
    let deployment = TestDeployment::new();
    deployment.add_dataset(4, &[]);
    let gate = deployment.add_gated_conditions("sleep 0.2", &["a", "b"]);
    let experiment_id = deployment.draft_experiment("a,b", &[]);
    let run_id = deployment.start_run(&experiment_id, &["--concurrency", "3"]);

    gate.wait_for_subjects(3);
    assert_eq!(deployment.list_active_cell_ids(&run_id).len(), 3);
    gate.open_for_all();
    deployment.wait_for_status(&run_id, "judging");

    let rounds = list_first_rounds(&deployment, &run_id);
    assert_eq!(compute_peak_concurrency(&rounds), 3);
}

#[test]
fn stage_can_be_exclusive_and_have_its_own_time_limit() {
    let deployment = TestDeployment::new();
    let manifest =
        "stages: [{id: alone, concurrency: exclusive}, {id: short, time_limit_min: 0.005}]";
    deployment.add_dataset(3, &[("manifest.yml", manifest)]);
    deployment.add_shell_conditions(
        "case $DSH_EVAL_STAGE in alone) sleep 0.2 ;; short) sleep 600 ;; esac",
        &["a"],
    );
    let experiment_id = deployment.draft_experiment("a", &[]);

    let cells = deployment.run_experiment(&experiment_id, &[]);
    assert_eq!(
        get_column(&cells, "outcome"),
        json!(["timeout", "timeout", "timeout"])
    );
    let rounds = list_first_rounds(&deployment, &experiment_id);
    for [earlier, later] in rounds.array_windows() {
        let start_gap_ms = later.interval_ms.start - earlier.interval_ms.start;
        assert!(start_gap_ms >= 200, "{rounds:?}");
    }
}

#[test]
fn cancel_ends_every_cell_and_resume_reopens_them() {
    let mut deployment = TestDeployment::new();
    deployment.add_dataset(4, &[]);
    let sleep_duration = create_unique_sleep_duration();
    let hang_flag_path = deployment.write_file("flags/hang", "");
    let script = format!(
        "[ $DSH_EVAL_STAGE != solve ] || [ ! -e {hang_flag_path} ] || sleep {sleep_duration}
         echo right >answer"
    );
    deployment
        .add_harness(&json!({"name": "h", "command": ["sh", "-c", script], "read": ["flags"]}));
    deployment.run_cli_line("conditions new a --harness h");
    let experiment_id = deployment.draft_experiment("a", &[]);

    let command_line = format!("run {experiment_id} --yes --wait --unconfined --concurrency 2");
    let waiting_client = deployment
        .create_operator_command(&split_arguments(&command_line))
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    wait_until("two subjects are running", || {
        count_sleep_processes(&sleep_duration) == 2
    });
    deployment.assert_cli_fails(
        &["run", &experiment_id, "--yes", "--unconfined"],
        &["ALREADY_RUNNING"],
    );
    deployment.assert_cli_line_fails(
        &format!("cell transition {experiment_id} t0-a-rep1 ws-ready"),
        &["--external"],
    );

    deployment.run_cli(&["cancel", &experiment_id]);
    assert_eq!(count_sleep_processes(&sleep_duration), 0);
    let client_output = waiting_client.wait_with_output().unwrap();
    assert_eq!(client_output.status.code(), Some(1));
    assert_contains_all(&format_output(&client_output), &["The run is cancelled"]);

    deployment.restart_service();
    let status = deployment.run_cli(&["status", &experiment_id]);
    assert_eq!(status["status"], "cancelled");
    for cell in deployment.list_cells(&experiment_id) {
        assert_eq!(cell["outcome"], "cancelled", "{cell}");
        assert_eq!(cell["bucket"], "done", "{cell}");
        assert_eq!(cell["score"], Value::Null, "{cell}");
    }
    let report = deployment.run_cli(&["report", &experiment_id]);
    assert_eq!(report["conditions"][0]["missing"], 4);

    // Only the two cells that had started get a second attempt.
    fs::remove_file(hang_flag_path).unwrap();
    let resumed = deployment.run_cli(&["resume", &experiment_id, "--wait"]);
    assert_eq!(resumed["scored"], 4);
    let attempt_count: u64 = deployment
        .list_cells(&experiment_id)
        .iter()
        .map(|cell| cell["attempt"].as_u64().unwrap())
        .sum();
    assert_eq!(attempt_count, 6);
    deployment.assert_cli_fails(&["cancel", &experiment_id], &["NOT_RUNNING"]);
}

/// One execution of a subject.
#[derive(Debug)]
struct Round {
    cell_id: String,
    interval_ms: Range<i64>,
}

/// Returns each cell's first round, sorted by start time.
fn list_first_rounds(deployment: &TestDeployment, run_id: &str) -> Vec<Round> {
    let mut rounds = Vec::new();
    for cell in deployment.list_cells(run_id) {
        let cell_id = expect_string(&cell["missionId"]);
        let notes = deployment.list_notes(run_id, &cell_id, "delegation");
        let start_ms = notes[0]["startedAt"].as_i64().unwrap();
        let duration_ms = notes[0]["durationMs"].as_i64().unwrap();
        rounds.push(Round {
            cell_id,
            interval_ms: start_ms..start_ms + duration_ms,
        });
    }
    rounds.sort_by_key(|round| round.interval_ms.start);
    rounds
}

fn compute_peak_concurrency(rounds: &[Round]) -> usize {
    let count_rounds_at = |time_ms: i64| {
        rounds
            .iter()
            .filter(|round| round.interval_ms.contains(&time_ms))
            .count()
    };
    rounds
        .iter()
        .map(|round| count_rounds_at(round.interval_ms.start))
        .max()
        .unwrap()
}
