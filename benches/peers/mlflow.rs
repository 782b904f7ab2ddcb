//! Filtered reads and durable writes, against MLflow's tracking server on SQLite.

use serde_json::{Value, json};

use super::{
    comparison::{Round, compare_in_rounds},
    process::{PeerProcess, SYSTEM_DIRECTORIES, poll_for_value},
};
use crate::{
    clients::{HttpClient, call_tool},
    finished_run::FinishedRun,
    load::measure_annotation_throughput,
    measurement::{compute_median, measure_milliseconds, measure_throughput},
    support::{expect_array, expect_string, process::find_free_port, split_arguments},
};

const MLFLOW_RUN_COUNT: usize = 10_000;
const READ_SAMPLE_COUNT: usize = 40;

pub fn compare_with_mlflow(program: &str) {
    let run = FinishedRun::new(100_000);
    let port = find_free_port();
    let command_line =
        format!("server --host 127.0.0.1 --port {port} --backend-store-uri sqlite:///runs.db");
    let arguments = split_arguments(&command_line);
    let _process = PeerProcess::spawn_program(program, &arguments, &SYSTEM_DIRECTORIES, &[]);
    let client = MlflowClient::new(port);
    poll_for_value("MLflow responds", || {
        client
            .call_endpoint("experiments/search", &json!({"max_results": 1}))
            .ok()
    });

    let mlflow_run_id = client.create_run(0);
    for index in 1..MLFLOW_RUN_COUNT {
        client.create_run(index);
    }
    compare_filtered_reads(&run, &client);
    compare_writes(&run, port, &mlflow_run_id);
}

fn compare_filtered_reads(run: &FinishedRun, client: &MlflowClient) {
    let mut host = run.deployment.connect_host();
    let arguments = json!({"run_id": run.run_id, "bucket": "done", "condition": "b", "limit": 100});
    let query = json!({
        "experiment_ids": ["0"],
        "max_results": 100,
        "filter": "params.condition = 'b' and metrics.score > 0.5",
    });
    let search_runs = || {
        let response = client.call_endpoint("runs/search", &query).unwrap();
        assert_eq!(expect_array(&response["runs"]).len(), 100);
    };

    compare_in_rounds(["a filtered page of 100, ms"], || Round {
        dsh_eval: [measure_read(|| {
            call_tool(&mut host, "eval_cells", &arguments)
        })],
        peer: [measure_read(search_runs)],
    });
}

fn measure_read(mut read_page: impl FnMut()) -> f64 {
    compute_median((0..READ_SAMPLE_COUNT).map(|_| measure_milliseconds(&mut read_page)))
}

fn compare_writes(run: &FinishedRun, port: u16, mlflow_run_id: &str) {
    let mut next_timestamp = 0;
    compare_in_rounds(["durable annotations a second, 8 clients"], || {
        // Each round has its own timestamp, so that no metric is a duplicate.
        let timestamp = next_timestamp;
        next_timestamp += 1;
        let metric_rate = measure_throughput(8, |client_index| {
            let client = MlflowClient::new(port);
            move |call_index| {
                let metric = json!({
                    "run_id": mlflow_run_id,
                    "key": "m",
                    "value": client_index,
                    "step": call_index,
                    "timestamp": timestamp,
                });
                client.call_endpoint("runs/log-metric", &metric).unwrap();
            }
        });
        Round {
            dsh_eval: [measure_annotation_throughput(&run.deployment, &run.run_id)],
            peer: [metric_rate],
        }
    });
}

struct MlflowClient {
    http_client: HttpClient,
    port: u16,
}

impl MlflowClient {
    fn new(port: u16) -> Self {
        Self {
            http_client: HttpClient::new("none"),
            port,
        }
    }

    fn call_endpoint(&self, endpoint: &str, body: &Value) -> Result<Value, ureq::Error> {
        let url = format!("http://127.0.0.1:{}/api/2.0/mlflow/{endpoint}", self.port);
        self.http_client.post_json(&url, body)
    }

    /// Creates the MLflow run that corresponds to the cell at `index`, and returns its id.
    fn create_run(&self, index: usize) -> String {
        let request = json!({"experiment_id": "0", "start_time": index});
        let response = self.call_endpoint("runs/create", &request).unwrap();
        let run_id = expect_string(&response["run"]["info"]["run_id"]);

        let condition = ["a", "b"][index % 2];
        let task = format!("t{}", index / 10);
        let batch = json!({
            "run_id": run_id,
            "params": [{"key": "condition", "value": condition}, {"key": "task", "value": task}],
            "metrics": [{"key": "score", "value": 1, "timestamp": 1}],
        });
        self.call_endpoint("runs/log-batch", &batch).unwrap();
        run_id
    }
}
