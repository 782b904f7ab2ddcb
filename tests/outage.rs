//! Outages of the sandbox infrastructure, which must never become a cell's result.
//!
//! No container engine is needed: while `home/sandboxes` is a regular file, the service cannot
//! create a local sandbox, and it handles that error like an engine's.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{
    PROBE, TestDeployment, assert_contains_all, expect_string, get_column, split_arguments,
    wait_until,
};

const SANDBOX_DIRECTORY: &str = "home/sandboxes";
const CORRECT_SUBJECT: &str = "echo right >answer";

/// A deployment with a finished run of two cells that both scored 1.
struct ScoredRun {
    deployment: TestDeployment,
    run_id: String,
}

impl ScoredRun {
    fn new(subject_script: &str) -> Self {
        let deployment = start_deployment();
        deployment.add_dataset(2, &[]);
        deployment.add_shell_conditions(subject_script, &["a"]);
        let run_id = deployment.start_run(&deployment.draft_experiment("a", &[]), &[]);

        let run = Self { deployment, run_id };
        assert_eq!(run.wait_for_scores(), json!([1, 1]));
        run
    }

    fn begin_outage(&mut self) {
        // The restart removes the pooled sandboxes.
        self.deployment.restart_service();
        fs::remove_dir(self.deployment.get_path(SANDBOX_DIRECTORY)).unwrap();
        self.deployment.write_file(SANDBOX_DIRECTORY, "");
    }

    fn end_outage(&self) {
        let path = self.deployment.get_path(SANDBOX_DIRECTORY);
        fs::remove_file(&path).unwrap();
        // The service may have recreated the directory already.
        fs::create_dir_all(path).unwrap();
    }

    fn start_rescore(&self) {
        self.deployment
            .run_cli(&["rescore", &self.run_id, "--probes"]);
    }

    fn start_retry(&self) {
        let command_line = format!("retry {} t0-a-rep1 t1-a-rep1 --reason test", self.run_id);
        self.deployment.run_cli(&split_arguments(&command_line));
    }

    /// Waits until a cell has failed three times, which is more than the plan's one retry covers.
    fn wait_for_third_failure(&self) {
        wait_until("a cell backs off for the third time", || {
            let status = self.deployment.run_cli(&["status", &self.run_id]);
            assert_eq!(status["status"], "running", "{status:#}");
            let log = fs::read_to_string(self.deployment.get_path("service.log")).unwrap();
            log.contains("retrying in 2s")
        });
    }

    /// Sends SIGTERM during the outage, and starts the service again after it.
    fn drain_and_restart(&mut self) {
        let service = self.deployment.service.as_mut().unwrap();
        service.send_signal(Signal::TERM);
        assert!(service.child.wait().unwrap().success());
        self.end_outage();
        self.deployment.restart_service();
    }

    fn wait_for_scores(&self) -> Value {
        self.deployment.wait_for_status(&self.run_id, "judging");
        self.get_cell_column("score")
    }

    fn get_cell_column(&self, key: &str) -> Value {
        get_column(&self.deployment.list_cells(&self.run_id), key)
    }
}

/// The confinement is explicit, since detecting it would need a sandbox during the outage.
fn start_deployment() -> TestDeployment {
    let mut deployment = TestDeployment::new_stopped();
    deployment.service_arguments = vec!["--confinement".into(), "none".into()];
    deployment.start_service();
    deployment
}

#[test]
fn probes_are_retried_through_a_short_outage() {
    let mut run = ScoredRun::new(CORRECT_SUBJECT);
    run.begin_outage();
    run.start_rescore();
    run.wait_for_third_failure();

    run.end_outage();
    assert_eq!(run.wait_for_scores(), json!([1, 1]));
}

#[test]
fn subjects_are_retried_through_a_short_outage() {
    let mut run = ScoredRun::new(CORRECT_SUBJECT);
    run.begin_outage();
    run.start_retry();
    run.wait_for_third_failure();

    run.end_outage();
    assert_eq!(run.wait_for_scores(), json!([1, 1]));
    assert_eq!(run.get_cell_column("attempt"), json!([2, 2]));
}

#[test]
fn drain_during_an_outage_leaves_probes_to_the_next_start() {
    let mut run = ScoredRun::new(CORRECT_SUBJECT);
    run.begin_outage();
    run.start_rescore();
    run.wait_for_third_failure();

    run.drain_and_restart();
    assert_eq!(run.wait_for_scores(), json!([1, 1]));
}

#[test]
fn drain_during_an_outage_leaves_subjects_to_the_next_start() {
    let mut run = ScoredRun::new(CORRECT_SUBJECT);
    run.begin_outage();
    run.start_retry();
    run.wait_for_third_failure();

    run.drain_and_restart();
    assert_eq!(run.wait_for_scores(), json!([1, 1]));
}

#[test]
fn cancelling_a_rescore_during_an_outage_restores_the_scores() {
    let mut run = ScoredRun::new(CORRECT_SUBJECT);
    run.begin_outage();
    run.start_rescore();
    run.wait_for_third_failure();

    run.deployment.run_cli(&["cancel", &run.run_id]);
    assert_eq!(run.get_cell_column("score"), json!([1, 1]));
}

#[test]
fn long_outage_pauses_the_run_and_resume_scores_the_cells() {
    let mut run = ScoredRun::new(CORRECT_SUBJECT);
    run.begin_outage();
    run.start_rescore();

    let status = run.deployment.wait_for_status(&run.run_id, "stalled");
    assert_contains_all(
        &expect_string(&status["statusDetail"]),
        &["the probes of", "could not be run", "Not a directory"],
    );
    assert_eq!(run.get_cell_column("outcome"), json!([null, null]));

    run.end_outage();
    run.deployment.run_cli(&["resume", &run.run_id]);
    assert_eq!(run.wait_for_scores(), json!([1, 1]));
}

#[test]
fn damaged_archive_makes_only_its_cell_missing() {
    // An archive of this size is stored as a file.
    let run = ScoredRun::new("head -c 400000 /dev/urandom >large; echo right >answer");
    let deployment = &run.deployment;
    let cell = deployment.run_cli(&["cell", "show", &run.run_id, "t0-a-rep1"]);
    let archive_sha = expect_string(&cell["attempts"][0]["workspace"]["archive"]["sha"]);
    fs::remove_file(deployment.get_path(&format!("home/store/blobs/{archive_sha}"))).unwrap();

    run.start_rescore();
    assert_eq!(run.wait_for_scores(), json!([null, 1]));
    assert_contains_all(
        &run.get_cell_column("detail").to_string(),
        &["ARCHIVE_DAMAGED"],
    );
}

#[test]
fn answer_that_always_breaks_its_sandbox_makes_only_its_cell_missing() {
    // The probe's parent is its own sandbox's supervisor. Losing it is the local equivalent of a
    // container that is killed for exceeding its memory limit.
    let probe = format!("[ ! -e \"$2/crash\" ] || {{ kill -9 $PPID; exit; }}\n{PROBE}");
    let deployment = start_deployment();
    deployment.add_dataset(
        2,
        &[
            ("verify/probes/check.sh", &probe),
            ("items/t0/visible/crash", ""),
        ],
    );
    deployment.add_shell_conditions(CORRECT_SUBJECT, &["a"]);

    let cells = deployment.run_experiment(&deployment.draft_experiment("a", &[]), &[]);
    assert_eq!(get_column(&cells, "score"), json!([null, 1]));
    assert_contains_all(
        &expect_string(&cells[0]["detail"]),
        &["the probes could not be run"],
    );
}
