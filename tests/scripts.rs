//! Script plugins. The service is not running unless a test starts it.

use std::fs;

use serde_json::json;

use crate::support::{
    plugin::{connect_host_with_plugins, create_plugin_source},
    *,
};

#[test]
fn example_plugin_validates_input_and_output_and_reloads_on_edit() {
    let deployment = TestDeployment::new_stopped();
    let source = include_str!("../examples/plugins/greet.ts");
    let windows_source = format!("\u{feff}{}", source.replace('\n', "\r\n"));
    let mut host = connect_host_with_plugins(&deployment, &[("greet.ts", &windows_source)]);

    let expected_schema = json!({
        "type": "object",
        "properties": {"name": {"type": "string", "description": "Whom to greet"}},
        "required": ["name"],
    });
    assert_eq!(
        get_column(&host.list_tools(), "inputSchema"),
        json!([expected_schema])
    );
    assert_eq!(
        host.call_tool("greet", json!({"name": "Ada"})),
        json!({"value": "Hello, Ada!"})
    );
    host.assert_tool_fails(
        "greet",
        json!({}),
        &["name", "required", "ARGUMENT_INVALID"],
    );
    host.assert_tool_fails(
        "greet",
        json!({"name": 1}),
        &["name: ", "string", "ARGUMENT_INVALID"],
    );

    let uppercase_source = source.replace("text: value", "text: value.toUpperCase()");
    deployment.write_file("greet.ts", uppercase_source);
    host.wait_for_tool_list_change();
    let result = host.get_tool_result("greet", json!({"name": "Ada"}));
    assert_eq!(result["content"][0]["text"], "HELLO, ADA!");
    assert_eq!(result["structuredContent"]["value"], "Hello, Ada!");

    deployment.write_file("greet.ts", source.replace("`Hello, ${args.name}!`", "42"));
    host.wait_for_tool_list_change();
    host.assert_tool_fails("greet", json!({"name": "Ada"}), &["OUTPUT_INVALID"]);

    deployment.write_file("rows.yml", "[]");
    host.wait_for_tool_list_change();
    assert!(host.list_tools().is_empty());
}

#[test]
#[ignore = "needs the tutorial of DeepSeek Harness"]
fn plugin_from_the_dsh_tutorial_loads_unchanged() {
    const END_MARKER: &str = "}))\n}";
    let pages = fs::read_dir(get_required_path("DSH_EVAL_FIXTURES").join("../seeds")).unwrap();
    let tutorial = pages
        .map(|page| fs::read_to_string(page.unwrap().path()).unwrap())
        .find(|content| content.contains("greet-tool"))
        .unwrap();
    let start = tutorial.find("import type").unwrap();
    let end = tutorial.find(END_MARKER).unwrap() + END_MARKER.len();

    let deployment = TestDeployment::new_stopped();
    let files = [("my-plugin.ts", &tutorial[start..end])];
    let mut host = connect_host_with_plugins(&deployment, &files);
    let result = host.get_tool_result("greet", json!({"name": "Ada"}));
    assert_eq!(result["content"][0]["text"], "Hello, Ada!");
}

#[test]
fn plugin_load_failure_does_not_affect_other_rows() {
    let mut deployment = TestDeployment::new_stopped();
    let valid_source = create_plugin_source(&[("read_config", "return config.setting")])
        .replace("apply(ctx)", "apply(ctx, config)");
    let dependent_source = create_plugin_source(&[(
        "list_cells",
        "return (await ctx.tools.execute({name: 'eval_cells'})).value",
    )])
    .replace("['tools']", "['tools', 'dshEval']");
    let files = [
        ("valid.js", valid_source.as_str()),
        ("dependent.js", &dependent_source),
        (
            "unsatisfied.js",
            "export const inject = ['shell']; export function apply(ctx) { ctx.shell.run() }",
        ),
        ("reserved.js", &create_plugin_source(&[("eval_cells", "")])),
        (
            "duplicate.js",
            &create_plugin_source(&[("read_config", "")]),
        ),
        ("syntax.ts", "export const a = 1;\nlet = = 2"),
        (
            "node.js",
            "import fs from 'node:fs'; export function apply() { fs }",
        ),
        ("empty.js", "export const name = 'x'"),
        ("name.js", &create_plugin_source(&[("a b", "")])),
        ("deep.js", &"[".repeat(500_000)),
    ];
    let mut host = connect_host_with_plugins(&deployment, &files);
    assert_eq!(host.list_tool_names(), ["read_config"]);
    let result = host.call_tool("read_config", json!({}));
    assert_eq!(result["value"], "configured");
    host.assert_tool_fails("list_cells", json!({}), &["waiting for dshEval"]);

    let gateway = deployment.start_gateway_at("127.0.0.1:0", &["--patch", "rows.yml"]);
    deployment.start_service();
    host.wait_for_tool_list_change();
    let result = host.get_tool_result("list_cells", json!({}));
    assert_eq!(result["structuredContent"]["value"]["rows"], json!([]));

    let mut command = deployment.create_command(GATEWAY);
    command.args(["status", "--gateway", &gateway.url]);
    let expected_substrings = [
        "pending, waiting for shell: no row provides it",
        "refused, the tool eval_cells belongs to the row eval-tool",
        "refused, the tool read_config belongs to the row valid.js",
        "broken, syntax.ts:2:",
        "it imports \"node:fs\"",
        "exports no apply",
        "must be 1 to 64 letters",
    ];
    assert_contains_all(
        &format_output(&command.output().unwrap()),
        &expected_substrings,
    );
}

