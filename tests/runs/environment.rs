//! What a subject receives from its condition: arguments, variables, home directory and content.

use serde_json::json;

use crate::support::{repo::snapshot_directory, *};

const API_KEY: &str = "sk-live-0123456789";

#[test]
fn subject_gets_its_settings_and_a_clean_environment() {
    let deployment = start_deployment_with_custom_harness();
    let harnesses = deployment.run_cli_line("harness list");
    assert_eq!(
        get_column(expect_array(&harnesses["harnesses"]), "name"),
        json!(["claude-code", "codex", "dsh", "kimi", "mine", "openai-chat"])
    );

    // The probe sees the real key in the answer, although the stored answer is redacted.
    let experiment_id = deployment.draft_experiment("a", &[]);
    let cells = deployment.run_experiment(&experiment_id, &[]);
    assert_eq!(cells[0]["score"], 1);

    let output = deployment.read_answer_file(&experiment_id, "t0-a-rep1", "solve.md");
    let expected_prefix = "$(x); {rep} low/solve/t0/1 {other} 5\n\
        from the scoped home\n\
        DSH_EVAL_EFFORT DSH_EVAL_ITEM DSH_EVAL_MODEL DSH_EVAL_REP DSH_EVAL_STAGE \
        HOME MY_KEY PATH TMPDIR [redacted:";
    assert!(output.starts_with(expected_prefix), "{output}");
    let answer = deployment.read_answer_file(&experiment_id, "t0-a-rep1", "answer");
    assert!(answer.starts_with("[redacted:"), "{answer}");
    for (path, entry) in snapshot_directory(&deployment.get_path("home")) {
        let content = String::from_utf8_lossy_owned(entry.content);
        assert!(!content.contains(&format!("{API_KEY}\n")), "{path:?}");
    }
}

#[test]
fn setting_that_cannot_be_applied_refuses_the_run() {
    let deployment = start_deployment_with_custom_harness();
    for (index, (flags, expected_error)) in [
        ("--env UNSET_KEY", "ENV_KEY_UNSET"),
        ("--env DSH_EVAL_OPERATOR_TOKEN", "ENV_KEY_RESERVED"),
        ("--preset lean", "sets preset"),
        ("--endpoint https://x.example", "sets model.endpoint"),
        ("--instructions agent/main.sh", "sets instructions"),
    ]
    .into_iter()
    .enumerate()
    {
        let condition_id = format!("copy-{index}");
        deployment.run_cli_line(&format!("conditions new {condition_id} --from a {flags}"));
        let experiment_id = deployment.draft_experiment(&condition_id, &[]);
        deployment.assert_cli_fails(
            &["run", &experiment_id, "--yes", "--unconfined"],
            &[expected_error],
        );
    }
    deployment.assert_cli_line_fails("conditions new x --harness absent", &["HARNESS_UNKNOWN"]);
}

#[test]
fn edited_home_or_harness_refuses_the_next_run() {
    let deployment = start_deployment_with_custom_harness();
    let experiment_id = deployment.draft_experiment("a", &[]);
    deployment.run_experiment(&experiment_id, &[]);
    let run_arguments = ["run", &experiment_id, "--yes", "--unconfined"];

    deployment.write_file("home/homes/mine@team/config.toml", "edited\n");
    deployment.assert_cli_fails(&run_arguments, &["HOME_CHANGED"]);

    deployment.write_file("agent/harness.yaml", "name: mine\ncommand: ['true']");
    deployment.run_cli_line("harness add agent/harness.yaml");
    deployment.assert_cli_fails(&run_arguments, &["LOCK_STALE", "conditions provision a"]);
}

