//! Cell throughput and peak memory, against Inspect.

use super::{
    comparison::{Round, compare_in_rounds},
    process::{PeerProcess, SYSTEM_DIRECTORIES, poll_for_value},
};
use crate::{
    finished_run::FinishedRun,
    measurement::{measure_seconds, read_memory_mebibytes, read_service_peak_mebibytes},
};

/// The equivalent of a [`FinishedRun`] of 1,000 cells.
const TASK_SOURCE: &str = r#"from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, mean, scorer
from inspect_ai.solver import solver
from inspect_ai.util import sandbox


@solver
def subject():
    async def write_answer(state, generate):
        await sandbox().exec(["sh", "-c", "echo right >answer"])
        return state

    return write_answer


@scorer(metrics=[mean()])
def probe():
    async def check_answer(state, target):
        result = await sandbox().exec(["sh", "-c", "[ -s answer ]"])
        return Score(value=float(result.success))

    return check_answer


@task
def cells():
    samples = [Sample(f"Task {index}") for index in range(1000)]
    return Task(samples, solver=subject(), scorer=probe(), sandbox="local")
"#;

pub fn compare_with_inspect(program: &str) {
    compare_in_rounds(["1,000 cells, a second", "their peak MiB"], || {
        let run = FinishedRun::new(1000);
        let (peer_peak_mebibytes, peer_seconds) = measure_seconds(|| run_task(program));
        Round {
            dsh_eval: [
                run.cells_per_second,
                read_service_peak_mebibytes(&run.deployment),
            ],
            peer: [1000.0 / peer_seconds, peer_peak_mebibytes],
        }
    });
}

/// Returns the peak memory of Inspect in MiB.
fn run_task(program: &str) -> f64 {
    let arguments = [
        "eval",
        "task.py",
        "--model",
        "mockllm/model",
        "--display",
        "none",
    ];
    let files = [("task.py", TASK_SOURCE)];
    let mut process = PeerProcess::spawn_program(program, &arguments, &SYSTEM_DIRECTORIES, &files);

    let mut peak_mebibytes = 0.0_f64;
    let exit_status = poll_for_value("Inspect exits", || {
        peak_mebibytes = peak_mebibytes.max(read_memory_mebibytes(process.child.id(), "VmHWM"));
        process.child.try_wait().unwrap()
    });
    assert!(exit_status.success());
    peak_mebibytes
}