#[test]
fn plugin_that_throws_or_exceeds_a_limit_fails_only_that_call() {
    // Each case is a tool's name, its body, and a substring of its error.
    let cases = [
        ("spin", "for (;;);", "limit of 5 seconds"),
        (
            "allocate",
            "const arrays = []; for (;;) arrays.push(new Array(1e5).fill(1))",
            "64 MiB",
        ),
        (
            "leak",
            "for (;;) globalThis.list = {next: globalThis.list}",
            "64 MiB",
        ),
        ("large_result", "return 'x'.repeat(2e6)", "limit of 1 MiB"),
        (
            "recurse",
            "const recurse = () => recurse() + 1; recurse()",
            "stack",
        ),
        (
            "nest",
            "throw new Error((await ctx.tools.execute({name: 'nest'})).error.message)",
            "depth of 4",
        ),
        (
            "fan_out",
            "const call = () => ctx.tools.execute({name: 'count'});
             await Promise.all(Array.from({length: 500}, call))",
            "100 things",
        ),
        ("hang", "await new Promise(() => {})", "never happen"),
        (
            "register_late",
            "ctx.tools.register({name: 'more', execute() {}})",
            "only while",
        ),
        (
            "throw_object",
            "throw {code: 429, half: '😀'[0]}",
            "{\"code\":429,\"half\":\"\u{fffd}\"}",
        ),
        ("type_error", "null.x", "TypeError at execute (plugin:"),
        (
            "throw_error",
            "throw new Error('HTTP 429')",
            "HTTP 429 [PLUGIN_FAILED]",
        ),
    ];
    let mut tools: Vec<_> = cases.iter().map(|(name, body, _)| (*name, *body)).collect();
    tools.push((
        "count",
        "await new Promise((resolve) => setTimeout(resolve, 5)); return ++count",
    ));
    let deployment = TestDeployment::new_stopped();
    let source = create_plugin_source(&tools);
    let mut host = connect_host_with_plugins(&deployment, &[("faulty.js", &source)]);

    for (name, _, expected_error) in cases {
        host.assert_tool_fails(name, json!({}), &[expected_error]);

        let first_count = host.call_tool("count", json!({}))["value"].as_u64();
        let second_count = host.call_tool("count", json!({}))["value"].as_u64();
        assert_eq!(Some(first_count.unwrap() + 1), second_count, "after {name}");
    }
}

#[test]
fn plugin_cannot_access_host_globals_or_modules() {
    let body = "const globals = ['process', 'require', 'fetch', 'std', 'os', 'Deno', 'scriptArgs'];
        const accessible = globals.filter((name) => Function('return this')()[name]);
        for (const name of ['fs', 'node:fs', 'std', 'qjs:os', './rows.yml'])
            await import(name).then(() => accessible.push(name), () => {});
        return accessible";
    let deployment = TestDeployment::new_stopped();
    let source = create_plugin_source(&[("list_accessible", body)]);
    let mut host = connect_host_with_plugins(&deployment, &[("plugin.js", &source)]);

    let result = host.call_tool("list_accessible", json!({}));
    assert_eq!(result["value"], json!([]));
}

#[test]
#[cfg(target_os = "linux")]
fn plugin_process_is_isolated_restarted_after_a_crash_and_killed_on_disconnect() {
    use std::{io::Write, net::TcpStream, time::Instant};

    use rustix::process::{Signal, kill_process};
    use serde_json::Value;

    let deployment = TestDeployment::new_stopped();
    let source = create_plugin_source(&[
        ("fast", "return 1"),
        (
            "slow",
            "await new Promise((resolve) => setTimeout(resolve, 50000))",
        ),
    ]);
    plugin::write_plugins(&deployment, &[("plugin.js", &source)]);
    deployment.write_file("home/agent.token", "secret");
    let gateway = deployment.start_gateway_at("127.0.0.1:0", &["--patch", "rows.yml"]);

    let list_plugin_processes = || {
        let mut pids = process::list_child_processes(&gateway.child);
        // A zombie has an empty command line.
        pids.retain(|pid| {
            fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|content| !content.is_empty())
        });
        pids
    };
    let is_plugin_serving = || {
        let url = format!("{}/tools/call", gateway.url);
        let headers = [
            ("authorization", "Bearer secret"),
            ("content-type", "application/json"),
        ];
        let response = send_http_request(&url, &headers, Some(r#"{"name": "fast"}"#));
        serde_json::from_str::<Value>(&response.body).unwrap()["value"] == 1
    };

    // The process has no environment, only its standard streams, and cannot open a file.
    let [pid] = list_plugin_processes()[..] else {
        panic!("expected exactly one plugin process")
    };
    assert_eq!(fs::read(format!("/proc/{pid}/environ")).unwrap(), b"");
    assert_eq!(fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count(), 3);
    let limits = fs::read_to_string(format!("/proc/{pid}/limits")).unwrap();
    assert_contains_all(&limits.replace(' ', ""), &["Maxopenfiles00"]);

    kill_process(pid, Signal::KILL).unwrap();
    wait_until("the process exits", || list_plugin_processes().is_empty());
    wait_until("a new process serves calls", is_plugin_serving);

    let mut connection = TcpStream::connect(gateway.url.trim_start_matches("http://")).unwrap();
    let request = "POST /tools/call HTTP/1.1\r\n\
        host: localhost\r\n\
        authorization: Bearer secret\r\n\
        content-type: application/json\r\n\
        content-length: 15\r\n\
        \r\n\
        {\"name\":\"slow\"}";
    connection.write_all(request.as_bytes()).unwrap();
    wait_until("the slow call occupies a process", || {
        is_plugin_serving() && list_plugin_processes().len() == 2
    });

    drop(connection);
    let disconnect_time = Instant::now();
    wait_until("the slow call's process exits", || {
        list_plugin_processes().len() == 1
    });
    // The call itself would end after 50 seconds.
    assert!(disconnect_time.elapsed().as_secs() < 40);
}
