//! A deployment in a temporary directory, and the operations that most tests perform on it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    assertions::{assert_contains_all, wait_until},
    gate::Gate,
    json::{expect_array, expect_string},
    mcp::McpHost,
    model::MockModel,
    process::{CLI, GATEWAY, SERVICE, Server, find_free_port, format_output, split_arguments},
    repo::Repo,
};

const SKIP_READINESS: &str = r#"[ "$DSH_EVAL_STAGE" != readiness ] || exit 0"#;

/// An eval-service with its own home and port.
///
/// Dropping it fails the test if a server logged an error, a panic or a local path.
pub struct TestDeployment {
    pub service: Option<Server>,
    pub url: String,
    /// Extra environment variables for the next start of the service.
    pub service_environment: Vec<(String, String)>,
    /// Extra arguments for the next start of the service.
    pub service_arguments: Vec<String>,
    directory: TempDir,
}

impl TestDeployment {
    /// Creates a deployment and starts its service.
    pub fn new() -> Self {
        let mut deployment = Self::new_stopped();
        deployment.start_service();
        deployment
    }

    /// Creates a deployment without starting its service.
    pub fn new_stopped() -> Self {
        Self {
            service: None,
            url: format!("http://127.0.0.1:{}", find_free_port()),
            service_environment: Vec::new(),
            service_arguments: Vec::new(),
            directory: tempfile::tempdir().unwrap(),
        }
    }

    /// The temporary directory. It holds `home/` and is every command's working directory.
    pub fn root(&self) -> &Path {
        self.directory.path()
    }

    #[track_caller]
    pub fn start_service(&mut self) {
        assert!(self.service.is_none(), "the service is already started");
        let mut command = self.create_command(SERVICE);
        command
            .args(["--listen", self.url.trim_start_matches("http://")])
            .args(&self.service_arguments)
            .envs(self.service_environment.iter().cloned());
        self.service = Some(Server::start(&mut command, &self.get_path("service.log")));
    }

    /// Sends SIGKILL to the service, if it is running, and waits for it to exit.
    pub fn kill_service(&mut self) {
        self.service = None;
    }

    /// Sends SIGKILL to the service, if it is running, and starts it again.
    pub fn restart_service(&mut self) {
        self.kill_service();
        self.start_service();
    }

    /// Starts a gateway on an ephemeral port.
    pub fn start_gateway(&self) -> Server {
        self.start_gateway_at("127.0.0.1:0", &[])
    }

    pub fn start_gateway_at(&self, address: &str, flags: &[&str]) -> Server {
        let mut command = self.create_command(GATEWAY);
        command.args(["--listen", address]).args(flags);
        Server::start(&mut command, &self.get_path("gateway.log"))
    }

    /// Starts a gateway on stdio and connects an MCP host to it.
    pub fn connect_host(&self) -> McpHost {
        self.connect_host_with_flags(&[])
    }

    pub fn connect_host_with_flags(&self, gateway_flags: &[&str]) -> McpHost {
        let mut command = self.create_command(GATEWAY);
        McpHost::connect(command.args(gateway_flags), self.root())
    }

    /// Resolves `relative_path` against [`Self::root`].
    pub fn get_path(&self, relative_path: &str) -> PathBuf {
        self.root().join(relative_path)
    }

    /// Writes a file below [`Self::root`] and returns its absolute path.
    pub fn write_file(&self, relative_path: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.get_path(relative_path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path.into_string().unwrap()
    }

    /// Reads the token that the service generated for `role`: `agent` or `operator`.
    pub fn read_token(&self, role: &str) -> String {
        let path = self.get_path(&format!("home/{role}.token"));
        fs::read_to_string(path).unwrap().trim().into()
    }

    /// Returns the value of an `Authorization` header with the token of `role`.
    pub fn read_authorization(&self, role: &str) -> String {
        format!("Bearer {}", self.read_token(role))
    }

    /// Creates a command with a clean environment that points at this deployment.
    pub fn create_command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command
            .env_clear()
            .env("PATH", std::env::var("PATH").unwrap())
            .env("DSH_EVAL_HOME", self.get_path("home"))
            .env("DSH_EVAL_URL", &self.url)
            .current_dir(self.root())
            .stdin(Stdio::null());
        command
    }

