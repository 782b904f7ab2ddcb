//! One suite for every kind of sandbox, and the behaviour that only containers have.
//!
//! CI selects tests by the prefixes `units::docker` and `units::kubernetes`.

mod engine;

use serde_json::{Value, json};

use self::engine::Engine;
use crate::support::{repo::Repo, *};

/// A task whose text is a shell script, which the subject runs.
struct SandboxCase {
    task: &'static str,
    script: &'static str,
    expected_outcome: &'static str,
    expected_score: Option<u8>,
    /// A substring of the cell's detail.
    expected_detail: &'static str,
}

impl SandboxCase {
    const fn new_passing(task: &'static str, script: &'static str) -> Self {
        Self {
            task,
            script,
            expected_outcome: "completed",
            expected_score: Some(1),
            expected_detail: "",
        }
    }

    const fn new_failing(task: &'static str, script: &'static str, detail: &'static str) -> Self {
        Self {
            task,
            script,
            expected_outcome: "failed",
            expected_score: Some(0),
            expected_detail: detail,
        }
    }
}

const SANDBOX_CASES: [SandboxCase; 9] = [
    SandboxCase::new_passing(
        "files",
        r#"[ -x tool.sh ] && [ "$(cat 'sub dir/данные')" = data ] || exit 1
        echo right >answer; ln answer hard; ln -s /etc link; mkfifo pipe
        mkdir locked; echo in >locked/file; chmod 0 locked/file locked
        head -c 3000000 /dev/zero >big"#,
    ),
    SandboxCase::new_passing(
        "environment",
        r#"[ "$1" = 'a "b" $c' ] && [ ${#THE_KEY} = 29 ] && [ -z "$NOT_NAMED" ] &&
        touch "$HOME/a" "$TMPDIR/b" && echo right >answer
        echo "$THE_KEY""#,
    ),
    SandboxCase::new_passing(
        "hidden",
        r#"[ -z "$(find /cell /workspace . -name '*.sh' 2>/dev/null)" ] &&
        ! touch /bin/planted 2>/dev/null && echo right >answer"#,
    ),
    SandboxCase::new_passing(
        "orphans",
        "(sleep 1; echo wrong >answer) & (setsid sleep 600 &); echo right >answer",
    ),
    SandboxCase::new_failing("exit", "echo oops >&2; exit 3", "code 3: oops"),
    SandboxCase::new_failing("signal", "kill -9 $$", "signal 9"),
    SandboxCase::new_failing("output-limit", "yes", "256 MiB"),
    SandboxCase {
        task: "slow",
        script: "sleep 600",
        expected_outcome: "timeout",
        expected_score: Some(0),
        expected_detail: "",
    },
    SandboxCase {
        task: "tamper",
        script: "echo right >answer",
        expected_outcome: "completed",
        expected_score: None,
        expected_detail: "tampered",
    },
];

/// Changes the mode of a directory that it must not touch, then reports a pass.
const TAMPERING_PROBE: &str = r#"for last; do :; done
chmod 700 "${last%/*/*}"; chmod 100 "${last%/*/*}"
echo '{"schema":"dataseek.verdict/1","criterion":"T","pass":true,"evidence":""}' >"$last""#;

#[test]
#[cfg(target_os = "linux")]
fn local_sandbox_passes_the_common_suite() {
    run_sandbox_suite(Engine::Local, &[]);
}

#[test]
#[ignore = "needs Docker"]
fn docker_sandbox_passes_the_common_suite() {
    run_sandbox_suite(
        Engine::Docker,
        &["--unit-user", "1234:1234", "--unit-network", "none"],
    );
}

#[test]
#[ignore = "needs Kubernetes"]
fn kubernetes_sandbox_passes_the_common_suite() {
    run_sandbox_suite(Engine::Kubernetes, &["--unit-user", "1234:1234"]);
}

#[test]
#[ignore = "needs Docker"]
fn docker_units_are_limited_retained_and_recovered() {
    run_container_suite(Engine::Docker);
}

