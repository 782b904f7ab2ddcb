//! The fixture of most benchmarks.

use crate::{
    measurement::{measure_seconds, read_service_peak_mebibytes},
    support::{TestDeployment, expect_string},
};

/// Uses only shell builtins, so that a cell's time is the service's.
const PROBE: &str = r#"[ -s "$2/answer" ] && pass=true || pass=false
printf '{"schema":"dataseek.verdict/1","criterion":"C","pass":%s,"evidence":""}\n' $pass >"$4""#;

/// A deployment with one finished run: two conditions, five reps, a `sh` subject and a `sh` probe.
pub struct FinishedRun {
    pub deployment: TestDeployment,
    pub cell_count: usize,
    pub experiment_id: String,
    pub run_id: String,
    pub cells_per_second: f64,
}

impl FinishedRun {
    /// Runs `cell_count` cells, and prints the throughput and the service's peak memory.
    pub fn new(cell_count: usize) -> Self {
        let deployment = TestDeployment::new();
        deployment.add_dataset(cell_count / 10, &[("verify/probes/check.sh", PROBE)]);
        deployment.add_shell_conditions("echo right >answer", &["a", "b"]);
        let experiment_id = deployment.draft_experiment("a,b", &["--reps", "5"]);

        let (summary, seconds) =
            measure_seconds(|| deployment.run_cli(&["run", &experiment_id, "--yes", "--wait"]));
        assert_eq!(summary["scored"], cell_count, "{summary}");
        assert_eq!(summary["results"]["conditions"][0]["mean"], 1, "{summary}");

        let cells_per_second = cell_count as f64 / seconds;
        println!(
            "{cell_count} cells: {cells_per_second:.0} a second, service peak {:.0} MiB",
            read_service_peak_mebibytes(&deployment)
        );
        Self {
            run_id: expect_string(&summary["runId"]),
            deployment,
            cell_count,
            experiment_id,
            cells_per_second,
        }
    }
}