    /// Creates a `dsh-eval` command that is supplied with the operator token.
    pub fn create_operator_command(&self, arguments: &[&str]) -> Command {
        let token_path = self.get_path("home/operator.token");
        let mut command = self.create_command(CLI);
        command
            .env("DSH_EVAL_OPERATOR_TOKEN_FILE", token_path)
            .args(arguments);
        command
    }

    /// Runs a `dsh-eval` command that must succeed, and returns its `--json` output.
    #[track_caller]
    pub fn run_cli(&self, arguments: &[&str]) -> Value {
        let mut command = self.create_operator_command(arguments);
        let output = command.arg("--json").output().unwrap();
        assert!(
            output.status.success(),
            "{arguments:?}: {}",
            format_output(&output)
        );
        serde_json::from_slice(&output.stdout).unwrap()
    }

    /// Calls [`Self::run_cli`] with `command_line` split at whitespace.
    #[track_caller]
    pub fn run_cli_line(&self, command_line: &str) -> Value {
        self.run_cli(&split_arguments(command_line))
    }

    /// Runs a `dsh-eval` command without `--json`, and returns its stdout and stderr.
    pub fn get_cli_output(&self, arguments: &[&str]) -> String {
        format_output(&self.create_operator_command(arguments).output().unwrap())
    }

    /// Calls [`Self::assert_cli_fails`] with `command_line` split at whitespace.
    #[track_caller]
    pub fn assert_cli_line_fails(&self, command_line: &str, expected_substrings: &[&str]) {
        self.assert_cli_fails(&split_arguments(command_line), expected_substrings);
    }

    /// Asserts that a `dsh-eval` command exits with code 1 and prints all `expected_substrings`.
    #[track_caller]
    pub fn assert_cli_fails(&self, arguments: &[&str], expected_substrings: &[&str]) {
        let output = self.create_operator_command(arguments).output().unwrap();
        let output_text = format_output(&output);
        assert_eq!(
            output.status.code(),
            Some(1),
            "{arguments:?}: {output_text}"
        );
        assert_contains_all(&output_text, expected_substrings);
    }

    /// Creates a repository with [`Repo::with_dataset`] and registers it, so that its set is `d/s`.
    pub fn add_dataset(&self, task_count: usize, extra_files: &[(&str, &str)]) -> Repo {
        let repo = Repo::with_dataset(self.get_path("repo"), task_count, extra_files);
        self.run_cli(&["dataset", "add", "d", repo.path.to_str().unwrap()]);
        repo
    }

    pub fn add_harness(&self, definition: &Value) {
        let path = self.write_file("harness.json", definition.to_string());
        self.run_cli(&["harness", "add", &path]);
    }

    /// Defines the harness `sh`, which runs `script` in every stage but the readiness check,
    /// and one condition for each of `models`, whose id is the model's name.
    pub fn add_shell_conditions(&self, script: &str, models: &[&str]) {
        let script = format!("{SKIP_READINESS}\n{script}");
        self.add_harness(&json!({"name": "sh", "command": ["sh", "-c", script]}));
        self.add_model_conditions(models);
    }

    /// Like [`Self::add_shell_conditions`], but each subject blocks at the returned gate
    /// before it runs `script`.
    pub fn add_gated_conditions(&self, script: &str, models: &[&str]) -> Gate {
        let gate = Gate::new(self.get_path("gate"));
        let script = format!("{SKIP_READINESS}\n{}\n{script}", gate.wait_command());
        self.add_harness(&json!({"name": "sh", "command": ["sh", "-c", script], "read": ["gate"]}));
        self.add_model_conditions(models);
        gate
    }

    /// Adds an `openai-chat` condition whose endpoint is `model` and whose model name is `id`.
    pub fn add_chat_condition(&self, id: &str, model: &MockModel) {
        let command_line = format!(
            "conditions new {id} --harness openai-chat --model {id} --endpoint {}",
            model.url
        );
        self.run_cli_line(&command_line);
    }