#[test]
#[ignore = "needs Kubernetes"]
fn kubernetes_units_are_limited_retained_and_recovered() {
    run_container_suite(Engine::Kubernetes);
}

#[test]
#[ignore = "needs Kubernetes"]
fn kubernetes_reports_the_cause_of_a_failed_pod_start() {
    let engine = Engine::Kubernetes;
    let run_kubectl = |command_line: &str| engine.run_client(&split_arguments(command_line));
    run_kubectl("create namespace limited");
    wait_until("the namespace has a service account", || {
        !run_kubectl("get serviceaccounts -n limited -o=name").is_empty()
    });
    let mut deployment = engine.start_deployment(&["--namespace", "limited"]);
    add_script_tasks(&deployment, &[("sleeps", "sleep 8; echo right >answer")]);

    let experiment_id = engine.draft_experiment(&deployment, &["--reps", "2", "--retries", "0"]);
    let run_id = deployment.start_run(&experiment_id, &["--concurrency", "1"]);
    wait_until("the subject's pod exists", || {
        !run_kubectl("get pods -n limited -o=name").is_empty()
    });

    // The quota refuses the probe's pod, which pauses the run and costs no score.
    run_kubectl("create quota none -n limited --hard=pods=0");
    let status = deployment.wait_for_status(&run_id, "stalled");
    assert_contains_all(&expect_string(&status["statusDetail"]), &["quota"]);
    run_kubectl("delete quota none -n limited");
    deployment.run_cli(&["resume", &run_id, "--wait"]);
    let cells = deployment.list_cells(&run_id);
    assert_eq!(get_column(&cells, "score"), json!([1, 1]));

    let flags = ["--unit-memory", "900t", "--pod-start-timeout", "2"];
    deployment
        .service_arguments
        .extend(flags.map(str::to_owned));
    deployment.restart_service();
    let flags = ["--unit-image", &engine.get_image()];
    assert_run_is_refused(
        &deployment,
        &flags,
        &["Unschedulable", "Insufficient memory"],
    );
    run_kubectl("delete namespace limited --wait=false");
}

#[test]
fn unit_settings_require_operator_permission() {
    let mut deployment = TestDeployment::new_stopped();
    let absent_socket = format!("unix://{}", deployment.get_path("no.sock").display());
    deployment.service_environment = vec![("DOCKER_HOST".into(), absent_socket)];
    deployment.start_service();
    deployment.add_dataset(1, &[]);
    deployment.add_shell_conditions("true", &["plain"]);
    deployment.run_cli(&["conditions", "new", "a", "--from", "plain", "--container"]);
    assert_run_is_refused(
        &deployment,
        &["--unit-image", "i"],
        &["UNIT_UNAVAILABLE", "--executor"],
    );

    let flags = split_arguments(
        "--executor docker --allow-image i --allow-network host --confinement none",
    );
    deployment.service_arguments = flags.into_iter().map(str::to_owned).collect();
    deployment.restart_service();
    let flags = ["--unit-image", "other"];
    assert_run_is_refused(&deployment, &flags, &["UNIT_NOT_ALLOWED", "--allow-image"]);
    for (flag, value, expected_reason) in [
        ("--unit-network", "host", "never shares"),
        ("--unit-network", "container:x", "never shares"),
        ("--unit-network", "backend", "--allow-network"),
        ("--unit-user", "0", "--allow-user"),
        ("--egress-command", "curl", "--allow-egress-check"),
    ] {
        assert_run_is_refused(
            &deployment,
            &["--unit-image", "i", flag, value],
            &[expected_reason],
        );
    }
    assert_run_is_refused(&deployment, &[], &["ENGINE_EXPOSED"]);
    let flags = ["--unit-image", "i"];
    assert_run_is_refused(&deployment, &flags, &["the Docker engine does not answer"]);
}

