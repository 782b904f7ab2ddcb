//! Runs that are killed, drained, out of resources or cut off from their model.

use std::{
    collections::HashMap,
    fs,
    path::PathBuf,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering},
    },
    thread::sleep,
    time::Duration,
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{
    gate::Gate,
    model::{MockModel, Reply, get_prompt},
    *,
};

#[test]
fn fifty_kills_neither_lose_nor_repeat_an_answer() {
    const TASK_COUNT: usize = 140;
    let nonce = AtomicUsize::new(0);
    let model =
        MockModel::start(move |_| Reply::Text(nonce.fetch_add(1, Ordering::SeqCst).to_string()));
    let mut deployment = TestDeployment::new();
    // The probe is slow, so that many kills fall between a stored answer and its score.
    let slow_probe = format!("sleep 0.06; {PROBE}");
    deployment.add_dataset(TASK_COUNT, &[("verify/probes/check.sh", &slow_probe)]);
    deployment.add_shell_conditions("sleep 0.04; echo right >answer", &["shell"]);
    deployment.add_chat_condition("chat", &model);
    let experiment_id = deployment.draft_experiment("shell,chat", &["--retries", "0"]);
    let run_id = deployment.start_run(&experiment_id, &["--concurrency", "2"]);

    let mut answered_attempts = HashMap::new();
    let mut random_state = 7u32;
    for kill_index in 0..50 {
        if kill_index % 5 == 0 {
            let cells = deployment.list_cells(&run_id);
            assert_answers_are_retained(&cells, &mut answered_attempts);
            assert!(
                cells.iter().any(|cell| cell["outcome"].is_null()),
                "the run ended before kill {kill_index}"
            );
        }
        // A linear congruential generator makes the delays reproducible.
        random_state = random_state
            .wrapping_mul(1_664_525)
            .wrapping_add(1_013_904_223);
        sleep(Duration::from_millis(u64::from(random_state >> 16) % 150));
        deployment.restart_service();
    }
    deployment.wait_for_status(&run_id, "judging");

    let cells = deployment.list_cells(&run_id);
    assert_answers_are_retained(&cells, &mut answered_attempts);
    let interrupted_count = cells.iter().filter(|cell| cell["attempt"] != 1).count();
    assert!(
        interrupted_count >= 5,
        "only {interrupted_count} cells were interrupted by a kill"
    );

    let requests = model.get_requests();
    for cell in &cells {
        let expected_score = u8::from(cell["condition"] == "shell");
        assert_eq!(cell["state"], "released", "{cell}");
        assert_eq!(cell["score"], expected_score, "{cell}");
        // The orchestrator's notes are the cell's identity, its answered round and its probes.
        let expected_annotations = json!({"orchestrator": 3, "script": 1});
        assert_eq!(cell["annotations"], expected_annotations, "{cell}");

        if cell["condition"] == "chat" {
            let prompt = format!("Task {}\n", &expect_string(&cell["task"])[1..]);
            let request_count = requests
                .iter()
                .filter(|request| get_prompt(request) == prompt)
                .count();
            let attempt_count = cell["attempt"].as_u64().unwrap() as usize;
            assert!(
                (1..=attempt_count).contains(&request_count),
                "{cell} sent {request_count} requests"
            );
        }
    }

    let report = deployment.run_cli(&["report", &run_id]);
    let conditions = expect_array(&report["conditions"]);
    assert_eq!(
        get_column(conditions, "scored"),
        json!([TASK_COUNT, TASK_COUNT])
    );
    assert_eq!(get_column(conditions, "mean"), json!([1, 0]));
}

