//! The lab's pages, in a real browser and over plain HTTP.

use std::{
    io::{BufRead, BufReader, Write},
    process::Stdio,
};

use serde_json::json;

use crate::support::{
    fixtures::{borrow_files, repeat_for_tasks},
    model::{MockModel, Reply},
    *,
};

/// Text that creates an element if a page fails to escape it.
const HTML_INJECTION: &str =
    r#""'></textarea></pre><img id=injected src=x onerror=alert(1)>{0} &amp;"#;

#[test]
#[ignore = "needs Node and Chromium"]
fn browser_completes_the_workflow_from_draft_to_results() {
    let deployment = TestDeployment::new();
    let rubric = json!({"items": [
        {"id": "C", "criterion": "The answer is right", "kind": "objective", "weight": 1},
        {"id": "J", "criterion": HTML_INJECTION, "kind": "llm-draft", "weight": 1},
    ]});
    let task_files = [
        ("grading/rubric.yml", &*rubric.to_string()),
        ("visible/task.md", HTML_INJECTION),
        ("visible/notes.txt", "old\n"),
    ];
    deployment.add_dataset(8, &borrow_files(&repeat_for_tasks(8, &task_files)));
    let script = "sleep 0.2
        cat task.md | tee notes.txt '<img id=injected>'
        [ $DSH_EVAL_MODEL = hasty ] || echo right >answer";
    deployment.add_shell_conditions(script, &["careful", "hasty"]);
    let judge = MockModel::start(|request| {
        let verdicts = json!([{
            "schema": "dataseek.verdict/1",
            "criterion": "J",
            "pass": request.to_string().contains(r#"answer\" (new)"#),
            "evidence": format!("JUDGE-SAYS {HTML_INJECTION}"),
        }]);
        Reply::Text(verdicts.to_string())
    });
    deployment.add_chat_condition("referee", &judge);

    let script_path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/lab.mjs");
    let sign_in_link = expect_string(&deployment.run_cli(&["lab"])["lab"]);
    let mut browser = deployment
        .create_command(get_required_path("DSH_EVAL_NODE"))
        .arg(script_path)
        .arg(get_required_path("DSH_EVAL_CHROMIUM"))
        .args([&sign_in_link, HTML_INJECTION])
        .args(std::env::var_os("DSH_EVAL_SCREENSHOTS"))
        .env("HOME", deployment.root())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();

    // The script prints a line when it needs the analyses, and continues when it reads one.
    let mut browser_lines = BufReader::new(browser.stdout.take().unwrap()).lines();
    if browser_lines.next().is_some() {
        let mut host = deployment.connect_host();
        let experiment_id = deployment.list_experiments()[0]["experimentId"].take();
        for (path, heading) in [
            ("analysis/first.md", "OLDER"),
            ("analysis/second.md", "NEWER"),
        ] {
            // The image is on another origin, which the page must not load.
            let content = format!(
                "# {heading}\n\n{HTML_INJECTION}\n\n\
                 | a |\n|--:|\n| [b](javascript:alert(1)) ![c]({}/c) |",
                judge.url
            );
            host.call_tool(
                "eval_analysis_write",
                json!({"experiment": experiment_id, "path": path, "content": content}),
            );
        }
        writeln!(browser.stdin.take().unwrap()).unwrap();
    }
    assert!(browser.wait().unwrap().success());
    let experiments = deployment.list_experiments();
    assert_eq!(experiments[0]["closure"]["reason"], HTML_INJECTION);
}

#[test]
fn session_cookie_permits_reads_and_writes_also_need_the_lab_key() {
    let mut deployment = TestDeployment::new();
    deployment.add_dataset(1, &[]);
    deployment.add_shell_conditions("true", &["a"]);
    let experiment_id = deployment.draft_experiment("a", &[]);
    let archive_url = format!("{}/lab/experiments/{experiment_id}/archive", deployment.url);

    // Signing in returns the cookie and the key, and consumes the one-time code.
    let sign_in_link = expect_string(&deployment.run_cli(&["lab"])["lab"]);
    let (sign_in_url, code) = sign_in_link.split_once('#').unwrap();
    let mut response = create_http_agent()
        .post(sign_in_url)
        .send(format!("token={code}"))
        .unwrap();
    let lab_key = response.body_mut().read_to_string().unwrap();
    let get_header = |name: &str| response.headers()[name].to_str().unwrap();
    assert_contains_all(get_header("set-cookie"), &["HttpOnly", "SameSite=Lax"]);
    assert_contains_all(
        get_header("content-security-policy"),
        &["default-src 'none'", "script-src 'self';"],
    );
    let cookie = get_header("set-cookie").split(';').next().unwrap();
    for invalid_code in [code, &deployment.read_token("agent"), ""] {
        let body = format!("token={invalid_code}");
        assert_eq!(send_http_request(sign_in_url, &[], Some(&body)).status, 401);
    }

    // The session survives a restart.
    deployment.restart_service();
    let agent_header = ("authorization", &*deployment.read_authorization("agent"));
    let operator_header = ("authorization", &*deployment.read_authorization("operator"));
    let cookie_header = ("cookie", cookie);
    let forged_cookie_header = ("cookie", &*cookie.replacen("=1", "=9", 1));
    let key_header = ("x-lab-key", lab_key.as_str());
    let foreign_origin = ("origin", "http://127.0.0.1:9");
    for (headers, expected_read_status, expected_write_status) in [
        (vec![], 401, 401),
        (vec![agent_header], 401, 401),
        (vec![operator_header], 200, 200),
        (vec![cookie_header], 200, 401),
        (vec![forged_cookie_header, key_header], 401, 401),
        (vec![cookie_header, key_header], 200, 200),
        (vec![cookie_header, key_header, foreign_origin], 403, 403),
    ] {
        let page = send_http_request(&deployment.url, &headers, None);
        assert_eq!(page.status, expected_read_status, "{headers:?}");
        assert!(!page.body.contains(&lab_key));
        assert_eq!(page.body.contains("Pending approval"), page.status == 200);

        let response = send_http_request(&archive_url, &headers, Some("archived=false"));
        assert_eq!(response.status, expected_write_status, "{headers:?}");
    }

    // The session is valid only for the pages.
    for path in [
        "/command",
        "/dsheval.v1.Lab/CreateLabLink",
        "/dsheval.v1.DshEval/ListCells",
    ] {
        let url = format!("{}{path}", deployment.url);
        let response = send_http_request(&url, &[cookie_header, key_header], Some("{}"));
        assert_eq!(response.status, 401, "{path}");
    }
}

#[test]
fn experiment_list_is_searched_paged_and_translated() {
    let deployment = TestDeployment::new();
    deployment.add_dataset(1, &[]);
    deployment.add_shell_conditions("true", &["a"]);
    for index in 0..12 {
        let name = format!("Études {index}");
        let mut arguments = split_arguments("draft --dataset d/s --conditions a --name");
        arguments.push(&name);
        deployment.run_cli(&arguments);
    }

    let first_page = get_page(&deployment, "/?q=%C3%89TUDES").body;
    let next_path = extract_attribute(&first_page, "rel=\"next\" href=\"");
    let second_page = get_page(&deployment, &next_path).body;
    assert_eq!(first_page.matches("class=\"name\"").count(), 8);
    assert_eq!(second_page.matches("class=\"name\"").count(), 4);

    let empty_page = get_page(&deployment, "/?q=none&lang=zh").body;
    assert_contains_all(&empty_page, &["实验室", "没有匹配项"]);
}

#[test]
fn pages_refuse_a_stale_approval_truncate_large_files_and_export_a_bundle() {
    let deployment = TestDeployment::new();
    deployment.add_dataset(40, &[]);
    deployment.add_shell_conditions("head -c 3000000 /dev/zero | tr '\\0' x", &["a"]);
    let arguments = json!({"name": "Études", "dataset": "d/s", "conditions": ["a"]});
    let draft = deployment
        .connect_host()
        .call_tool("eval_plan_draft", arguments);
    let base_path = expect_string(&draft["labUrl"]).replace(&deployment.url, "");
    let get_subpage = |subpath: &str| get_page(&deployment, &format!("{base_path}/{subpath}"));
    let post_form = |subpath: &str, form: &str| {
        send_operator_request(&deployment, &format!("{base_path}/{subpath}"), Some(form))
    };

    // An approval is valid only for the plan that its page showed.
    let load_approval_form = || {
        let page = get_subpage("design").body;
        let approval = extract_attribute(&page, "name=\"approval\" value=\"");
        format!("unconfined=on&max_cells=1&approval={approval}")
    };
    let stale_form = load_approval_form();
    assert_eq!(post_form("edit", "reps=1&turns=7").status, 200);
    assert_contains_all(&post_form("approve", &stale_form).body, &["has changed"]);
    assert_eq!(post_form("approve", &load_approval_form()).status, 200);
    let status = deployment.wait_for_status(&expect_string(&draft["experimentId"]), "judging");
    assert_eq!(status["meta"]["budget"]["turns"], 7);
    assert_contains_all(&post_form("edit", "reps=2").body, &["has been run"]);

    // A large file is truncated.
    let cell_path = extract_attribute(&get_subpage("run").body, "class=\"dot wrong\" href=\"");
    let file_query = extract_attribute(&get_page(&deployment, &cell_path).body, "/file?");
    let cell_query = file_query.split("&kind").next().unwrap();
    let file_path = format!("file?{cell_query}&kind=transcript&path=transcript/solve.stdout");
    let file_page = get_subpage(&file_path).body;
    assert!(file_page.len() < 100_000, "{file_page:.3000}");
    assert_contains_all(&file_page, &["xxxx", "3.0 MB"]);

    // The downloaded bundle opens in a deployment that lacks the dataset.
    let mut response = create_http_agent()
        .get(format!("{}{base_path}/bundle.tar", deployment.url))
        .header("authorization", deployment.read_authorization("operator"))
        .call()
        .unwrap();
    let bundle = response.body_mut().with_config().limit(1 << 30);
    let importer = TestDeployment::new();
    importer.write_file("saved.tar", bundle.read_to_vec().unwrap());
    importer.run_cli_line("import saved.tar");
    assert_contains_all(
        &get_page(&importer, &format!("{base_path}/design")).body,
        &[
            "What will run",
            "<td>sh</td>",
            "no dataset repository is registered",
        ],
    );

    assert_eq!(get_subpage("absent").status, 404);
    let absent_experiment = get_page(&deployment, "/lab/experiments/none/run");
    assert_eq!(absent_experiment.status, 404);
}

fn create_http_agent() -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).build().into()
}

fn get_page(deployment: &TestDeployment, path: &str) -> HttpResponse {
    send_operator_request(deployment, path, None)
}

fn send_operator_request(
    deployment: &TestDeployment,
    path: &str,
    body: Option<&str>,
) -> HttpResponse {
    let headers = [("authorization", &*deployment.read_authorization("operator"))];
    send_http_request(&format!("{}{path}", deployment.url), &headers, body)
}

/// Returns the unescaped text from the first `prefix` in `html` to the next double quote.
#[track_caller]
fn extract_attribute(html: &str, prefix: &str) -> String {
    let (_, remainder) = html.split_once(prefix).unwrap();
    let (value, _) = remainder.split_once('"').unwrap();
    value.replace("&amp;", "&").replace("&#38;", "&")
}
