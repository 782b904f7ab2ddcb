//! 95% intervals. The task is the unit, and related tasks count as one cluster.

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::sample::{ALPHA, Sample, sum_by_cluster};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub mean: f64,
    pub lo: f64,
    pub hi: f64,
}

/// The sample statistics from which the intervals are computed.
pub struct Moments {
    pub mean: f64,
    pub clusters: f64,
    pub standard_error: f64,
    pub skewness: f64,
}

impl Moments {
    pub fn from_sample(sample: &Sample) -> Option<Self> {
        if sample.is_empty() {
            return None;
        }
        let task_count = sample.len() as f64;
        let mean = sample.iter().map(|(_, value)| value).sum::<f64>() / task_count;
        let residuals = sum_by_cluster(sample, mean);
        let clusters = residuals.len() as f64;
        let [second, third] = [2, 3].map(|power| {
            residuals
                .iter()
                .map(|residual| residual.powi(power))
                .sum::<f64>()
        });
        // Equal values can leave a tiny positive sum through rounding error.
        let second = if second < 1e-18 { 0.0 } else { second };
        Some(Self {
            mean,
            clusters,
            standard_error: (second * clusters / (clusters - 1.0).max(1.0)).sqrt() / task_count,
            skewness: if second == 0.0 {
                0.0
            } else {
                third * clusters.sqrt() / second.powf(1.5)
            },
        })
    }

    /// The standard deviation of one cluster's value.
    pub fn compute_deviation(&self) -> f64 {
        self.standard_error * self.clusters.sqrt()
    }

    pub fn create_distribution(&self) -> StudentsT {
        StudentsT::new(0.0, 1.0, (self.clusters - 1.0).max(1.0))
            .expect("the degrees of freedom are at least 1")
    }

    fn compute_t_quantile(&self) -> f64 {
        // At many degrees of freedom the library's inverse is slow and rough, and this expansion is
        // exact enough.
        const Z: f64 = 1.959_963_984_540_054;
        let degrees_of_freedom = self.clusters - 1.0;
        if degrees_of_freedom > 500.0 {
            Z + (Z.powi(3) + Z) / (4.0 * degrees_of_freedom)
        } else {
            self.create_distribution().inverse_cdf(1.0 - ALPHA / 2.0)
        }
    }

    /// Student's, widened for few tasks and for skewed values, where the plain t interval
    /// undercovers.
    pub fn compute_half_width(&self) -> f64 {
        self.compute_t_quantile()
            * (1.0 + (0.8 + 2.0 * self.skewness.powi(2)) / self.clusters)
            * self.standard_error
    }

    /// Rule of three: an outcome not seen in n tasks may still have a rate of up to 3/n. This
    /// minimum shrinks as the sample's own variance accounts for such outcomes.
    fn compute_min_half_width(&self) -> f64 {
        3.0 / self.clusters * (1.0 - 1.5 * self.compute_deviation())
    }
}

/// The interval of a mean of per-task differences.
pub fn compute_difference_interval(sample: &Sample) -> Option<Interval> {
    let moments = Moments::from_sample(sample)?;
    let half_width = moments
        .compute_half_width()
        .max(moments.compute_min_half_width());
    Some(Interval {
        mean: moments.mean,
        lo: (moments.mean - half_width).max(-1.0),
        hi: (moments.mean + half_width).min(1.0),
    })
}

/// The interval of a mean score: Wilson's, at the number of trials that would give the observed
/// standard error.
pub fn compute_score_interval(sample: &Sample) -> Option<Interval> {
    let moments = Moments::from_sample(sample)?;
    let (mean, t) = (moments.mean.clamp(0.0, 1.0), moments.compute_t_quantile());
    let trials = if moments.standard_error > 0.0 {
        mean * (1.0 - mean) / moments.standard_error.powi(2)
    } else {
        moments.clusters
    };
    let shrinkage = t * t / trials;
    let (center, half_width) = (
        (mean + shrinkage / 2.0) / (1.0 + shrinkage),
        (shrinkage * mean * (1.0 - mean) + shrinkage * shrinkage / 4.0).sqrt() / (1.0 + shrinkage),
    );
    // An unseen kind of task would move the mean away from the bound that it is near.
    let min_half_width = moments.compute_min_half_width();
    Some(Interval {
        mean,
        lo: (center - half_width)
            .min(mean - min_half_width * mean)
            .max(0.0),
        hi: (center + half_width)
            .max(mean + min_half_width * (1.0 - mean))
            .min(1.0),
    })
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn create_sample_of_thirds() -> Vec<(usize, f64)> {
        [
            1, 2, 0, 1, 3, -1, 2, 1, 0, -2, 3, 1, 2, -1, 1, 0, 2, 3, -1, 1,
        ]
        .into_iter()
        .map(|third| f64::from(third) / 3.0)
        .enumerate()
        .collect()
    }

    /// The expected values are SciPy's: `ttest_1samp(...).confidence_interval()`, `skew` and
    /// `t.ppf`.
    #[test]
    fn interval_is_students_t_widened_by_the_documented_factor() {
        let interval = compute_difference_interval(&create_sample_of_thirds()).unwrap();
        let widening = 1.0 + (0.8 + 2.0 * 0.250_067_641_163_744_64_f64.powi(2)) / 20.0;
        assert!(
            (interval.hi - 0.3 - (0.525_788_959_681_979_6 - 0.3) * widening).abs() < 1e-7,
            "{interval:?}"
        );
        let many = Moments {
            mean: 0.0,
            clusters: 10_000.0,
            standard_error: 0.0,
            skewness: 0.0,
        };
        assert!((many.compute_t_quantile() - 1.960_201_26).abs() < 1e-7);
    }

    #[test]
    fn intervals_have_positive_width_and_ignore_duplicated_tasks() {
        for (task_count, value) in [(1, 1.0), (5, 0.0), (100, 1.0), (100_000, 0.1)] {
            let sample: Vec<_> = (0..task_count).map(|task| (task, value)).collect();
            assert!(
                [
                    compute_difference_interval(&sample),
                    compute_score_interval(&sample)
                ]
                .iter()
                .flatten()
                .all(|interval| interval.hi - interval.lo > 1e-5)
            );
        }
        let (once, thrice) = (
            compute_difference_interval(&create_sample_of_thirds()).unwrap(),
            compute_difference_interval(&create_sample_of_thirds().repeat(3)).unwrap(),
        );
        assert!((once.lo - thrice.lo).abs() < 1e-12);
    }
}