/// Registers a dataset. Each element of `scripts` is a task's id and its script.
fn add_script_tasks(deployment: &TestDeployment, scripts: &[(&str, &str)]) -> Repo {
    let paths: Vec<String> = scripts
        .iter()
        .map(|(task, _)| format!("items/{task}/visible/task.md"))
        .collect();
    let files: Vec<_> = paths
        .iter()
        .zip(scripts)
        .map(|(path, (_, script))| (path.as_str(), *script))
        .collect();
    deployment.add_dataset(0, &files)
}

#[track_caller]
fn assert_run_is_refused(
    deployment: &TestDeployment,
    draft_flags: &[&str],
    expected_substrings: &[&str],
) {
    let experiment_id = deployment.draft_experiment("a", draft_flags);
    deployment.assert_cli_fails(&["run", &experiment_id, "--yes"], expected_substrings);
}

fn add_sandbox_cases(deployment: &TestDeployment) {
    let repo = add_script_tasks(
        deployment,
        &SANDBOX_CASES.map(|case| (case.task, case.script)),
    );
    repo.commit_files(&[
        ("items/files/visible/sub dir/данные", "data"),
        ("items/files/visible/tool.sh", "#!/bin/sh"),
        ("items/tamper/verify/probes/tamper.sh", TAMPERING_PROBE),
    ]);
    repo.run_git(&[
        "update-index",
        "--chmod=+x",
        "datasets/s/items/files/visible/tool.sh",
    ]);
    repo.run_git(&["commit", "-qm", "Make tool.sh executable"]);
}

/// Asserts that [`SANDBOX_CASES`] have the same results on `engine` as on every other.
fn run_sandbox_suite(engine: Engine, draft_flags: &[&str]) {
    let deployment = engine.start_deployment(&[]);
    add_sandbox_cases(&deployment);
    let draft_experiment =
        |flags: &[&str]| engine.draft_experiment(&deployment, &[flags, draft_flags].concat());

    // The slow task has its own experiment, with a short budget.
    let fast_tasks: Vec<_> = SANDBOX_CASES
        .iter()
        .map(|case| case.task)
        .filter(|task| *task != "slow")
        .collect();
    let fast_id = draft_experiment(&["--items", &fast_tasks.join(",")]);
    let slow_id = draft_experiment(&["--items", "slow", "--minutes", "0.02"]);
    let mut cells = deployment.run_experiment(&fast_id, &[]);
    cells.extend(deployment.run_experiment(&slow_id, &[]));

    for case in SANDBOX_CASES {
        let cell = cells.iter().find(|cell| cell["task"] == case.task).unwrap();
        assert_eq!(cell["outcome"], case.expected_outcome, "{cell:#}");
        assert_eq!(cell["score"], json!(case.expected_score), "{cell:#}");
        let detail = cell["detail"].as_str().unwrap_or_default();
        assert_contains_all(detail, &[case.expected_detail]);
    }

    let read_file = |cell_id, name| deployment.read_answer_file(&fast_id, cell_id, name);
    assert_eq!(read_file("files-a-rep1", "hard"), "right\n");
    assert_eq!(read_file("files-a-rep1", "locked/file"), "in\n");
    let big_file = deployment.run_cli(&["show", &fast_id, "big", "--answer", "files-a-rep1"]);
    assert_eq!(big_file["bytes"], 3_000_000);
    assert!(!read_file("environment-a-rep1", "solve.md").contains("quotes"));

    if engine != Engine::Local {
        assert!(expect_string(&cells[0]["refs"]["fingerprint"]).starts_with("lab-env:"));
        engine.wait_for_container_removal(&deployment);
    }
}

fn run_container_suite(engine: Engine) {
    let flags = split_arguments("--max-units 2 --allow-egress-check false --allow-image absent:1");
    let mut deployment = engine.start_deployment(&flags);
    add_script_tasks(
        &deployment,
        &[
            ("sleeps", "touch /tmp/asleep; sleep 600"),
            ("quick", "sleep 1; echo right >answer"),
        ],
    );

    assert_units_are_limited_and_retained(engine, &mut deployment);
    assert_lost_containers_are_handled(engine, &mut deployment);

    let flags = [
        "--unit-image",
        &engine.get_image(),
        "--egress-command",
        "false",
    ];
    assert_run_is_refused(
        &deployment,
        &flags,
        &["the egress check exited with code 1"],
    );
    let pull_error = match engine {
        Engine::Docker => "Docker says",
        _ => "ImagePull",
    };
    assert_run_is_refused(&deployment, &["--unit-image", "absent:1"], &[pull_error]);
    engine.wait_for_container_removal(&deployment);
}

