//! Runs the commands of `docs/guides/own-tasks.md` verbatim. They use confinement, which needs
//! Linux.
#![cfg(target_os = "linux")]

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Output},
};

use rustix::{
    fd::OwnedFd,
    fs::{Mode, OFlags},
    process::Signal,
    pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt},
};
use serde_json::Value;

use crate::support::{
    model::{MockModel, Reply, get_prompt},
    process::{Server, find_free_port},
    repo::Repo,
    *,
};

const GUIDE: &str = include_str!("../docs/guides/own-tasks.md");
const API_KEY: &str = "sk-scripted-0123456789";

#[test]
fn csv_recipe_produces_a_verdict() {
    // The large model doubles every number. The small one doubles only those below 3.
    let model = MockModel::start(|request| {
        let number = get_prompt(request)
            .split_whitespace()
            .find_map(|token| token.parse::<u32>().ok())
            .unwrap_or(0);
        let is_correct = request["model"] == "large" || number < 3;
        let answer = if is_correct { number * 2 } else { 0 };
        Reply::Text(answer.to_string())
    });
    let deployment = TestDeployment::new_stopped();
    let rows: String = (1..=12)
        .map(|number| format!("Double {number} please;{}\r\n", number * 2))
        .collect();
    deployment.write_file(
        "questions.csv",
        format!("\u{feff}Prompt;Expected\r\n{rows}"),
    );

    let output = run_recipe(&deployment, "## From a CSV", deployment.root(), &model, &[]);
    assert_contains_all(
        &format_output(&output),
        &[
            "It can detect",
            "large is better: large leads small by 83.3 points",
        ],
    );
    assert!(output.status.success());
}

#[test]
#[ignore = "needs the agent programs"]
fn git_history_recipe_produces_a_verdict() {
    let model = MockModel::start(solve_only_with_instructions);
    let deployment = TestDeployment::new_stopped();
    deployment.write_file("AGENTS.md", "MARKED-RULES");
    let repo = Repo::new_empty(deployment.get_path("project"));
    deployment.write_file("project/Makefile", "test:\n\tcmp count tests/count\n");
    for number in 10..=20 {
        deployment.write_file("project/count", format!("{number}\n"));
        deployment.write_file("project/tests/count", format!("{number}\n"));
        repo.run_git(&["add", "-A"]);
        repo.run_git(&["commit", "-q", "-m", &format!("Count to {number}")]);
    }

    let programs = [
        get_required_path("DSH_EVAL_AGENTS").join("npm/bin/claude"),
        get_required_path("DSH_EVAL_NODE"),
    ];
    let heading = "## From a git repository";
    let output = run_recipe(&deployment, heading, &repo.path, &model, &programs);
    assert_contains_all(
        &format_output(&output),
        &["guided is better: guided leads plain by 100.0 points"],
    );
    assert!(output.status.success());
}

#[test]
fn ci_recipe_accepts_an_equal_candidate_and_rejects_a_worse_one() {
    let descriptor = r#"{"id": "tasks", "layers": [{"name": "visible"}]}"#;
    let harness =
        "{name: scripted, command: [sh, -c, '[ $DSH_EVAL_MODEL = idle ] || echo right >answer']}";
    let baseline = include_str!("../examples/subjects/careful.yaml");

    for (candidate_model, expected_exit_code) in [("careful", 0), ("idle", 3)] {
        let deployment = TestDeployment::new_stopped();
        let extra_files = [("dataset.json", descriptor)];
        let repo = Repo::with_dataset(deployment.get_path("project"), 16, &extra_files);
        repo.run_git(&["mv", "datasets/s", "datasets/tasks"]);
        repo.commit_files(&[]);
        // CI systems check out a commit, not a branch.
        repo.run_git(&["checkout", "-q", "--detach"]);
        deployment.write_file("project/eval/harness.yaml", harness);
        deployment.write_file("project/eval/old.yaml", baseline);
        deployment.write_file(
            "project/eval/new.yaml",
            baseline.replace("careful", candidate_model),
        );

        let output = create_shell_command(&deployment, get_code_block("## In CI"), &[])
            .current_dir(&repo.path)
            .output()
            .unwrap();
        assert_eq!(
            output.status.code(),
            Some(expected_exit_code),
            "{}",
            format_output(&output)
        );
        let bundles = fs::read_dir(repo.path.join("eval-results")).unwrap();
        assert_eq!(bundles.count(), 1);
    }
}

