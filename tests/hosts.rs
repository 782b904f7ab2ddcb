//! Real agent hosts, configured by `dsh-eval host`, call the tools for a scripted model on
//! loopback.

use std::{
    io::{BufRead, BufReader, Lines, Write},
    process::{ChildStdout, Command, Stdio},
};

use serde_json::{Value, json};

use crate::support::{
    mcp::TOOLS,
    model::{MockModel, Reply, list_offered_tools},
    process::{Server, find_free_port},
    *,
};

/// The versions of dsh that are tested as a host.
pub const DSH_VERSIONS: [&str; 2] = ["0.1.5rc1", "0.2.1rc2"];

/// The single-file build of 0.1.5 cannot start with the first row. The others send extra requests.
const DISABLED_ROWS_PATCH: &str = "- {id: session-title-llm, disabled: true}
- {id: session-log-deepseek, disabled: true}
- {id: plugin-package-inventory-deepseek, disabled: true}";

const CODEX_CONFIG: &str = "model = 'scripted'
model_provider = 'local'
check_for_update_on_startup = false
analytics.enabled = false
features = {plugins = false, apps = false, daemon_auto_start = false, daemon_updates = false}
model_providers.local = {name = 'local', base_url = 'MODEL_URL/v1', wire_api = 'responses'}
";

/// Where `dsh-eval host dsh` writes. The space tests quoting.
const PLUGIN_DIRECTORY: &str = "row dir";
const CLIENT_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients");

/// Creates a dsh command that loads the plugin in `row dir` and sends its requests to `model`.
pub fn create_dsh_command(
    deployment: &TestDeployment,
    version: &str,
    profile: &str,
    model: &MockModel,
) -> Command {
    let disabled_rows_path = deployment.write_file("disabled-rows.yml", DISABLED_ROWS_PATCH);
    let mut command = create_host_command(deployment, &format!("dsh-{version}/bin/dsh"));
    command
        .env("DSH_TELEMETRY_DISABLED", "1")
        .env("DEEPSEEK_API_KEY", "scripted")
        .env("DEEPSEEK_BASE_URL", &model.url)
        .env("DSH_HOME", deployment.get_path("user/dsh"))
        .args([
            "--profile",
            profile,
            "--patch",
            &disabled_rows_path,
            "--patch",
        ])
        .arg(
            deployment
                .get_path(PLUGIN_DIRECTORY)
                .join("cordis.patch.yml"),
        );
    command
}

/// Asserts that a host exits successfully and prints the model's last reply, `FINISHED`.
#[track_caller]
pub fn assert_host_finishes(command: &mut Command) {
    let output = command.output().unwrap();
    let output_text = format_output(&output);
    assert!(output.status.success(), "{output_text}");
    assert_contains_all(&output_text, &["FINISHED"]);
}

#[test]
#[ignore = "needs dsh"]
fn headless_dsh_drafts_and_writes_an_analysis() {
    for version in DSH_VERSIONS {
        let deployment = start_deployment();
        let model = MockModel::start(choose_reply);
        let gateway_address = format!("127.0.0.1:{}", find_free_port());
        write_dsh_plugin(&deployment, &gateway_address, &["--global"]);

        assert_host_finishes(
            create_dsh_command(&deployment, version, "headless", &model).arg("Compare"),
        );
        for request in model.get_requests() {
            assert!(list_eval_tools(&request).is_empty());
        }

        let _gateway = deployment.start_gateway_at(&gateway_address, &[]);
        assert_host_finishes(
            create_dsh_command(&deployment, version, "headless", &model).arg("Compare"),
        );
        let experiment = assert_analysis_written(&deployment, &model);
        assert!(expect_string(&experiment["originSession"]).starts_with("session-"));
    }
}

#[test]
#[ignore = "needs dsh"]
fn dsh_tools_follow_service_health_only_in_the_eval_preset() {
    for version in DSH_VERSIONS {
        let mut deployment = start_deployment();
        deployment.kill_service();
        let model = MockModel::start(choose_reply);
        let get_last_request = || model.get_requests().pop().unwrap();
        let gateway_address = format!("127.0.0.1:{}", find_free_port());
        let gateway = deployment.start_gateway_at(&gateway_address, &[]);
        write_dsh_plugin(&deployment, &gateway_address, &[]);
        let mut host = DshWebHost::new(&deployment, version, &model);

        assert_eq!(host.send_input("eval", "Compare"), Value::Null);
        assert!(list_eval_tools(&get_last_request()).is_empty());

        deployment.start_service();
        wait_until("/eval is registered", || {
            !host.send_input("eval", "/eval").is_null()
        });
        let expected_origin = json!({"channel": "plugin", "owner": "@khorsheed/dsh-eval-tool"});
        assert_eq!(host.send_input("eval", "Compare"), expected_origin);
        let experiment = assert_analysis_written(&deployment, &model);
        assert_eq!(experiment["originSession"], "session-eval");

        assert_eq!(host.send_input("plain", "Compare"), Value::Null);
        assert_eq!(host.send_input("plain", "/eval"), Value::Null);
        assert!(!get_last_request().to_string().contains("eval_plan_draft"));

        let experiment_id = expect_string(&experiment["experimentId"]);
        let response = host.send_input("eval", &format!("/eval run {experiment_id}"));
        assert_contains_all(&response.to_string(), &["success", "Started run-"]);
        deployment.wait_for_status(&experiment_id, "judging");

        drop(gateway);
        wait_until("/eval is unregistered", || {
            host.send_input("eval", "/eval").is_null()
        });
        assert_eq!(host.send_input("eval", "Again"), Value::Null);

        let _gateway = deployment.start_gateway_at(&gateway_address, &[]);
        wait_until("the tools are registered again", || {
            !host.send_input("eval", "Again").is_null()
        });
    }
}