    /// Drafts an experiment on `d/s` and returns its id. `conditions` is a comma-separated list.
    /// It has one rep unless `flags` has `--reps`.
    #[track_caller]
    pub fn draft_experiment(&self, conditions: &str, flags: &[&str]) -> String {
        let mut arguments = split_arguments("draft --name test --dataset d/s --conditions");
        arguments.push(conditions);
        if !flags.contains(&"--reps") {
            arguments.extend(["--reps", "1"]);
        }
        arguments.extend(flags);
        expect_string(&self.run_cli(&arguments)["experimentId"])
    }

    /// Approves an experiment and returns the run id without waiting for the run.
    #[track_caller]
    pub fn start_run(&self, experiment_id: &str, flags: &[&str]) -> String {
        let mut arguments = vec!["run", experiment_id, "--yes"];
        // Confinement needs Linux. This flag permits a run where it is unavailable.
        if !flags.contains(&"--external") {
            arguments.push("--unconfined");
        }
        arguments.extend(flags);
        expect_string(&self.run_cli(&arguments)["runId"])
    }

    /// Approves an experiment, waits for the run to finish, and returns its cells.
    #[track_caller]
    pub fn run_experiment(&self, experiment_id: &str, flags: &[&str]) -> Vec<Value> {
        let run_id = self.start_run(experiment_id, flags);
        self.wait_for_status(&run_id, "judging");
        self.list_cells(&run_id)
    }

    /// Polls a run until it has `expected_status`, and returns that response.
    /// Any other status but `running` fails the test.
    #[track_caller]
    pub fn wait_for_status(&self, run_id: &str, expected_status: &str) -> Value {
        let mut response = Value::Null;
        wait_until(&format!("{run_id} is {expected_status}"), || {
            response = self.run_cli(&["status", run_id]);
            assert!(
                response["status"] == expected_status || response["status"] == "running",
                "expected status {expected_status}: {response:#}"
            );
            response["status"] == expected_status
        });
        response
    }

    pub fn list_cells(&self, run_id: &str) -> Vec<Value> {
        expect_array(&self.run_cli(&["cells", run_id])["cells"]).to_vec()
    }

    /// Returns the ids of the cells in the bucket `active`.
    pub fn list_active_cell_ids(&self, run_id: &str) -> Vec<String> {
        self.list_cells(run_id)
            .iter()
            .filter(|cell| cell["bucket"] == "active")
            .map(|cell| expect_string(&cell["missionId"]))
            .collect()
    }

    /// Returns the rows of `dsh-eval list`.
    pub fn list_experiments(&self) -> Vec<Value> {
        expect_array(&self.run_cli(&["list"])["rows"]).to_vec()
    }

    /// Returns the payloads of a cell's annotations whose `kind` is `kind`.
    pub fn list_notes(&self, run_id: &str, cell_id: &str, kind: &str) -> Vec<Value> {
        let cell = self.run_cli(&["cell", "show", run_id, cell_id]);
        expect_array(&cell["annotations"])
            .iter()
            .map(|annotation| annotation["payload"].clone())
            .filter(|payload| payload["kind"] == kind)
            .collect()
    }

    /// Reads one file of a cell's answer.
    #[track_caller]
    pub fn read_answer_file(&self, run_id: &str, cell_id: &str, file_name: &str) -> String {
        let file = self.run_cli(&["show", run_id, file_name, "--answer", cell_id]);
        expect_string(&file["content"])
    }

    fn add_model_conditions(&self, models: &[&str]) {
        for model in models {
            self.run_cli_line(&format!(
                "conditions new {model} --harness sh --model {model}"
            ));
        }
    }
}

impl Drop for TestDeployment {
    fn drop(&mut self) {
        self.kill_service();
        let log = ["service.log", "gateway.log"]
            .map(|name| fs::read_to_string(self.get_path(name)).unwrap_or_default())
            .concat();
        if thread::panicking() {
            eprintln!("{log}");
            return;
        }

        assert!(
            !log.contains("ERROR") && !log.contains("panicked"),
            "the log contains an error or a panic: {log}"
        );
        assert!(
            !log.contains(self.root().to_str().unwrap()),
            "the log contains a local path: {log}"
        );
    }
}
