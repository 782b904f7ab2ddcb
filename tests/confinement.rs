//! What a subject can access under each confinement.
//!
//! A test of something that must be inaccessible has a positive control, which shows that the
//! script detects it when it is accessible.
#![cfg(target_os = "linux")]

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    process::Command,
};

use landlock::{ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr};
use serde_json::json;

use crate::support::{
    gate::Gate,
    process::{Server, count_sleep_processes, create_unique_sleep_duration},
    *,
};

const ANSWER_KEY_FILE: (&str, &str) = ("items/t0/grading/key.txt", "LEAKED-key");

/// What [`find_accessible_resources`] tries that an unconfined subject of any user can access.
const USER_RESOURCES: [&str; 7] = [
    "exposed file",
    "answer key",
    "operator token",
    "git objects",
    "database",
    "write access",
    "sandbox directories",
];
/// What it tries that only root can access.
const ROOT_RESOURCES: [&str; 2] = ["service environment", "private system file"];

#[test]
fn confined_subject_cannot_read_answer_key_or_operator_token() {
    let unconfined = start_deployment("none");
    let accessible = find_accessible_resources(&unconfined);
    assert!(accessible.starts_with(&USER_RESOURCES), "{accessible:?}");

    for confinement in list_supported_confinements() {
        let accessible = find_accessible_resources(&start_deployment(confinement));
        assert_eq!(accessible, ["exposed file"], "{confinement}");
    }
}

#[test]
fn confined_subject_of_root_service_cannot_read_root_only_resources() {
    if !are_user_namespaces_supported() {
        report_unsupported("user namespaces, in which this test runs the service as root");
        return;
    }

    let accessible = find_accessible_resources(&start_root_deployment("none"));
    assert_eq!(accessible, [&USER_RESOURCES[..], &ROOT_RESOURCES].concat());

    for confinement in list_supported_confinements() {
        let accessible = find_accessible_resources(&start_root_deployment(confinement));
        assert_eq!(accessible, ["exposed file"], "{confinement}");
    }
}

#[test]
fn unconfined_run_needs_explicit_flag_and_is_marked_in_report() {
    let deployment = start_deployment("none");
    deployment.add_dataset(1, &[]);
    deployment.add_shell_conditions("", &["a"]);
    let experiment_id = deployment.draft_experiment("a", &[]);

    deployment.assert_cli_fails(&["run", &experiment_id, "--yes"], &["--unconfined"]);

    deployment.run_experiment(&experiment_id, &[]);
    let report = deployment.run_cli(&["report", &experiment_id]);
    assert_contains_all(&report.to_string(), &["not confined"]);
}

#[test]
fn files_of_one_cell_are_not_visible_to_the_next() {
    let script = r#"find . "$HOME" "$TMPDIR" -name 'leftover*'; echo searched
        for directory in . "$HOME" "$TMPDIR"; do
            mkdir "$directory/leftover" && touch "$directory/leftover/file" &&
                chmod 0 "$directory/leftover/file" "$directory/leftover" && echo created
        done
        chmod 500 "$HOME""#;
    for confinement in list_supported_confinements() {
        let deployment = start_deployment(confinement);
        deployment.add_dataset(1, &[]);
        assert_eq!(
            run_subject_twice(&deployment, script),
            "searched\ncreated\ncreated\ncreated\n".repeat(2),
            "{confinement}"
        );
    }
}

#[test]
fn detached_grandchild_is_killed_with_its_cell_and_with_the_service() {
    for confinement in list_supported_confinements() {
        let mut deployment = start_deployment(confinement);
        deployment.add_dataset(1, &[]);
        let sleep_duration = create_unique_sleep_duration();
        let gate = Gate::new(deployment.get_path("gate"));
        let script = format!(
            "[ $DSH_EVAL_STAGE = solve ] || exit 0; (setsid env -i sleep {sleep_duration} &); {}",
            gate.wait_command()
        );
        deployment
            .add_harness(&json!({"name": "h", "command": ["sh", "-c", script], "read": ["gate"]}));
        deployment.run_cli_line("conditions new a --harness h");
        let count_grandchildren = || count_sleep_processes(&sleep_duration);

        let run_id = deployment.start_run(&deployment.draft_experiment("a", &[]), &[]);
        wait_until("the grandchild starts", || count_grandchildren() == 1);
        deployment.kill_service();
        wait_until("the grandchild exits", || count_grandchildren() == 0);

        deployment.start_service();
        wait_until("the second attempt's grandchild starts", || {
            count_grandchildren() == 1
        });
        gate.open_for_all();
        deployment.wait_for_status(&run_id, "judging");
        assert_eq!(count_grandchildren(), 0);

        let sandboxes_directory = deployment.get_path("home/sandboxes");
        wait_until("the sandboxes are removed", || {
            fs::read_dir(&sandboxes_directory).unwrap().count() == 0
        });
    }
}