/// The model's script. It makes a task's change only if the request contains the instructions.
fn solve_only_with_instructions(request: &Value) -> Reply {
    let request_text = request.to_string();
    let has_tools = request["tools"]
        .as_array()
        .is_some_and(|tools| !tools.is_empty());
    if has_tools
        && request_text.contains("MARKED-RULES")
        && !request_text.contains("tool_result")
        && let Some((_, remainder)) = request_text.split_once("Count to ")
    {
        return Reply::ShellCall(format!("echo {} >count", &remainder[..2]));
    }
    Reply::Text("READY".into())
}

/// Returns the guide's first `sh` code block after `heading`.
fn get_code_block(heading: &str) -> &'static str {
    let (_, section) = GUIDE.split_once(heading).unwrap();
    let (_, remainder) = section.split_once("```sh\n").unwrap();
    let (code_block, _) = remainder.split_once("```").unwrap();
    code_block
}

/// Creates a command that runs `script`, with `dsh-eval` and `programs` on its `PATH`.
fn create_shell_command(
    deployment: &TestDeployment,
    script: &str,
    programs: &[PathBuf],
) -> Command {
    let mut directories = vec![Path::new(CLI).parent().unwrap()];
    directories.extend(programs.iter().map(|program| program.parent().unwrap()));
    directories.extend(["/usr/local/bin", "/usr/bin", "/bin"].map(Path::new));

    let mut command = deployment.create_command("/bin/sh");
    command
        .args(["-ec", script])
        .env("PATH", std::env::join_paths(directories).unwrap())
        .env(
            "DSH_EVAL_GATEWAY_URL",
            format!("http://127.0.0.1:{}", find_free_port()),
        )
        .env("TMPDIR", deployment.root());
    command
}

/// Starts the servers, then runs the commands under `heading` at a terminal that answers `y`.
fn run_recipe(
    deployment: &TestDeployment,
    heading: &str,
    working_directory: &Path,
    model: &MockModel,
    programs: &[PathBuf],
) -> Output {
    let start_script = get_code_block("# From your own tasks");
    let recipe_script = get_code_block(heading);
    // The guide promises six commands.
    assert_eq!(
        start_script.lines().count() + recipe_script.lines().count(),
        6
    );
    let mut servers = start_servers(deployment, start_script, programs);

    let mut terminal = PseudoTerminal::new();
    terminal.controller.write_all(b"y\n").unwrap();
    let output = create_shell_command(deployment, recipe_script, programs)
        .env("ENDPOINT", &model.url)
        .current_dir(working_directory)
        .stdin(terminal.device)
        .output();

    servers.send_signal(Signal::TERM);
    servers.child.wait().unwrap();
    output.unwrap()
}

fn start_servers(deployment: &TestDeployment, start_script: &str, programs: &[PathBuf]) -> Server {
    let stdout_path = deployment.get_path("up.log");
    let child = create_shell_command(deployment, &format!("exec {start_script}"), programs)
        .env("OPENAI_API_KEY", API_KEY)
        .env("ANTHROPIC_API_KEY", API_KEY)
        .stdout(File::create(&stdout_path).unwrap())
        .stderr(File::create(deployment.get_path("service.log")).unwrap())
        .spawn()
        .unwrap();
    let servers = Server {
        url: String::new(),
        child,
    };

    wait_until("the servers have started", || {
        fs::read_to_string(&stdout_path).unwrap().contains("Ctrl-C")
    });
    servers
}

/// What is written to `controller` is keyboard input for the process that reads `device`.
struct PseudoTerminal {
    controller: File,
    device: OwnedFd,
}

impl PseudoTerminal {
    fn new() -> Self {
        let controller =
            openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        grantpt(&controller).unwrap();
        unlockpt(&controller).unwrap();

        let device_path = ptsname(&controller, Vec::new()).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        Self {
            controller: controller.into(),
            device: rustix::fs::open(device_path, flags, Mode::empty()).unwrap(),
        }
    }
}