fn assert_units_are_limited_and_retained(engine: Engine, deployment: &mut TestDeployment) {
    let experiment_id = engine.draft_experiment(deployment, &["--items", "quick", "--reps", "4"]);
    let run_id = deployment.start_run(&experiment_id, &["--keep-units"]);
    let mut max_active_count = 0;
    wait_until("the run ends", || {
        // A finished cell's container is retained, and a queued cell has none yet.
        let container_count = engine.list_subject_containers(deployment).len() as u64;
        let status = deployment.run_cli(&["status", &run_id]);
        let done_count = status["progress"]["done"].as_u64().unwrap();
        max_active_count = max_active_count.max(container_count.saturating_sub(done_count));
        status["status"] == "judging"
    });
    assert!((1..=3).contains(&max_active_count), "{max_active_count}");
    assert_eq!(
        get_column(&deployment.list_cells(&run_id), "score"),
        json!([1, 1, 1, 1])
    );

    deployment.restart_service();
    let units = deployment.run_cli(&["units"]);
    assert_eq!(
        get_column(expect_array(&units["kept"]), "run"),
        json!(vec![run_id; 4])
    );
    deployment.run_cli(&["units", "--remove"]);
    engine.wait_for_container_removal(deployment);
}

/// Kills the service during a cell, then kills the container of the cell's next attempt.
fn assert_lost_containers_are_handled(engine: Engine, deployment: &mut TestDeployment) {
    let experiment_id =
        engine.draft_experiment(deployment, &["--items", "sleeps", "--retries", "0"]);
    let run_id = deployment.start_run(&experiment_id, &[]);
    let first_container = engine.wait_for_sleeping_subject(deployment);
    assert_container_specification(engine, &first_container);

    deployment.kill_service();
    if engine == Engine::Docker {
        engine.wait_for_container_removal(deployment);
    }
    deployment.start_service();
    wait_until("the first container is removed", || {
        !engine
            .list_containers(deployment)
            .contains(&first_container)
    });

    let second_container = engine.wait_for_sleeping_subject(deployment);
    let expected_cause = if engine == Engine::Docker {
        engine.run_client(&["kill", &second_container]);
        "the container"
    } else {
        evict_pod(deployment, &second_container);
        "Evict"
    };
    deployment.wait_for_status(&run_id, "judging");
    let cell = deployment.list_cells(&run_id).remove(0);
    assert_eq!(cell["outcome"], "infrastructure", "{cell}");
    assert_eq!(cell["score"], Value::Null, "{cell}");
    assert_contains_all(&expect_string(&cell["detail"]), &[expected_cause]);
}

/// Asserts that the specification does not contain the condition's secret, and that a pod has
/// limits.
fn assert_container_specification(engine: Engine, container: &str) {
    if engine == Engine::Docker {
        assert!(
            !engine
                .run_client(&["inspect", container])
                .contains("quotes")
        );
        return;
    }

    let pod = engine.run_client(&["get", "pod", container, "-o=json"]);
    assert!(!pod.contains("quotes"));
    assert_contains_all(
        &pod,
        &[
            "secretRef",
            "activeDeadlineSeconds",
            "\"automountServiceAccountToken\": false",
            "\"memory\": \"2",
        ],
    );
}

fn evict_pod(deployment: &TestDeployment, pod_name: &str) {
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod_name},
    });
    let eviction_path = deployment.write_file("eviction.json", eviction.to_string());
    let api_path = format!("/api/v1/namespaces/default/pods/{pod_name}/eviction");
    Engine::Kubernetes.run_client(&["create", "--raw", &api_path, "-f", &eviction_path]);
}
