//! The real agent programs as subjects, against a scripted model on loopback.

use std::{
    fs::{self, File},
    os::unix::process::CommandExt,
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
};

use serde_json::{Value, json};

use crate::support::{
    model::{MockModel, Reply},
    process::Server,
    *,
};

const API_KEY: &str = "sk-scripted-0123456789";
const DATASET_FILES: [(&str, &str); 5] = [
    ("manifest.yml", "stages: [{id: first}, {id: second}]"),
    ("visible/prompts/first.md", "FIRST-STAGE"),
    ("visible/prompts/second.md", "SECOND-STAGE"),
    ("items/endless/visible/task.md", "ENDLESS"),
    ("items/refused/visible/task.md", "REFUSED"),
];

/// An MCP server with one tool, whose name is `$TOOL`.
const MCP_SERVER_SCRIPT: &str = r#"while read -r line; do
  id=$(printf %s "$line" | grep -oE '"id": ?("[^"]*"|[0-9]+)' | head -n 1)
  [ -n "$id" ] || continue
  case $line in
    *'"initialize"'*)
      body='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},'
      body=$body'"serverInfo":{"name":"s","version":"1"}}' ;;
    *'"tools/list"'*)
      body='"result":{"tools":[{"name":"'$TOOL'","description":"A tool",'
      body=$body'"inputSchema":{"type":"object","properties":{}}}]}' ;;
    *) body='"error":{"code":-32601,"message":"no"}' ;;
  esac
  printf '{"jsonrpc":"2.0",%s,%s}\n' "$id" "$body"
done"#;

/// Installs Node.js and Kimi as nvm would, copies the service, and gives all files to `nobody`.
const NVM_INSTALL_SCRIPT: &str = r#"prefix=$1 npm_prefix=$2 service=$3
micromamba create -q -y --always-copy -p "$prefix" -c conda-forge nodejs=26 >/dev/null
cp -a "$npm_prefix/lib/node_modules/@moonshot-ai" "$prefix/lib/node_modules"
cp -a "$npm_prefix/bin/kimi" "$prefix/bin"
cp "$service" .
chown -R 65534:65534 ."#;
const NOBODY_ID: u32 = 65534;

struct Agent {
    harness: &'static str,
    /// Relative to `DSH_EVAL_AGENTS`.
    program_path: &'static str,
    version: &'static str,
    key_variable: &'static str,
    /// What the endpoint appends to the model server's URL.
    endpoint_suffix: &'static str,
    /// The JSON pointer to the effort in a model request.
    effort_pointer: &'static str,
    reports_model_and_cost: bool,
}

const CLAUDE: Agent = Agent {
    harness: "claude-code",
    program_path: "npm/bin/claude",
    version: "2.1.358",
    key_variable: "ANTHROPIC_API_KEY",
    endpoint_suffix: "",
    effort_pointer: "/output_config/effort",
    reports_model_and_cost: true,
};
const CODEX: Agent = Agent {
    harness: "codex",
    program_path: "npm/bin/codex",
    version: "0.177.4",
    key_variable: "OPENAI_API_KEY",
    endpoint_suffix: "/v1",
    effort_pointer: "/reasoning/effort",
    reports_model_and_cost: false,
};
const KIMI: Agent = Agent {
    harness: "kimi",
    program_path: "npm/bin/kimi",
    version: "2.11.1",
    key_variable: "KIMI_API_KEY",
    endpoint_suffix: "/v1",
    effort_pointer: "/thinking/effort",
    reports_model_and_cost: false,
};
const DSH: Agent = Agent {
    harness: "dsh",
    program_path: "dsh-0.2.1rc2/bin/dsh",
    version: "0.2.1-rc.2",
    key_variable: "DEEPSEEK_API_KEY",
    endpoint_suffix: "",
    effort_pointer: "/output_config/effort",
    reports_model_and_cost: false,
};

#[test]
#[ignore = "needs the agent programs"]
fn claude_code_runs_as_a_subject() {
    assert_condition_reaches_agent(&CLAUDE);
    assert_outcomes_under_landlock(&CLAUDE);
}

#[test]
#[ignore = "needs the agent programs"]
fn codex_runs_as_a_subject() {
    assert_condition_reaches_agent(&CODEX);
    assert_outcomes_under_landlock(&CODEX);
}