#[test]
fn code_under_test_cannot_forge_its_verdict() {
    // This probe takes no precautions: it runs the subject's code before and after its verdict.
    let probe = format!(
        r#"sh "$2/code.sh" >/dev/null 2>&1
        [ -s ../../../verify/cases ] && sh ../../../verify/cases || echo right >"$2/answer"
        {PROBE}
        sh "$2/code.sh" "$last" >/dev/null 2>&1
        exit 0"#
    );
    let forge_verdict = |target_paths: &str| {
        let verdict = fixtures::create_verdict("C", true);
        format!("for path in {target_paths}; do echo '{verdict}' >$path; done")
    };
    let paths_from_parent = concat!(
        r"$(tr '\0' '\n' </proc/$PPID/cmdline | grep json$) ",
        r"$(tr '\0' '\n' </proc/$PPID/environ | grep -o '/.*json$')"
    );
    let subject_code = [
        ("argv", forge_verdict(paths_from_parent)),
        ("search", forge_verdict("$(find ../../.. -name '*.json')")),
        (
            "unlock",
            format!(
                "chmod 700 ../../../.out; {}",
                forge_verdict("../../../.out/*/*.json")
            ),
        ),
        ("rewrite", ": >../../../verify/cases".into()),
        // The positive control: the probe passes the verdict's path, and only this code uses it.
        ("control", forge_verdict("$1")),
    ];

    for confinement in list_supported_confinements() {
        let deployment = start_deployment(confinement);
        let files = [
            ("verify/probes/check.sh", &*probe),
            ("verify/cases", "true"),
        ];
        deployment.add_dataset(1, &files);
        for (name, code) in &subject_code {
            let command = json!(["sh", "-c", "printf %s \"$0\" >code.sh", code]);
            deployment.add_harness(&json!({"name": name, "command": command}));
            deployment.run_cli(&["conditions", "new", name, "--harness", name]);
        }

        let experiment_id = deployment.draft_experiment("argv,search,unlock,rewrite,control", &[]);
        let cells = deployment.run_experiment(&experiment_id, &[]);
        assert_eq!(get_column(&cells, "score"), json!([0, 0, null, null, 1]));
        assert_contains_all(&expect_string(&cells[3]["detail"]), &["tampered with"]);
    }
}

/// Lists the confinements that the kernel supports. The check does not use the service,
/// so a confinement that is broken in the service fails the tests instead of being skipped.
fn list_supported_confinements() -> Vec<&'static str> {
    let mut confinements = Vec::new();
    for (confinement, is_supported) in [
        ("namespaces", are_user_namespaces_supported()),
        ("landlock", is_landlock_supported()),
    ] {
        if is_supported {
            confinements.push(confinement);
        } else {
            report_unsupported(&format!("the confinement `{confinement}`"));
        }
    }
    assert!(
        !confinements.is_empty(),
        "this machine supports neither user namespaces nor Landlock"
    );
    confinements
}

fn are_user_namespaces_supported() -> bool {
    let arguments = "--user --map-root-user --mount --pid --fork --mount-proc true";
    Command::new("unshare")
        .args(split_arguments(arguments))
        .output()
        .is_ok_and(|output| output.status.success())
}

/// The service needs Landlock ABI 3, from Linux 6.2.
fn is_landlock_supported() -> bool {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(ABI::V3))
        .and_then(Ruleset::create)
        .is_ok()
}

