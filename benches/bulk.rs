//! Operations whose cost must be proportional to their input: entire runs, and large files.

use serde_json::{Value, json};

use crate::{
    clients::{HttpClient, call_tool},
    finished_run::FinishedRun,
    measurement::{
        measure_latencies, measure_latency, measure_seconds, read_service_peak_mebibytes,
    },
    support::{TestDeployment, expect_string},
};

/// Measures each command that processes every cell or task of a run.
pub fn measure_bulk_commands(run: &mut FinishedRun) {
    let cell_count = run.cell_count;
    let run_id = &run.run_id;
    let experiment_id = &run.experiment_id;
    let table_rows: String = (0..cell_count / 10)
        .map(|number| format!("What follows {number}?,{}\n", number + 1))
        .collect();
    let table = format!("prompt,expected\n{table_rows}");
    let table_path = run.deployment.write_file("table.csv", table);

    let mut measure =
        |arguments: &[&str]| measure_command(&mut run.deployment, cell_count, arguments);
    let report = measure(&["report", run_id]);
    measure(&["validate", experiment_id]);
    measure(&["cells", run_id]);
    let external_run = measure(&["run", experiment_id, "--yes", "--external"]);
    measure(&["cancel", &expect_string(&external_run["runId"])]);
    measure(&["dataset", "import", &table_path, "--out", "table"]);
    measure(&["backup", "backup.tar"]);
    let export = measure(&["export", run_id, "--out", "bundles"]);

    let bundle_path = run.deployment.get_path(&expect_string(&export["bundle"]));
    let mut destination = TestDeployment::new_stopped();
    measure_command(
        &mut destination,
        cell_count,
        &["import", bundle_path.to_str().unwrap()],
    );
    assert_eq!(
        destination.run_cli(&["report", run_id])["conditions"],
        report["conditions"]
    );
}

pub fn measure_large_files() {
    for workspace_megabytes in [50, 500] {
        measure_large_cell(workspace_megabytes);
    }
}

/// Restarts the service first, so that its caches are empty and its peak memory is this command's.
fn measure_command(
    deployment: &mut TestDeployment,
    cell_count: usize,
    arguments: &[&str],
) -> Value {
    deployment.restart_service();
    let (output, seconds) = measure_seconds(|| deployment.run_cli(arguments));
    println!(
        "{} at {cell_count} cells: {seconds:.2} s, service peak {:.0} MiB",
        arguments[0],
        read_service_peak_mebibytes(deployment)
    );
    output
}

fn measure_large_cell(workspace_megabytes: u32) {
    let transcript_megabytes = workspace_megabytes / 5;
    let script = format!(
        "head -c {workspace_megabytes}000000 /dev/urandom | split -b 500000 -a 4; \
         yes A line of a transcript | head -c {transcript_megabytes}000000 >&2; \
         echo right >answer"
    );
    let deployment = TestDeployment::new();
    deployment.add_dataset(1, &[]);
    deployment.add_shell_conditions(&script, &["a"]);
    let experiment_id = deployment.draft_experiment("a", &[]);
    let (summary, cell_seconds) =
        measure_seconds(|| deployment.run_cli(&["run", &experiment_id, "--yes", "--wait"]));
    assert_eq!(summary["results"]["conditions"][0]["mean"], 1);

    let client = HttpClient::new(&deployment.read_token("operator"));
    let mut host = deployment.connect_host();
    let urls = [
        "cell?cell=t0-a-rep1",
        "file?cell=t0-a-rep1&path=transcript/solve.stderr&offset=9000000",
        "answers",
    ]
    .map(|page| format!("{}/lab/experiments/{experiment_id}/{page}", deployment.url));
    let [cell_latency, transcript_latency, answers_latency] =
        measure_latencies(|index| client.get_text(&urls[index]));

    // `split` gives this name to the 100th file, which ends at 50 MB.
    let arguments = json!({"experiment": experiment_id, "answer": "t0-a-rep1", "file": "xaadv"});
    let file_latency = measure_latency(|| call_tool(&mut host, "eval_experiment_get", &arguments));
    println!(
        "a workspace of {workspace_megabytes} MB and a transcript of {transcript_megabytes} MB: \
         the cell {cell_seconds:.2} s, service peak {:.0} MiB; in ms, its page {cell_latency:.1}, \
         the transcript's {transcript_latency:.1}, the answers' {answers_latency:.0}, \
         a file from 50 MB in {file_latency:.0}",
        read_service_peak_mebibytes(&deployment)
    );
}