#[test]
fn program_edited_after_approval_is_refused_on_retry() {
    let deployment = TestDeployment::new();
    deployment.add_dataset(1, &[]);
    let program_path = deployment.write_file("tools/agent.sh", "echo $0");
    deployment.add_harness(&json!({"name": "h", "command": ["sh", "./tools/agent.sh"]}));
    deployment.run_cli_line("conditions new a --harness h");
    let experiment_id = deployment.draft_experiment("a", &[]);
    deployment.run_experiment(&experiment_id, &[]);
    let output = deployment.read_answer_file(&experiment_id, "t0-a-rep1", "solve.md");
    assert!(!output.contains(&program_path), "{output}");

    deployment.write_file("tools/agent.sh", "echo edited");
    deployment.assert_cli_line_fails(
        &format!("retry {experiment_id} t0-a-rep1 --reason again --wait"),
        &["has been edited since the run was approved"],
    );
}

#[test]
fn subject_receives_instructions_skills_and_mcp_config() {
    let mut deployment = TestDeployment::new_stopped();
    deployment.service_environment = vec![("MCP_TOKEN".into(), "short".into())];
    deployment.start_service();
    deployment.add_dataset(1, &[]);
    let script = r#"cat "$DSH_EVAL_INSTRUCTIONS" "$DSH_EVAL_SKILLS"/*/SKILL.md
        grep -o '"TOKEN":"[a-z]*"' "$DSH_EVAL_MCP_CONFIG""#;
    deployment.add_harness(&json!({
        "name": "h",
        "command": ["sh", "-c", script],
        "accepts": ["instructions", "skills"],
    }));
    deployment.write_file(
        "mcp.json",
        r#"{"mcpServers": {"s": {"command": "true", "env": {"TOKEN": "${MCP_TOKEN}"}}}}"#,
    );
    deployment.write_file("one/SKILL.md", "one\n");
    deployment.write_file("two/SKILL.md", "two\n");
    deployment.write_file("rules.md", "rules\n");
    deployment.run_cli_line(
        "conditions new a --harness h --skill one --mcp-config mcp.json --env MCP_TOKEN",
    );
    deployment.run_cli_line("conditions new b --from a --skill two --instructions rules.md");
    deployment.write_file("rules.md", "edited afterwards");

    let diff = deployment.run_cli_line("conditions diff a b");
    assert_eq!(
        get_column(expect_array(&diff["differences"]), "path"),
        json!(["instructions", "notes", "skills.pack"])
    );

    let experiment_id = deployment.draft_experiment("b", &[]);
    deployment.run_experiment(&experiment_id, &[]);
    assert_eq!(
        deployment.read_answer_file(&experiment_id, "t0-b-rep1", "solve.md"),
        "rules\none\ntwo\n\"TOKEN\":\"short\"\n"
    );
}

/// Starts a deployment with the harness `mine` and the condition `a`. The subject prints its
/// arguments, a file of its home, the names of its variables, and [`API_KEY`].
fn start_deployment_with_custom_harness() -> TestDeployment {
    let mut deployment = TestDeployment::new_stopped();
    deployment.service_environment = vec![
        ("MY_KEY".into(), API_KEY.into()),
        ("OTHER_SECRET".into(), "not-requested".into()),
    ];
    deployment.start_service();
    let probe = PROBE.replace("= right", &format!("= {API_KEY}"));
    deployment.add_dataset(1, &[("verify/probes/check.sh", &probe)]);

    deployment.write_file(
        "agent/main.sh",
        r#"echo "$@"
        cat "$HOME/config.toml"
        env | cut -d= -f1 | grep -vxE 'PWD|OLDPWD|SHLVL|_' | LC_ALL=C sort | tr '\n' ' '
        echo "$MY_KEY" | tee answer"#,
    );
    deployment.write_file(
        "agent/harness.yaml",
        "name: mine\n\
         command: [sh, ./main.sh, '{model}', '{effort}/{stage}/{item}/{rep}', '{other}', 5]",
    );
    deployment.write_file("home/homes/mine@team/config.toml", "from the scoped home\n");
    deployment.run_cli_line("harness add agent/harness.yaml");

    let mut arguments =
        split_arguments("conditions new a --harness mine --effort low --scope team --env MY_KEY");
    // Neither the shell nor the placeholder expansion may interpret this value.
    arguments.extend(["--model", "$(x); {rep}"]);
    deployment.run_cli(&arguments);
    deployment
}