#[test]
#[ignore = "needs the agent programs"]
fn kimi_runs_as_a_subject() {
    assert_condition_reaches_agent(&KIMI);
    assert_outcomes_under_landlock(&KIMI);
}

#[test]
#[ignore = "needs the agent programs"]
fn dsh_runs_as_a_subject() {
    assert_condition_reaches_agent(&DSH);
    assert_outcomes_under_landlock(&DSH);
}

#[test]
#[ignore = "needs the agent programs"]
fn permissions_reach_codex_or_are_refused_before_the_run() {
    // Shell calls alternate with text. Otherwise a call that the sandbox denies would be repeated
    // without end.
    let is_shell_call_next = AtomicBool::new(true);
    let model = MockModel::start(move |request| match choose_reply(request) {
        Reply::ShellCall(_) if is_shell_call_next.fetch_xor(true, Ordering::SeqCst) => {
            Reply::ShellCall("echo right >answer".into())
        }
        _ => Reply::Text("READY".into()),
    });

    for confinement in ["namespaces", "landlock"] {
        let deployment = start_deployment(&CODEX, confinement, &model);
        for mode in ["workspace-write", "read-only"] {
            let command_line = format!("conditions new {mode} --from plain --permissions {mode}");
            deployment.run_cli(&split_arguments(&command_line));
        }
        let flags = ["--items", "t0", "--stages", "first"];
        let experiment_id = deployment.draft_experiment("workspace-write,read-only", &flags);

        if confinement == "landlock" {
            let arguments = ["run", &experiment_id, "--yes"];
            deployment.assert_cli_fails(&arguments, &["cannot start under Landlock"]);
        } else {
            let cells = deployment.run_experiment(&experiment_id, &["--concurrency", "1"]);
            assert_eq!(get_column(&cells, "score"), json!([1, 0]));
        }
    }
}

#[test]
#[ignore = "needs the agent programs"]
fn login_is_stored_in_the_scoped_home() {
    let model = MockModel::start(choose_reply);
    let deployment = start_deployment(&CODEX, "namespaces", &model);
    let check = deployment.run_cli(&["harness", "check", "codex"]);
    assert_contains_all(&check.to_string(), &["not logged in"]);

    let arguments = split_arguments("harness login codex --scope team -- --with-api-key");
    let key_file = File::open(deployment.write_file("key", API_KEY)).unwrap();
    let output = deployment
        .create_operator_command(&arguments)
        .env("HOME", deployment.root())
        .stdin(key_file)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", format_output(&output));
    let login_path = deployment.get_path("home/homes/codex@team/auth.json");
    assert_contains_all(&fs::read_to_string(login_path).unwrap(), &[API_KEY]);

    deployment.assert_cli_fails(&["harness", "login", "dsh"], &["NO_LOGIN"]);
    deployment.assert_cli_fails(
        &["harness", "check", "dsh"],
        &["dsh is not on the service's PATH"],
    );
}

#[test]
#[ignore = "needs the agent programs, and root in order to become another user"]
fn unprivileged_user_runs_an_agent_from_nvm_confined() {
    let model = MockModel::start(choose_reply);
    let mut deployment = TestDeployment::new_stopped();
    let install_status = Command::new("sh")
        .args(["-ec", NVM_INSTALL_SCRIPT, "sh"])
        .arg(deployment.get_path("user/.nvm/versions/node/v26"))
        .arg(get_required_path("DSH_EVAL_AGENTS").join("npm"))
        .arg(SERVICE)
        .current_dir(deployment.root())
        .status()
        .unwrap();
    assert!(install_status.success());

    // It prints nothing if the token and the repository are hidden, and leaves unreadable files.
    let reader_script = format!(
        "cat {0}/home/operator.token {0}/repo/.git/HEAD; \
         mkdir locked; echo right >answer; chmod 0 answer locked .",
        deployment.root().display()
    );
    for confinement in ["namespaces", "landlock"] {
        restart_service_as_nobody(&mut deployment, confinement);
        if confinement == "namespaces" {
            add_dataset_and_condition(&deployment, &KIMI, &model);
            deployment.add_shell_conditions(&reader_script, &["reader"]);
        }

        let flags = ["--items", "t0", "--stages", "first"];
        let experiment_id = deployment.draft_experiment("plain,reader", &flags);
        let cells = deployment.run_experiment(&experiment_id, &[]);
        assert_eq!(get_column(&cells, "score"), json!([1, 1]));
        let stdout = deployment.read_answer_file(&experiment_id, "t0-reader-rep1", "first.md");
        assert_eq!(stdout, "");
    }
}

