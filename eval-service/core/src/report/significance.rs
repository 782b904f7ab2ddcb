//! p-values.

use statrs::distribution::ContinuousCDF;

use super::{
    interval::Moments,
    sample::{Sample, sum_by_cluster},
};

/// Differences are scaled by this factor, which makes the means of up to 10 reps integers.
const SCALE: f64 = 2520.0;
/// If the exact test needs more steps, there are enough tasks for the t test to agree with it.
const MAX_STEPS: usize = 2_000_000;

/// The sign-flip test: the probability of so large a total if each cluster's sign were random.
///
/// A total exactly as large counts half (mid-p), or pass-or-fail scores would lose much of their
/// power. The result is at least the probability that one side wins every differing cluster.
pub fn compute_p_value(sample: &Sample) -> f64 {
    let signed: Vec<i64> = sum_by_cluster(sample, 0.0)
        .iter()
        .map(|sum| (sum * SCALE).round() as i64)
        .filter(|sum| *sum != 0)
        .collect();
    let unit = signed
        .iter()
        .fold(0, |unit, sum| compute_gcd(unit, sum.unsigned_abs()))
        .max(1);
    let sizes: Vec<usize> = signed
        .iter()
        .map(|sum| (sum.unsigned_abs() / unit) as usize)
        .collect();
    let observed = (signed.iter().sum::<i64>().unsigned_abs() / unit) as usize;
    let p = match Moments::from_sample(sample) {
        _ if observed == 0 => 1.0,
        Some(moments) if sizes.len().saturating_mul(sizes.iter().sum()) > MAX_STEPS => {
            run_t_test(&moments)
        }
        _ => run_sign_flip_test(&sizes, observed),
    };
    p.max(2.0 * 0.5_f64.powi(sizes.len().min(1000) as i32))
        .min(1.0)
}

fn run_t_test(moments: &Moments) -> f64 {
    if moments.standard_error == 0.0 {
        0.0
    } else {
        2.0 * moments
            .create_distribution()
            .sf(moments.mean.abs() / moments.standard_error)
    }
}

fn run_sign_flip_test(sizes: &[usize], observed: usize) -> f64 {
    let total: usize = sizes.iter().sum();
    // The probability of each sum of the sizes that have a positive sign.
    let mut probabilities = vec![0.0; total + 1];
    probabilities[0] = 1.0;
    let mut max_sum = 0;
    for size in sizes {
        max_sum += size;
        for sum in (0..=max_sum).rev() {
            probabilities[sum] = (probabilities[sum]
                + sum
                    .checked_sub(*size)
                    .map_or(0.0, |rest| probabilities[rest]))
                / 2.0;
        }
    }
    let weight = |sum: usize| match (2 * sum).abs_diff(total).cmp(&observed) {
        std::cmp::Ordering::Greater => 1.0,
        std::cmp::Ordering::Equal => 0.5,
        std::cmp::Ordering::Less => 0.0,
    };
    probabilities
        .iter()
        .enumerate()
        .map(|(sum, probability)| weight(sum) * probability)
        .sum()
}

fn compute_gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { compute_gcd(b, a % b) }
}

/// Holm's adjustment, which controls the family-wise error rate across several pairs.
pub fn adjust_holm(p_values: &[f64]) -> Vec<f64> {
    let mut order: Vec<usize> = (0..p_values.len()).collect();
    order.sort_by(|a, b| p_values[*a].total_cmp(&p_values[*b]));
    let (mut adjusted, mut highest) = (p_values.to_vec(), 0.0_f64);
    for (rank, index) in order.into_iter().enumerate() {
        highest = highest
            .max(p_values[index] * (p_values.len() - rank) as f64)
            .min(1.0);
        adjusted[index] = highest;
    }
    adjusted
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::interval::tests::create_sample_of_thirds;

    /// The first three expected values are SciPy's: from `permutation_test`'s null distribution,
    /// `binom` and `ttest_1samp`.
    #[test]
    fn p_values_match_scipy_and_five_tasks_are_never_significant() {
        let signs = |wins: usize, losses: usize| {
            (0..wins + losses)
                .map(|task| (task, if task < wins { 1.0 } else { -1.0 }))
                .collect::<Vec<_>>()
        };
        let many = (0..400)
            .map(|task| (task, (((task * 37) % 101) as f64 - 45.0) / 100.0))
            .collect();
        for (sample, expected) in [
            (create_sample_of_thirds(), 0.013_816_833_496_093_75),
            (signs(12, 3), 0.021_270_751_953_125),
            (many, 0.000_856_900_672_383_33),
            (signs(5, 0), 0.0625),
            (signs(6, 0), 0.03125),
            (signs(2, 2), 1.0),
            (signs(0, 0), 1.0),
        ] {
            assert!(
                (compute_p_value(&sample) - expected).abs() < 1e-9,
                "{} is not {expected}",
                compute_p_value(&sample)
            );
        }
    }

    #[test]
    fn holm_adjustment_is_monotonic() {
        assert_eq!(adjust_holm(&[0.25, 0.0625, 0.28125]), [0.5, 0.1875, 0.5]);
    }
}
