//! The report's comparisons, tables and validity checks, and its exit code for CI.

use serde_json::{Value, json};

use crate::support::{
    fixtures::{TWO_STAGE_FILES, borrow_files, create_verdict, repeat_for_tasks},
    model::{MockModel, Reply, get_prompt},
    *,
};

#[test]
fn each_pair_gets_a_verdict_and_the_gate_gets_an_exit_code() {
    let deployment = TestDeployment::new();
    let experiment_id = run_three_conditions(&deployment, &[]);

    let report = deployment.run_cli(&["report", &experiment_id]);
    let pairs = expect_array(&report["pairs"]);
    assert_eq!(get_column(pairs, "verdict"), json!(["a", "undecided", "b"]));
    assert_eq!(get_column(pairs, "difference"), json!([0.8125, 0, -0.8125]));
    // 13 tasks differ, all in one direction: p = 2 / 2^13, corrected for three pairs.
    assert_eq!(pairs[0]["p"], 0.000733);
    assert_eq!(pairs[0]["factors"], json!(["model.declared"]));
    assert_contains_all(
        &expect_string(&pairs[1]["reason"]),
        &["rules out", "18.8 points", "only measures noise"],
    );
    assert_eq!(report, get_report_from_tool(&deployment, &experiment_id));
    assert_contains_all(
        &deployment.get_cli_output(&["report", &experiment_id]),
        &["good is better: good leads poor by 81.2 points"],
    );

    for (flags, expected_exit_code) in [
        ("--candidate duplicate --baseline good --margin 0.2", 0),
        ("--candidate poor --baseline good --margin 0.2", 3),
        ("--candidate duplicate --baseline good --margin 0.05", 4),
        ("--candidate absent --baseline good --margin 0.2", 1),
    ] {
        let exit_code = get_gate_exit_code(&deployment, &experiment_id, flags);
        assert_eq!(exit_code, expected_exit_code, "{flags}");
    }

    // Neither a void run nor an unfinished run passes the gate.
    deployment.run_cli(&[
        "close",
        &experiment_id,
        "--exit",
        "void",
        "--reason",
        "test",
    ]);
    let report = deployment.run_cli(&["report", &experiment_id]);
    assert_eq!(report["pairs"][0]["verdict"], "invalid");
    let flags = "--candidate good --baseline poor --margin 0.2";
    assert_eq!(get_gate_exit_code(&deployment, &experiment_id, flags), 4);

    let unfinished_run_id = deployment.start_run(&experiment_id, &["--external"]);
    let flags = "--candidate good --baseline poor --margin 0.9";
    assert_eq!(
        get_gate_exit_code(&deployment, &unfinished_run_id, flags),
        4
    );
}

#[test]
fn tasks_in_one_cluster_count_as_one_independent_task() {
    let mut files = Vec::new();
    for index in 0..16 {
        let metadata = json!({"cluster": index % 4});
        files.push((format!("items/t{index}/item.json"), metadata.to_string()));
    }
    let deployment = TestDeployment::new();
    let experiment_id = run_three_conditions(&deployment, &borrow_files(&files));

    let pair = deployment.run_cli(&["report", &experiment_id])["pairs"][0].take();
    assert_eq!(pair["verdict"], "undecided");
    assert_eq!(pair["tasks"], 16);
    assert_contains_all(
        &expect_string(&pair["reason"]),
        &["at least 6 independent tasks"],
    );
}

#[test]
fn run_limited_by_max_cells_is_undecided() {
    let deployment = TestDeployment::new();
    let experiment_id = run_three_conditions(&deployment, &[]);
    deployment.run_experiment(&experiment_id, &["--max-cells", "47"]);

    let report = deployment.run_cli(&["report", &experiment_id]);
    assert_eq!(report["complete"], false);
    assert_eq!(report["pairs"][0]["verdict"], "undecided");
}