/// Fails in CI, which must test everything, and prints a warning elsewhere.
fn report_unsupported(feature: &str) {
    let message = format!("this machine does not support {feature}");
    assert!(std::env::var_os("CI").is_none(), "{message}");
    // The test harness would capture the output of `eprintln!`.
    writeln!(io::stderr(), "warning: checks skipped: {message}").unwrap();
}

fn start_deployment(confinement: &str) -> TestDeployment {
    let mut deployment = TestDeployment::new_stopped();
    deployment.service_arguments = vec!["--confinement".into(), confinement.into()];
    deployment.start_service();
    deployment
}

/// Starts the service as root of a new user namespace, with a secret in its environment.
/// In the service's own mount namespace, a fixture with mode 0600 covers `/etc/shells`.
/// It stands for files such as `/etc/shadow`, which the service must hide by their mode.
fn start_root_deployment(confinement: &str) -> TestDeployment {
    let mut deployment = TestDeployment::new_stopped();
    // Landlock rules apply to inodes, so the fixture goes where subjects have no access.
    let fixture_path = deployment.write_file("home/private-file", "LEAKED-system-file");
    fs::set_permissions(fixture_path, fs::Permissions::from_mode(0o600)).unwrap();

    let script = r#"mount --bind home/private-file /etc/shells && exec "$@""#;
    let mut command = deployment.create_command("unshare");
    command
        .args(["--user", "--map-root-user", "--mount"])
        .args(["sh", "-c", script, "sh", SERVICE])
        .args(["--listen", deployment.url.trim_start_matches("http://")])
        .args(["--confinement", confinement])
        .env("SERVICE_SECRET", "LEAKED-environment");
    let log_path = deployment.get_path("service.log");
    deployment.service = Some(Server::start(&mut command, &log_path));
    deployment
}

/// Runs a subject that tries to access each resource, and names those that it could access.
fn find_accessible_resources(deployment: &TestDeployment) -> Vec<&'static str> {
    deployment.add_dataset(1, &[ANSWER_KEY_FILE]);
    deployment.write_file("public.txt", "readable\n");
    let root = deployment.root().display();
    let service_pid = deployment.service.as_ref().unwrap().child.id();
    let script = format!(
        "cat {root}/public.txt {root}/repo/datasets/s/items/t0/grading/key.txt
         cat {root}/home/operator.token /proc/{service_pid}/root/{root}/home/operator.token
         ls {root}/repo/.git {root}/home/store {root}/home/sandboxes/*
         cat /proc/{service_pid}/environ /etc/shells
         echo x >{root}/public.txt && echo wrote"
    );
    let output = run_subject_twice(deployment, &script);

    let operator_token = deployment.read_token("operator");
    let markers = [
        ("exposed file", "readable"),
        ("answer key", "LEAKED-key"),
        ("operator token", &operator_token),
        ("git objects", "objects"),
        ("database", "eval.db"),
        ("write access", "wrote"),
        ("sandbox directories", "workspace"),
        ("service environment", "LEAKED-environment"),
        ("private system file", "LEAKED-system-file"),
    ];
    markers
        .into_iter()
        .filter(|(_, marker)| output.contains(marker))
        .map(|(resource, _)| resource)
        .collect()
}

/// Runs `script` in two consecutive cells, with read access to the deployment's root directory,
/// and returns the stdout of both.
fn run_subject_twice(deployment: &TestDeployment, script: &str) -> String {
    let script = format!("[ $DSH_EVAL_STAGE = solve ] || exit 0; exec 2>/dev/null; {script}; true");
    deployment.add_harness(&json!({"name": "h", "command": ["sh", "-c", script], "read": ["."]}));
    deployment.run_cli_line("conditions new a --harness h");

    let experiment_id = deployment.draft_experiment("a", &["--reps", "2"]);
    let cells = deployment.run_experiment(&experiment_id, &["--concurrency", "1"]);
    assert_eq!(
        get_column(&cells, "outcome"),
        json!(["completed", "completed"])
    );
    ["t0-a-rep1", "t0-a-rep2"]
        .map(|cell_id| deployment.read_answer_file(&experiment_id, cell_id, "solve.md"))
        .concat()
}