#[test]
fn sigterm_drains_active_cells_and_restart_runs_the_rest() {
    let mut deployment = TestDeployment::new_stopped();
    deployment.service_arguments = vec!["--drain".into(), "120".into()];
    deployment.start_service();
    deployment.add_dataset(4, &[]);
    let gate = deployment.add_gated_conditions("echo right >answer", &["a"]);
    let experiment_id = deployment.draft_experiment("a", &[]);
    let run_id = deployment.start_run(&experiment_id, &["--concurrency", "2"]);
    gate.wait_for_subjects(2);
    let active_cell_ids = deployment.list_active_cell_ids(&run_id);
    assert_eq!(active_cell_ids.len(), 2);

    let mut service = deployment.service.take().unwrap();
    service.send_signal(Signal::TERM);
    wait_until("the service reports NOT_SERVING", || {
        let mut command = deployment.create_command(SERVICE);
        command.args(["--check-health", &deployment.url]);
        !command.output().unwrap().status.success()
    });
    gate.wait_for_subjects(2);
    for cell_id in &active_cell_ids {
        gate.open_for_cell(cell_id);
    }
    assert!(service.child.wait().unwrap().success());

    deployment.start_service();
    let status = deployment.run_cli(&["status", &run_id]);
    assert_eq!(status["buckets"]["done"], 2);

    gate.open_for_all();
    deployment.wait_for_status(&run_id, "judging");
    let cells = deployment.list_cells(&run_id);
    assert_eq!(get_column(&cells, "attempt"), json!([1, 1, 1, 1]));
    assert_eq!(get_column(&cells, "score"), json!([1, 1, 1, 1]));
}

#[test]
#[cfg(target_os = "linux")]
fn restart_kills_subject_that_outlived_its_supervisor() {
    use crate::support::process::{
        count_sleep_processes, create_unique_sleep_duration, list_child_processes,
    };

    let mut deployment = TestDeployment::new_stopped();
    deployment.service_arguments = vec!["--confinement".into(), "none".into()];
    deployment.start_service();
    deployment.add_dataset(1, &[]);
    let sleep_duration = create_unique_sleep_duration();
    let hang_flag_path = deployment.write_file("hang", "");
    let script = format!("[ ! -e {hang_flag_path} ] || sleep {sleep_duration}");
    deployment.add_shell_conditions(&script, &["a"]);
    let run_id = deployment.start_run(&deployment.draft_experiment("a", &[]), &[]);
    wait_until("the subject starts", || {
        count_sleep_processes(&sleep_duration) == 1
    });

    // The service is stopped first, so that it cannot react to the death of its supervisors.
    let service = deployment.service.take().unwrap();
    service.send_signal(Signal::STOP);
    for supervisor_pid in list_child_processes(&service.child) {
        rustix::process::kill_process(supervisor_pid, Signal::KILL).unwrap();
    }
    drop(service);
    assert_eq!(count_sleep_processes(&sleep_duration), 1);

    fs::remove_file(hang_flag_path).unwrap();
    deployment.start_service();
    assert_eq!(count_sleep_processes(&sleep_duration), 0);
    deployment.wait_for_status(&run_id, "judging");
}

#[test]
fn expired_api_key_pauses_the_run_without_scoring_cells() {
    let is_key_expired = Arc::new(AtomicBool::new(true));
    let model = MockModel::start({
        let is_key_expired = is_key_expired.clone();
        let request_count = AtomicUsize::new(0);
        move |_| {
            let request_index = request_count.fetch_add(1, Ordering::SeqCst);
            if request_index > 2 && is_key_expired.load(Ordering::SeqCst) {
                return Reply::HttpError {
                    status: 401,
                    retry_after_seconds: 0,
                };
            }
            Reply::Text("ok".into())
        }
    });
    let mut deployment = TestDeployment::new();
    deployment.add_dataset(20, &[]);
    deployment.add_chat_condition("chat", &model);
    let experiment_id = deployment.draft_experiment("chat", &[]);

    deployment.assert_cli_line_fails(
        &format!("run {experiment_id} --yes --wait --unconfined --concurrency 1"),
        &["stalled", "5 faults in a row", "HTTP 401"],
    );
    deployment.restart_service();
    let status = deployment.run_cli(&["status", &experiment_id]);
    assert_eq!(status["status"], "stalled");
    assert_eq!(status["buckets"]["ready"], 16);

    is_key_expired.store(false, Ordering::SeqCst);
    let resumed = deployment.run_cli(&["resume", &experiment_id, "--wait"]);
    assert_eq!(resumed["scored"], 20);
}