#[test]
fn report_counts_criteria_defects_and_agreement_and_needs_equal_verdict_coverage() {
    // The criterion's id and the question must be escaped in CSV and Markdown.
    let question = "=cmd|' /C calc'!A0 <script>";
    let rubric = "items:
        - {id: C, weight: 3}
        - {id: '=rude', kind: llm-draft, weight: -1, criterion: SECRET-STATEMENT}
        - {id: useful, kind: human}";
    // Only the judge `j1` detects the defect.
    let model = MockModel::start(|request| {
        let pass = request["model"] == "j1" && get_prompt(request).contains("INSULT");
        Reply::Text(json!([{"criterion": "=rude", "pass": pass, "evidence": "e"}]).to_string())
    });
    let deployment = TestDeployment::new();
    let files = repeat_for_tasks(8, &[("grading/rubric.yml", rubric)]);
    deployment.add_dataset(8, &borrow_files(&files));
    let script = "case $DSH_EVAL_MODEL:$DSH_EVAL_ITEM in
        good:* | poor:t0) echo right >answer ;;
        poor:t[1-4]) echo INSULT ;;
    esac";
    deployment.add_shell_conditions(script, &["good", "poor"]);
    deployment.add_chat_condition("j1", &model);
    deployment.add_chat_condition("j2", &model);
    let mut flags = split_arguments("--judges j1,j2 --judge-samples 2");
    flags.extend(["--question", question]);
    let experiment_id = deployment.draft_experiment("good,poor", &flags);
    deployment.run_experiment(&experiment_id, &[]);

    // The tables.
    let report = deployment.run_cli(&["report", &experiment_id]);
    let get_means = |row: &Value| get_column(expect_array(&row["conditions"]), "mean");
    let get_table_column = |table: &str, key: &str| get_column(expect_array(&report[table]), key);
    assert_eq!(report["criteria"][0]["id"], "C");
    assert_eq!(get_means(&report["criteria"][0]), json!([1, 0.125]));
    assert_eq!(report["defects"][0]["tasks"], 8);
    assert_eq!(get_means(&report["defects"][0]), json!([0, 0.25]));
    assert_eq!(
        get_table_column("agreement", "agreement"),
        json!([1, 0.75, 1])
    );
    // The judges agree on 12 of 16, and 1/8 of the verdicts pass: AC1 = (3/4 − 7/32) / (1 − 7/32).
    assert_eq!(report["agreement"][1]["b"], "j2");
    assert_eq!(report["agreement"][1]["ac1"], 0.68);
    assert_eq!(
        get_table_column("differences", "task"),
        json!(["t1", "t2", "t3", "t4", "t5", "t6", "t7"])
    );
    assert_eq!(
        get_table_column("validity", "status"),
        json!(["ok", "ok", "unverifiable", "ok", "ok"])
    );
    assert_eq!(report["pairs"][0]["verdict"], "a");
    assert!(!report.to_string().contains("SECRET"));
    assert_eq!(report, get_report_from_tool(&deployment, &experiment_id));

    // The output formats.
    let format_report = |flags: &str| {
        deployment.get_cli_output(&split_arguments(&format!("report {experiment_id} {flags}")))
    };
    let plain_text = format_report("");
    let expected_prefix = format!("Question    {question}\nAnswer      good is better");
    assert!(plain_text.starts_with(&expected_prefix), "{plain_text}");
    assert_contains_all(
        &format_report("--format csv"),
        &["Question,'=cmd", "'=rude,t0 and 7 more,0,0.25\n"],
    );
    assert_contains_all(
        &format_report("--format csv --table cells"),
        &["Score,Detail\nt0,good,1,completed,1,"],
    );
    assert_contains_all(
        &format_report("--format markdown"),
        &[
            r"calc'!A0 \<script\>",
            "| C | t0 and 7 more | 1.000 | 0.125 |",
        ],
    );

    // A human verdict under only one condition invalidates the comparison.
    add_human_verdict(&deployment, &experiment_id, "t3-good-rep1", "useful");
    let report = deployment.run_cli(&["report", &experiment_id]);
    assert_eq!(report["pairs"][0]["verdict"], "invalid");
    assert_eq!(get_validity_status(&report, "verdict-coverage"), "violated");
    assert_contains_all(
        &expect_string(&report["answer"]),
        &["in task t3, useful has a verdict, but none under poor"],
    );
    let flags = "--candidate good --baseline poor --margin 0.2";
    assert_eq!(get_gate_exit_code(&deployment, &experiment_id, flags), 4);

    add_human_verdict(&deployment, &experiment_id, "t3-poor-rep1", "useful");
    let report = deployment.run_cli(&["report", &experiment_id]);
    assert_eq!(report["pairs"][0]["verdict"], "a");
}

#[test]
fn halted_cell_needs_verdicts_only_for_reached_stages() {
    let deployment = TestDeployment::new();
    let rubric = "items:
        - {id: C}
        - {id: early, kind: human, stages: [plan]}
        - {id: late, kind: human, stages: [solve]}";
    let mut files = TWO_STAGE_FILES.to_vec();
    files.push(("items/t0/grading/rubric.yml", rubric));
    deployment.add_dataset(1, &files);
    deployment.add_shell_conditions(
        r#"echo "{\"feasible\": $DSH_EVAL_MODEL}" >plan.json; echo plan >plan.md"#,
        &["true", "false"],
    );

    for (graded_cell_id, criterion, expected_status) in [
        ("t0-false-rep1", "early", "violated"),
        ("t0-true-rep1", "early", "violated"),
        ("t0-true-rep1", "late", "ok"),
    ] {
        let experiment_id = deployment.draft_experiment("true,false", &[]);
        let cells = deployment.run_experiment(&experiment_id, &[]);
        assert_eq!(
            get_column(&cells, "outcome"),
            json!(["completed", "halted"])
        );

        add_human_verdict(&deployment, &experiment_id, graded_cell_id, criterion);
        let report = deployment.run_cli(&["report", &experiment_id]);
        let status = get_validity_status(&report, "verdict-coverage");
        assert_eq!(status, expected_status, "{graded_cell_id} {criterion}");
    }
}