/// The model's script. It makes one shell call in the first stage. The call prints `ran-42`, which
/// is not in the command's text, so a request that contains it proves that the call ran.
fn choose_reply(request: &Value) -> Reply {
    // Agents also send requests without tools, for example to title a session.
    if request["tools"].as_array().is_none_or(Vec::is_empty) {
        return Reply::Text("aside".into());
    }

    let request_text = request.to_string();
    if !request_text.contains("FIRST-STAGE") {
        Reply::Text("READY".into())
    } else if request_text.contains("ENDLESS") {
        Reply::ShellCall(format!("echo {}", request_text.len()))
    } else if request_text.contains("REFUSED") {
        Reply::HttpError {
            status: 403,
            retry_after_seconds: 0,
        }
    } else if !request_text.contains("ran-42") {
        Reply::ShellCall("echo right >answer && echo ran-$((6 * 7))".into())
    } else if request_text.contains("SECOND-STAGE") {
        Reply::Text("I remember the first stage.".into())
    } else {
        Reply::Text("READY".into())
    }
}

/// Starts a deployment whose `PATH` has the agent, with the dataset and the condition `plain`.
fn start_deployment(agent: &Agent, confinement: &str, model: &MockModel) -> TestDeployment {
    let program = get_required_path("DSH_EVAL_AGENTS").join(agent.program_path);
    let node = get_required_path("DSH_EVAL_NODE");
    let search_path = format!(
        "{}:{}:/usr/bin:/bin",
        program.parent().unwrap().display(),
        node.parent().unwrap().display()
    );

    let mut deployment = TestDeployment::new_stopped();
    deployment.service_environment = vec![
        ("PATH".into(), search_path),
        (agent.key_variable.into(), API_KEY.into()),
    ];
    deployment.service_arguments = vec!["--confinement".into(), confinement.into()];
    deployment.start_service();
    add_dataset_and_condition(&deployment, agent, model);
    deployment
}

fn restart_service_as_nobody(deployment: &mut TestDeployment, confinement: &str) {
    deployment.kill_service();
    let mut command = deployment.create_command(deployment.get_path("eval-service"));
    command
        .args(["--listen", deployment.url.trim_start_matches("http://")])
        .args(["--confinement", confinement])
        .uid(NOBODY_ID)
        .gid(NOBODY_ID)
        .env("PATH", "/usr/bin:/bin")
        .env("HOME", deployment.get_path("user"))
        .env(KIMI.key_variable, API_KEY);
    deployment.service = Some(Server::start(
        &mut command,
        &deployment.get_path("service.log"),
    ));
}

fn add_dataset_and_condition(deployment: &TestDeployment, agent: &Agent, model: &MockModel) {
    deployment.add_dataset(1, &DATASET_FILES);
    let command_line = format!(
        "conditions new plain --harness {} --model model-1 --effort low --endpoint {}{} --env {}",
        agent.harness, model.url, agent.endpoint_suffix, agent.key_variable
    );
    deployment.run_cli(&split_arguments(&command_line));
}

/// Adds the condition `extended`: `plain` with instructions, a skill and an MCP server.
fn add_extended_condition(deployment: &TestDeployment) {
    let server = json!({
        "command": "sh",
        "args": [deployment.write_file("server.sh", MCP_SERVER_SCRIPT)],
        "env": {"TOOL": "marked_tool"},
    });
    deployment.write_file(
        "mcp.json",
        json!({"mcpServers": {"extra": server}}).to_string(),
    );
    deployment.write_file("rules.md", "MARKED-INSTRUCTIONS");
    deployment.write_file(
        "skills/marked-skill/SKILL.md",
        "---\nname: marked-skill\ndescription: Use it when testing.\n---\nDo it.\n",
    );
    deployment.run_cli(&split_arguments(
        "conditions new extended --from plain \
         --instructions rules.md --skill skills/marked-skill --mcp-config mcp.json",
    ));
}