#[test]
fn nonzero_exit_is_an_infrastructure_fault_if_readiness_also_fails() {
    let deployment = TestDeployment::new();
    deployment.add_dataset(10, &[]);
    let gate = Gate::new(deployment.get_path("gate"));
    let key_path = deployment.write_file("gate/api-key", "");
    let script = format!(
        "if [ $DSH_EVAL_STAGE != readiness ]; then {}; fi
         [ -e {key_path} ] || exit 1
         echo right >answer",
        gate.wait_command()
    );
    deployment
        .add_harness(&json!({"name": "h", "command": ["sh", "-c", script], "read": ["gate"]}));
    deployment.run_cli_line("conditions new a --harness h");
    let experiment_id = deployment.draft_experiment("a", &[]);
    let run_id = deployment.start_run(&experiment_id, &["--concurrency", "2"]);

    gate.wait_for_subjects(2);
    fs::remove_file(&key_path).unwrap();
    gate.open_for_all();
    deployment.wait_for_status(&run_id, "stalled");
    let report = deployment.run_cli(&["report", &run_id]);
    assert_eq!(report["conditions"][0]["failed"], 0);

    fs::write(&key_path, "").unwrap();
    let resumed = deployment.run_cli(&["resume", &run_id, "--wait"]);
    assert_eq!(resumed["results"]["conditions"][0]["mean"], 1);
}

#[test]
fn run_pauses_at_its_token_cap() {
    let model = MockModel::start(|_| Reply::Text("ok".into()));
    let deployment = TestDeployment::new();
    deployment.add_dataset(5, &[]);
    deployment.add_chat_condition("chat", &model);
    let experiment_id = deployment.draft_experiment("chat", &[]);
    let flags = ["--max-tokens", "200", "--concurrency", "1"];
    let run_id = deployment.start_run(&experiment_id, &flags);

    let status = deployment.wait_for_status(&run_id, "stalled");
    assert_eq!(status["tokens"], 210);
    assert_eq!(status["buckets"]["done"], 2);

    deployment.assert_cli_fails(&["resume", &run_id], &["--max-tokens", "TOKEN_CAP_REACHED"]);
    let resumed = deployment.run_cli(&["resume", &run_id, "--max-tokens", "1000", "--wait"]);
    assert_eq!(resumed["scored"], 5);

    deployment.add_shell_conditions("", &["no-usage"]);
    let experiment_id = deployment.draft_experiment("no-usage", &[]);
    deployment.assert_cli_line_fails(
        &format!("run {experiment_id} --yes --unconfined --max-tokens 9"),
        &["TOKENS_UNREPORTED"],
    );
}

