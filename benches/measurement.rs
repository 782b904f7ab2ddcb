//! Measures time, throughput and memory.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use crate::support::TestDeployment;

const MIN_SAMPLE_COUNT: usize = 5;
const MAX_SAMPLE_COUNT: usize = 200;
/// How long a latency is sampled at most, once it has [`MIN_SAMPLE_COUNT`] samples.
const SAMPLING_TIMEOUT: Duration = Duration::from_secs(3);
const THROUGHPUT_DURATION: Duration = Duration::from_secs(3);

/// The time from spawning a server until it lists its tools, and its memory when idle afterwards.
pub struct Startup {
    pub milliseconds: f64,
    pub resident_mebibytes: f64,
    pub private_mebibytes: f64,
}

impl Startup {
    /// Waits for the processes to become idle, and sums their memory.
    pub fn new(startup_seconds: f64, process_ids: &[u32]) -> Self {
        thread::sleep(Duration::from_millis(500));
        let sum_mebibytes = |field| {
            process_ids
                .iter()
                .map(|process_id| read_memory_mebibytes(*process_id, field))
                .sum()
        };
        Self {
            milliseconds: startup_seconds * 1000.0,
            resident_mebibytes: sum_mebibytes("VmRSS"),
            private_mebibytes: sum_mebibytes("RssAnon"),
        }
    }
}

/// Returns the result of `operation` and its duration in seconds.
pub fn measure_seconds<T>(operation: impl FnOnce() -> T) -> (T, f64) {
    let start_time = Instant::now();
    let result = operation();
    (result, start_time.elapsed().as_secs_f64())
}

/// Returns the duration of `operation`, including the time to drop its result.
pub fn measure_milliseconds<T>(operation: impl FnOnce() -> T) -> f64 {
    let start_time = Instant::now();
    operation();
    start_time.elapsed().as_secs_f64() * 1000.0
}

/// Returns the median milliseconds of `run_case` for each case index below `N`.
/// The cases are interleaved, so that noise affects them equally.
pub fn measure_latencies<const N: usize, T>(mut run_case: impl FnMut(usize) -> T) -> [f64; N] {
    let start_time = Instant::now();
    let mut samples = [const { Vec::new() }; N];
    for sample_count in 0..MAX_SAMPLE_COUNT {
        if sample_count >= MIN_SAMPLE_COUNT && start_time.elapsed() >= SAMPLING_TIMEOUT {
            break;
        }
        for (case_index, case_samples) in samples.iter_mut().enumerate() {
            case_samples.push(measure_milliseconds(|| run_case(case_index)));
        }
    }
    samples.map(compute_median)
}

/// Returns the median milliseconds of `operation`.
pub fn measure_latency<T>(mut operation: impl FnMut() -> T) -> f64 {
    let [milliseconds] = measure_latencies(|_| operation());
    milliseconds
}

/// Returns the calls per second of `client_count` threads that each wait for their response.
///
/// `create_client` takes a client's index, and returns a function that takes a call's index.
pub fn measure_throughput<C: FnMut(usize)>(
    client_count: usize,
    create_client: impl Fn(usize) -> C + Sync,
) -> f64 {
    let run_client = |client_index| {
        let mut send_call = create_client(client_index);
        let start_time = Instant::now();
        let mut call_count = 0;
        while start_time.elapsed() < THROUGHPUT_DURATION {
            send_call(call_count);
            call_count += 1;
        }
        call_count
    };

    let call_count: usize = thread::scope(|scope| {
        let threads: Vec<_> = (0..client_count)
            .map(|client_index| scope.spawn(move || run_client(client_index)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .sum()
    });
    call_count as f64 / THROUGHPUT_DURATION.as_secs_f64()
}

pub fn compute_median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Reads a field such as `VmRSS` from `/proc/PID/status`. Returns NaN on systems other than Linux.
pub fn read_memory_mebibytes(process_id: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{process_id}/status")).unwrap_or_default();
    let kibibytes = status
        .lines()
        .find(|line| line.starts_with(field))
        .and_then(|line| line.split_whitespace().nth(1)?.parse().ok());
    kibibytes.unwrap_or(f64::NAN) / 1024.0
}

pub fn read_service_peak_mebibytes(deployment: &TestDeployment) -> f64 {
    let service = deployment.service.as_ref().unwrap();
    read_memory_mebibytes(service.child.id(), "VmHWM")
}