#[test]
fn spend_is_reported_per_cell_and_per_success_and_forecasts_the_next_run() {
    // The model `small` solves half of the tasks.
    let model = MockModel::start(|request| {
        let is_correct =
            request["model"] == "big" || get_prompt(request).contains(['0', '1', '2', '3']);
        Reply::Text(if is_correct { "right" } else { "wrong" }.into())
    });
    let deployment = TestDeployment::new();
    let reply_probe = PROBE.replace("/answer", "/solve.md");
    deployment.add_dataset(8, &[("verify/probes/check.sh", &reply_probe)]);
    deployment.add_chat_condition("big", &model);
    deployment.add_chat_condition("small", &model);
    let mut host = deployment.connect_host();
    let mut get_forecast = |experiment_id: &str| {
        let arguments = json!({"experiment": experiment_id});
        host.call_tool("eval_plan_validate", arguments)["forecast"].take()
    };

    let experiment_id = deployment.draft_experiment("big,small", &[]);
    let forecast = get_forecast(&experiment_id);
    assert_eq!(forecast["cells"], 16);
    assert_eq!(forecast["detectable"], 0.91);
    assert_eq!(forecast["tokens"], Value::Null);
    deployment.run_experiment(&experiment_id, &[]);

    let report = deployment.run_cli(&["report", &experiment_id]);
    let select_rows = |table: &str, measure: &str| {
        let mut rows = expect_array(&report[table]).to_vec();
        rows.retain(|row| row["measure"] == measure);
        rows
    };
    let token_rows = select_rows("spend", "tokens");
    assert_eq!(get_column(&token_rows, "perCell"), json!([105, 105]));
    assert_eq!(get_column(&token_rows, "perSuccess"), json!([105, 210]));
    assert_eq!(
        select_rows("spendPairs", "tokens")[0]["perSuccess"],
        json!({"difference": -105, "lo": null, "hi": null})
    );
    let seconds = &select_rows("spendPairs", "seconds")[0]["perCell"];
    assert!(
        seconds["lo"].as_f64() < seconds["hi"].as_f64() || seconds["difference"] == 0,
        "{seconds}"
    );
    assert!(select_rows("spend", "cost").is_empty());
    assert_eq!(get_validity_status(&report, "subject"), "ok");

    let larger_id = deployment.draft_experiment("big,small", &["--reps", "3"]);
    assert_eq!(get_forecast(&larger_id)["tokens"], 48 * 105);
    assert_contains_all(
        &deployment.get_cli_output(&["run", &larger_id, "--dry-run", "--unconfined"]),
        &["48 cells", "a difference of about 65 points", "5040 tokens"],
    );

    let smaller_id = deployment.draft_experiment("big,small", &["--items", "t0,t1"]);
    assert_contains_all(
        &expect_string(&get_forecast(&smaller_id)["summary"]),
        &["2 independent tasks are too few"],
    );
}

/// Runs 16 tasks and returns the experiment id. The conditions `good` and `duplicate` solve
/// every task, and `poor` solves three.
fn run_three_conditions(deployment: &TestDeployment, extra_files: &[(&str, &str)]) -> String {
    deployment.add_dataset(16, extra_files);
    deployment.add_shell_conditions(
        "case $DSH_EVAL_MODEL:$DSH_EVAL_ITEM in poor:t[0-2] | good:*) echo right >answer ;; esac",
        &["good", "poor"],
    );
    deployment.run_cli_line("conditions new duplicate --from good");
    let experiment_id = deployment.draft_experiment("good,poor,duplicate", &[]);
    deployment.run_experiment(&experiment_id, &[]);
    experiment_id
}

fn get_gate_exit_code(deployment: &TestDeployment, run_id: &str, flags: &str) -> i32 {
    let mut command = deployment.create_operator_command(&["report", run_id]);
    let output = command.args(split_arguments(flags)).output().unwrap();
    output.status.code().unwrap()
}

fn get_report_from_tool(deployment: &TestDeployment, experiment_id: &str) -> Value {
    let mut host = deployment.connect_host();
    host.call_tool("eval_experiment_get", json!({"experiment": experiment_id}))["results"].take()
}

fn get_validity_status(report: &Value, check_id: &str) -> String {
    let check = expect_array(&report["validity"])
        .iter()
        .find(|check| check["id"] == check_id)
        .unwrap();
    expect_string(&check["status"])
}

fn add_human_verdict(deployment: &TestDeployment, run_id: &str, cell_id: &str, criterion: &str) {
    let verdict = create_verdict(criterion, true);
    deployment.run_cli(&["cell", "annotate", run_id, cell_id, "human-final", &verdict]);
}