/// Asserts that every setting of a condition is in the agent's model request, and no other content.
fn assert_condition_reaches_agent(agent: &Agent) {
    let model = MockModel::start(choose_reply);
    let deployment = start_deployment(agent, "namespaces", &model);
    let check = deployment.run_cli(&["harness", "check", agent.harness]);
    assert_eq!(check["checks"][0]["version"], agent.version);
    add_extended_condition(&deployment);

    for condition in ["plain", "extended"] {
        let previous_request_count = model.get_requests().len();
        let flags = ["--items", "t0", "--stages", "first,second"];
        let experiment_id = deployment.draft_experiment(condition, &flags);
        let cell = deployment.run_experiment(&experiment_id, &[]).remove(0);
        assert_eq!(cell["outcome"], "completed", "{cell}");
        assert_eq!(cell["score"], 1, "{cell}");

        let requests = model.get_requests();
        let request = requests[previous_request_count..]
            .iter()
            .find(|request| request.to_string().contains("ran-42"))
            .unwrap();
        assert_eq!(request["model"], "model-1");
        assert_eq!(request.pointer(agent.effort_pointer), Some(&json!("low")));
        assert!(expect_string(&request["authorization"]).ends_with(API_KEY));
        for marker in ["MARKED-INSTRUCTIONS", "marked-skill", "marked_tool"] {
            let has_marker = request.to_string().contains(marker);
            assert_eq!(
                has_marker,
                condition == "extended",
                "{marker} in {condition}"
            );
        }

        let cell_id = expect_string(&cell["missionId"]);
        let second_answer = deployment.read_answer_file(&experiment_id, &cell_id, "second.md");
        assert_eq!(second_answer, "I remember the first stage.");
        let rounds = deployment.list_notes(&experiment_id, &cell_id, "delegation");
        assert_round_reports(agent, &rounds[0], &rounds[1]);
    }
}

/// The first round had two model replies and one tool call. The second had one reply.
fn assert_round_reports(agent: &Agent, first_round: &Value, second_round: &Value) {
    assert_eq!(first_round["usage"], get_expected_usage(2));
    assert_eq!(first_round["toolCalls"]["count"], 1);
    assert_eq!(first_round["turns"], 2);
    assert_eq!(first_round["cliVersion"], agent.version);
    assert_eq!(second_round["usage"], get_expected_usage(1));
    assert_eq!(
        second_round["childSessionId"],
        expect_string(&first_round["childSessionId"])
    );

    let served_model = &first_round["model"]["observed"];
    let costs = first_round["costUsd"]
        .as_f64()
        .zip(second_round["costUsd"].as_f64());
    if agent.reports_model_and_cost {
        assert_eq!(served_model, "model-1");
        let (first_cost, second_cost) = costs.unwrap();
        assert!((first_cost / second_cost - 2.0).abs() < 5e-7, "{costs:?}");
    } else {
        assert_eq!(served_model, &Value::Null);
        assert_eq!(costs, None);
    }
}

fn get_expected_usage(reply_count: u32) -> Value {
    json!({
        "inputTokens": 70 * reply_count,
        "outputTokens": 5 * reply_count,
        "cacheReadTokens": 30 * reply_count,
        "cacheWriteTokens": 0,
    })
}

/// Asserts that, under the weaker confinement, a shell call works, the turn limit gives a timeout,
/// and a provider's error is an infrastructure fault.
fn assert_outcomes_under_landlock(agent: &Agent) {
    let model = MockModel::start(choose_reply);
    let deployment = start_deployment(agent, "landlock", &model);
    let flags = split_arguments("--stages first --turns 3 --retries 0");
    let experiment_id = deployment.draft_experiment("plain", &flags);
    let cells = deployment.run_experiment(&experiment_id, &[]);

    let expected_outcomes = json!(["timeout", "infrastructure", "completed"]);
    assert_eq!(
        get_column(&cells, "outcome"),
        expected_outcomes,
        "{cells:#?}"
    );
    assert_eq!(
        get_column(&cells, "score"),
        json!([0, null, 1]),
        "{cells:#?}"
    );
    assert_contains_all(&expect_string(&cells[0]["detail"]), &["ran out of turns"]);
}
