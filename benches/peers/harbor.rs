//! Startup time, idle memory and tool call throughput, against Harbor's MCP server.

use serde_json::{Value, json};

use super::{
    comparison::{Round, compare_in_rounds},
    process::{PeerProcess, poll_for_value},
};
use crate::{
    clients::HttpClient,
    load::{measure_startup, measure_tool_throughput},
    measurement::{Startup, measure_seconds},
    support::{TestDeployment, expect_array, process::find_free_port},
};

const TASK_FILES: [(&str, &str); 4] = [
    ("task/instruction.md", "Do nothing."),
    ("task/task.toml", "version = '1.0'"),
    ("task/environment/Dockerfile", "FROM scratch"),
    ("task/tests/test.sh", "true"),
];
const RUN_COUNT: usize = 20;

pub fn compare_with_harbor(program: &str) {
    let mut deployment = TestDeployment::new();
    let port = find_free_port();
    let labels = [
        "start to tools listed, ms",
        "idle resident MiB",
        "idle private MiB",
    ];
    compare_in_rounds(labels, || {
        let (harbor, seconds) = measure_seconds(|| HarborServer::new(program, port));
        let peer_startup = Startup::new(seconds, &[harbor.process.child.id()]);
        Round {
            dsh_eval: list_measurements(&measure_startup(&mut deployment)),
            peer: list_measurements(&peer_startup),
        }
    });

    let harbor = HarborServer::new(program, port);
    let gateway = deployment.start_gateway();
    let token = deployment.read_token("agent");
    let measure_listings = || Round {
        dsh_eval: [measure_tool_throughput(&gateway.url, &token, "eval_cells")],
        peer: [measure_tool_throughput(&harbor.url, "none", "list_jobs")],
    };
    compare_in_rounds(["empty listings a second"], measure_listings);

    deployment.add_dataset(1, &[]);
    deployment.add_shell_conditions("true", &["a"]);
    for _ in 0..RUN_COUNT {
        deployment.run_experiment(&deployment.draft_experiment("a", &[]), &[]);
        harbor.submit_job();
    }
    poll_for_value("Harbor's jobs finish", || {
        (harbor.count_finished_jobs() == RUN_COUNT).then_some(())
    });
    compare_in_rounds(["listings of 20 finished runs a second"], measure_listings);
}

fn list_measurements(startup: &Startup) -> [f64; 3] {
    [
        startup.milliseconds,
        startup.resident_mebibytes,
        startup.private_mebibytes,
    ]
}

struct HarborServer {
    process: PeerProcess,
    url: String,
    client: HttpClient,
}

impl HarborServer {
    /// Starts the server, and waits until it lists its tools.
    fn new(program: &str, port: u16) -> Self {
        // Docker is not on its PATH, so each job ends immediately with one failed rollout.
        let arguments = ["serve", "--port", &port.to_string()];
        let server = Self {
            process: PeerProcess::spawn_program(program, &arguments, &[], &TASK_FILES),
            url: format!("http://127.0.0.1:{port}"),
            client: HttpClient::new("none"),
        };
        let listing = poll_for_value("Harbor lists its tools", || {
            server.send_request("tools/list", json!({})).ok()
        });
        assert!(listing["tools"][0].is_object());
        server
    }

    fn submit_job(&self) {
        let task_path = self.process.directory.path().join("task");
        let config = json!({"tasks": [{"path": task_path}], "agents": [{"name": "nop"}]});
        assert_eq!(
            self.call_tool("submit_job", json!({"config": config}))["isError"],
            false
        );
    }

    fn count_finished_jobs(&self) -> usize {
        let result = self.call_tool("list_jobs", json!({}));
        expect_array(&result["structuredContent"]["items"])
            .iter()
            .filter(|job| job["state"] == "finished")
            .count()
    }

    fn call_tool(&self, name: &str, arguments: Value) -> Value {
        let params = json!({"name": name, "arguments": arguments});
        self.send_request("tools/call", params).unwrap()
    }

    fn send_request(&self, method: &str, params: Value) -> Result<Value, ureq::Error> {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        let mut response = self
            .client
            .post_json(&format!("{}/mcp", self.url), &request)?;
        Ok(response["result"].take())
    }
}
