//! Per-task samples, and the constants that all statistics share.

/// The significance level of every interval and test.
pub const ALPHA: f64 = 0.05;
/// With fewer differing tasks, even winning all of them has a probability above [`ALPHA`].
pub const MIN_TASKS: usize = 6;
/// The power at which sample sizes and detectable differences are computed.
pub const POWER: f64 = 0.8;

/// One value for each task, after the number of its cluster. A task without a cluster has a number
/// of its own.
pub type Sample = [(usize, f64)];

/// Six decimals exceed the precision of any score, and keep responses short.
pub fn round_for_display(value: f64) -> f64 {
    (value * 1e6).round() / 1e6
}

/// The indexes of every pair among `condition_count` conditions, in plan order.
pub fn iter_pairs(condition_count: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..condition_count)
        .flat_map(move |first| (first + 1..condition_count).map(move |second| (first, second)))
}

/// For each cluster, the sum of its values' deviations from `center`.
pub fn sum_by_cluster(sample: &Sample, center: f64) -> Vec<f64> {
    let mut sorted = sample.to_vec();
    sorted.sort_by_key(|(cluster, _)| *cluster);
    sorted
        .chunk_by(|a, b| a.0 == b.0)
        .map(|tasks| tasks.iter().map(|(_, value)| value - center).sum())
        .collect()
}