#[test]
#[ignore = "needs Claude Code"]
fn claude_code_calls_the_tools() {
    let deployment = start_deployment();
    let model = MockModel::start(choose_reply);
    let settings = get_host_settings(&deployment, "claude-code");
    let settings_path = deployment.write_file("mcp.json", settings);

    let mut command = create_host_command(&deployment, "npm/bin/claude");
    command
        .env("ANTHROPIC_BASE_URL", &model.url)
        .env("ANTHROPIC_API_KEY", "scripted")
        .env("ENABLE_TOOL_SEARCH", "false")
        .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
        .env("DISABLE_TELEMETRY", "1")
        .env("DISABLE_AUTOUPDATER", "1")
        .args([
            "-p",
            "Compare",
            "--model",
            "scripted",
            "--strict-mcp-config",
        ])
        .args([
            "--allowedTools",
            "mcp__eval",
            "--mcp-config",
            &settings_path,
        ]);
    assert_host_finishes(&mut command);
    assert_analysis_written(&deployment, &model);
}

#[test]
#[ignore = "needs Codex"]
fn codex_calls_the_tools() {
    let deployment = start_deployment();
    let model = MockModel::start(choose_reply);
    let mut config = CODEX_CONFIG.replace("MODEL_URL", &model.url);
    config.push_str(&get_host_settings(&deployment, "codex"));
    deployment.write_file("user/.codex/config.toml", config);

    let mut command = create_host_command(&deployment, "npm/bin/codex");
    assert_host_finishes(command.args(["exec", "--skip-git-repo-check", "Compare"]));
    assert_analysis_written(&deployment, &model);
}

#[test]
#[ignore = "needs Node and the MCP conformance suite"]
fn applicable_conformance_scenarios_pass() {
    let scenarios = [
        "server-initialize",
        "ping",
        "tools-list",
        "server-sse-multiple-streams",
        "dns-rebinding-protection",
    ];
    let deployment = TestDeployment::new();
    let gateway = deployment.start_gateway();
    let output = deployment
        .create_command(get_required_path("DSH_EVAL_NODE"))
        .arg(format!("{CLIENT_DIRECTORY}/conformance.mjs"))
        .args([&gateway.url, &deployment.read_token("agent")])
        .args(scenarios)
        .output()
        .unwrap();

    let output_text = format_output(&output);
    assert!(output.status.success(), "{output_text}");
    let passed_count = output_text.matches(", 0 failed").count();
    assert_eq!(passed_count, scenarios.len(), "{output_text}");
}

/// dsh in its `web` profile, with the presets `eval` and `plain`, driven by `clients/driver.mjs`.
struct DshWebHost {
    process: Server,
    output_lines: Lines<BufReader<ChildStdout>>,
    version: &'static str,
}