#[test]
fn retry_reruns_the_subject_and_rescore_reruns_only_the_probes() {
    let mut deployment = TestDeployment::new_stopped();
    let answer_path = deployment.write_file("shared/answer", "wrong");
    let broken_flag_path = deployment.write_file("shared/broken", "");
    let shared_directory = deployment.get_path("shared").into_string().unwrap();
    deployment.service_arguments = vec!["--read".into(), shared_directory];
    deployment.start_service();
    let probe = format!("#!/bin/bash\n[[ ! -e {broken_flag_path} ]] || exit 9\n{PROBE}");
    deployment.add_dataset(2, &[("verify/probes/check.sh", &probe)]);
    deployment.add_shell_conditions(&format!("cp {answer_path} answer"), &["a"]);
    let experiment_id = deployment.draft_experiment("a", &[]);
    let cells = deployment.run_experiment(&experiment_id, &[]);
    assert_eq!(get_column(&cells, "score"), json!([null, null]));

    fs::remove_file(broken_flag_path).unwrap();
    fs::write(answer_path, "right").unwrap();
    deployment.run_cli(&["rescore", &experiment_id, "--probes", "--wait"]);
    let cells = deployment.list_cells(&experiment_id);
    assert_eq!(get_column(&cells, "score"), json!([0, 0]));

    deployment.assert_cli_fails(
        &["retry", &experiment_id, "t1-a-rep1", "--reason", " "],
        &["REASON_REQUIRED"],
    );
    deployment.run_cli_line(&format!(
        "retry {experiment_id} t1-a-rep1 --reason flaky --wait"
    ));
    let cells = deployment.list_cells(&experiment_id);
    assert_eq!(get_column(&cells, "score"), json!([0, 1]));
    assert_eq!(get_column(&cells, "attempt"), json!([1, 2]));
    let cell = deployment.run_cli(&["cell", "show", &experiment_id, "t1-a-rep1"]);
    assert_eq!(cell["attempts"][1]["retry"]["reason"], "flaky");
}

#[test]
fn retry_is_accepted_while_the_run_is_in_progress() {
    let deployment = TestDeployment::new();
    deployment.add_dataset(2, &[]);
    let gate = deployment.add_gated_conditions("echo right >answer", &["a"]);
    gate.open_for_cell("t0-a-rep1");
    let run_id = deployment.start_run(&deployment.draft_experiment("a", &[]), &[]);
    wait_until("the first cell is scored", || {
        deployment.list_cells(&run_id)[0]["score"] == 1
    });

    deployment.assert_cli_fails(
        &["retry", &run_id, "t1-a-rep1", "--reason", "flaky"],
        &["CELL_OPEN"],
    );
    deployment.run_cli(&["retry", &run_id, "t0-a-rep1", "--reason", "flaky"]);

    gate.open_for_all();
    deployment.wait_for_status(&run_id, "judging");
    let cells = deployment.list_cells(&run_id);
    assert_eq!(get_column(&cells, "attempt"), json!([2, 1]));
    assert_eq!(get_column(&cells, "score"), json!([1, 1]));
}

#[test]
fn login_token_refreshed_by_one_cell_propagates_to_running_cells() {
    let deployment = TestDeployment::new();
    deployment.add_dataset(3, &[]);
    let login_path = deployment.write_file(
        "home/homes/h/auth/login.json",
        r#"{"token": "the-first-token-0123456789"}"#,
    );
    let gate = Gate::new(deployment.get_path("gate"));
    // `t0` refreshes the token. The others wait for the new one, and `t2` then logs out.
    let script = format!(
        r#"[ $DSH_EVAL_STAGE = solve ] || exit 0
        login=$HOME/auth/login.json
        cat "$login"
        {}
        if [ $DSH_EVAL_ITEM = t0 ]; then
            echo '{{"token": "the-second-token-0123456789"}}' >"$login"
            cat "$login"
        fi
        until grep -q second "$login"; do sleep 0.05; done
        if [ $DSH_EVAL_ITEM = t2 ]; then echo '{{}}' >"$login"; fi
        echo right >answer"#,
        gate.wait_command()
    );
    deployment.add_harness(&json!({
        "name": "h",
        "command": ["sh", "-c", script],
        "logins": ["auth/login.json"],
        "read": ["gate"],
    }));
    deployment.run_cli_line("conditions new a --harness h");
    let experiment_id = deployment.draft_experiment("a", &["--minutes", "1"]);
    let run_id = deployment.start_run(&experiment_id, &[]);

    // All three subjects have started with the first token.
    gate.wait_for_subjects(3);
    gate.open_for_all();
    deployment.wait_for_status(&run_id, "judging");

    let cells = deployment.list_cells(&run_id);
    assert_eq!(get_column(&cells, "score"), json!([1, 1, 1]));
    assert_contains_all(&fs::read_to_string(login_path).unwrap(), &["second"]);
    let output = deployment.read_answer_file(&run_id, "t0-a-rep1", "solve.md");
    assert_eq!(output.matches("[redacted:").count(), 2);
}

#[test]
fn subject_is_killed_at_the_output_limit_and_at_the_disk_limit() {
    let deployment = TestDeployment::new();
    deployment.add_dataset(1, &[]);
    let script = "case $DSH_EVAL_MODEL in
        output) exec cat /dev/zero ;;
        disk) dd if=/dev/null of=big bs=1048576 seek=5000; sleep 600 ;;
    esac";
    deployment.add_shell_conditions(script, &["output", "disk"]);

    let experiment_id = deployment.draft_experiment("output,disk", &[]);
    let cells = deployment.run_experiment(&experiment_id, &[]);
    assert_eq!(get_column(&cells, "outcome"), json!(["failed", "failed"]));
    assert_contains_all(
        &get_column(&cells, "detail").to_string(),
        &["printed more than 256 MiB", "over the limit of 4 GiB"],
    );
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn full_disk_pauses_the_run_without_scoring_cells() {
    let mut deployment = TestDeployment::new_stopped();
    let _mount = TmpfsMount::new(deployment.get_path("home"));
    deployment.start_service();
    deployment.add_dataset(12, &[]);
    let gate = deployment.add_gated_conditions("echo right >answer", &["a"]);
    let experiment_id = deployment.draft_experiment("a", &[]);
    let run_id = deployment.start_run(&experiment_id, &["--concurrency", "2"]);
    gate.wait_for_subjects(2);

    let filler_path = deployment.get_path("home/filler");
    assert!(fs::write(&filler_path, vec![1; TMPFS_BYTES]).is_err());
    gate.open_for_all();
    // The pause cannot be stored while the disk is full, but the log is on another file system.
    wait_until("the service logs that the disk is full", || {
        let log = fs::read_to_string(deployment.get_path("service.log")).unwrap();
        log.contains("is full")
    });
    fs::remove_file(filler_path).unwrap();

    let status = deployment.wait_for_status(&run_id, "stalled");
    assert_contains_all(&expect_string(&status["statusDetail"]), &["is full"]);
    let resumed = deployment.run_cli(&["resume", &run_id, "--wait"]);
    assert_eq!(resumed["results"]["conditions"][0]["scored"], 12);
    assert_eq!(resumed["results"]["conditions"][0]["mean"], 1);
}

/// Asserts that each cell in `answered_attempts` still has the answer of the same attempt,
/// and adds the newly answered cells.
fn assert_answers_are_retained(cells: &[Value], answered_attempts: &mut HashMap<String, Value>) {
    for cell in cells {
        let cell_id = expect_string(&cell["missionId"]);
        let is_answered = cell["state"] == "judged" || cell["state"] == "released";
        if let Some(attempt) = answered_attempts.get(&cell_id) {
            assert!(is_answered, "the answer was lost: {cell}");
            assert_eq!(cell["attempt"], *attempt, "the cell ran again: {cell}");
        } else if is_answered {
            answered_attempts.insert(cell_id, cell["attempt"].clone());
        }
    }
}

const TMPFS_BYTES: usize = 64 << 20;

/// A tmpfs of [`TMPFS_BYTES`]. Dropping it unmounts it.
struct TmpfsMount {
    mount_point: PathBuf,
}

impl TmpfsMount {
    fn new(mount_point: PathBuf) -> Self {
        fs::create_dir(&mount_point).unwrap();
        let status = Command::new("mount")
            .args(["-t", "tmpfs", "-o", &format!("size={TMPFS_BYTES}"), "tmpfs"])
            .arg(&mount_point)
            .status()
            .unwrap();
        assert!(status.success());
        Self { mount_point }
    }
}

impl Drop for TmpfsMount {
    fn drop(&mut self) {
        let _ = Command::new("umount")
            .arg("-l")
            .arg(&self.mount_point)
            .status();
    }
}