impl DshWebHost {
    fn new(deployment: &TestDeployment, version: &'static str, model: &MockModel) -> Self {
        let persona_row = json!({
            "id": "persona",
            "name": "@deepseek-ai/dsh-persona",
            "config": {"prefix": "Plain."},
        });
        // dsh 0.1 reads presets from a directory. In 0.2 a preset is a row.
        let preset_path = format!("{PLUGIN_DIRECTORY}/presets/plain/agent.cordis.yml");
        deployment.write_file(&preset_path, json!([persona_row]).to_string());
        let driver_path = format!("{CLIENT_DIRECTORY}/driver.mjs");
        let mut rows = vec![json!({"id": "driver", "name": driver_path})];
        if version.starts_with("0.2") {
            rows.push(json!({
                "id": "preset-plain",
                "name": "@deepseek-ai/dsh-agent-preset",
                "config": {"id": "plain", "plugins": [persona_row]},
            }));
        }
        let patch_path = deployment.write_file("driver.yml", json!([{"insert": rows}]).to_string());

        let mut child = create_dsh_command(deployment, version, "web", model)
            .args(["--patch", &patch_path, "--no-open", "--port", "0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Self {
            output_lines: BufReader::new(child.stdout.take().unwrap()).lines(),
            process: Server {
                url: String::new(),
                child,
            },
            version,
        }
    }

    /// Sends a slash command or a message to the session of `preset`. Returns the command's result,
    /// or after a message the origin of the tool `eval_cells`. Either is null if it is absent.
    fn send_input(&mut self, preset: &str, text: &str) -> Value {
        let stdin = self.process.child.stdin.as_mut().unwrap();
        writeln!(stdin, "{}", json!({"preset": preset, "text": text})).unwrap();

        let response_line = self
            .output_lines
            .find_map(|line| line.unwrap().strip_prefix("DRIVER").map(str::to_owned))
            .unwrap();
        let response: Value = serde_json::from_str(&response_line).unwrap();
        assert!(
            response["failed"].is_null(),
            "{}: {response:#}",
            self.version
        );
        response
    }
}

/// The model's script. If it has the tools, it drafts an experiment and writes an analysis of it.
fn choose_reply(request: &Value) -> Reply {
    let conversation = format!("{}{}", request["messages"], request["input"]);
    if list_eval_tools(request).is_empty() || conversation.contains("analysis/hosted.md") {
        return Reply::Text("FINISHED".into());
    }

    match find_drafted_experiment_id(&conversation) {
        None => Reply::ToolCall(
            "eval_plan_draft",
            json!({"name": "hosted", "dataset": "d/s", "conditions": ["a"]}),
        ),
        Some(experiment_id) => Reply::ToolCall(
            "eval_analysis_write",
            json!({"experiment": experiment_id, "path": "analysis/hosted.md", "content": "Seen"}),
        ),
    }
}

/// Reads the id from the approval command in the result of `eval_plan_draft`.
fn find_drafted_experiment_id(conversation: &str) -> Option<String> {
    let (_, remainder) = conversation.split_once("dsh-eval run hosted-")?;
    let id_suffix: String = remainder
        .chars()
        .take_while(|character| character.is_ascii_alphanumeric() || *character == '-')
        .collect();
    Some(format!("hosted-{id_suffix}"))
}

/// Lists the eval tools that a model request offers, in the order of [`TOOLS`].
fn list_eval_tools(request: &Value) -> Vec<String> {
    let mut names: Vec<String> = list_offered_tools(request)
        .into_iter()
        .map(|tool| tool.name.replace("mcp__eval__", ""))
        .filter(|name| name.starts_with("eval_"))
        .collect();
    names.sort_by_key(|name| TOOLS.iter().position(|tool_name| tool_name == name));
    names
}

fn start_deployment() -> TestDeployment {
    let deployment = TestDeployment::new();
    deployment.add_dataset(2, &[]);
    deployment.add_shell_conditions("echo right >answer", &["a"]);
    deployment
}

/// Asserts that the model received the seven tools and the guidance, and that its analysis is
/// stored. Returns the experiment's row.
#[track_caller]
fn assert_analysis_written(deployment: &TestDeployment, model: &MockModel) -> Value {
    let request = model
        .get_requests()
        .into_iter()
        .rfind(|request| !list_offered_tools(request).is_empty())
        .unwrap();
    assert_eq!(list_eval_tools(&request), TOOLS);
    let guidance = include_str!("../tool-gateway/src/rows/eval/guidance.md");
    assert_contains_all(&request.to_string(), &[guidance.lines().next().unwrap()]);

    let experiment = deployment.run_cli(&["list"])["rows"][0].take();
    let experiment_id = expect_string(&experiment["experimentId"]);
    let analysis = deployment.run_cli(&["show", &experiment_id, "hosted.md"]);
    assert_eq!(analysis["content"], "Seen");
    experiment
}

/// Creates a command for a program below `DSH_EVAL_AGENTS`, without the deployment's variables.
fn create_host_command(deployment: &TestDeployment, program_path: &str) -> Command {
    let node = get_required_path("DSH_EVAL_NODE");
    let search_path = format!("{}:/usr/bin:/bin", node.parent().unwrap().display());
    deployment.write_file("user/work/note", "");

    let mut command = Command::new(get_required_path("DSH_EVAL_AGENTS").join(program_path));
    command
        .env_clear()
        .env("PATH", search_path)
        .env("HOME", deployment.get_path("user"))
        .current_dir(deployment.get_path("user/work"))
        .stdin(Stdio::null());
    command
}

fn write_dsh_plugin(deployment: &TestDeployment, gateway_address: &str, flags: &[&str]) {
    let gateway_url = format!("http://{gateway_address}");
    let mut arguments = vec![
        "host",
        "dsh",
        "--out",
        PLUGIN_DIRECTORY,
        "--gateway",
        &gateway_url,
    ];
    arguments.extend(flags);
    deployment.run_cli(&arguments);
}

fn get_host_settings(deployment: &TestDeployment, host_name: &str) -> String {
    let mut command = deployment.create_command(CLI);
    let output = command.args(["host", host_name]).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}
