//! What a plan can show, and what it is likely to cost.

use statrs::distribution::{ContinuousCDF, StudentsT};

use super::sample::{ALPHA, MIN_TASKS, POWER, iter_pairs, round_for_display};
use crate::{model::counts::SpendAmounts, text::format_count};

/// Miller's example for pass-or-fail tasks: the variance of the true difference between tasks, and
/// that between reps.
const BETWEEN_TASKS: f64 = 1.0 / 9.0;
const BETWEEN_REPS: f64 = 1.0 / 6.0;

pub struct ForecastInput {
    pub cells: u64,
    /// How many of the tasks are independent.
    pub clusters: usize,
    /// By subject: the usage of one cell, if it has run on this set before.
    pub earlier_spend_per_cell: Vec<Option<SpendAmounts>>,
}

/// The smallest difference that is detected with [`POWER`]. `cells` are those of one cluster under
/// one condition.
pub fn compute_detectable_difference(clusters: usize, cells: f64, pairs: usize) -> Option<f64> {
    let alpha = ALPHA / pairs as f64;
    // Even winning every task would not be significant.
    if pairs == 0 || clusters < MIN_TASKS || 2.0_f64.powf(1.0 - clusters as f64) >= alpha {
        return None;
    }
    let count = clusters as f64;
    let t = StudentsT::new(0.0, 1.0, (count - 1.0).min(500.0)).ok()?;
    let factor = t.inverse_cdf(1.0 - alpha / 2.0) * (1.0 + 2.0 / count) + t.inverse_cdf(POWER);
    Some((factor * ((BETWEEN_TASKS + 2.0 * BETWEEN_REPS / cells) / count).sqrt()).min(1.0))
}

pub fn compute_forecast(design: &ForecastInput) -> Forecast {
    let subject_count = design.earlier_spend_per_cell.len();
    let cells_per_cluster = design.cells as f64 / (subject_count * design.clusters) as f64;
    let pair_count = iter_pairs(subject_count).count();
    let detectable_points =
        compute_detectable_difference(design.clusters, cells_per_cluster, pair_count)
            .map(|difference| (difference * 100.0).ceil());
    let estimate = estimate_spend(design);

    let summary = format!(
        "{} {}",
        describe_power(design, detectable_points),
        describe_spend(design, &estimate)
    );
    Forecast {
        cells: design.cells,
        detectable: detectable_points.map(|points| points / 100.0),
        minutes: estimate
            .seconds
            .map(|seconds| round_for_display(seconds / 60.0)),
        tokens: estimate.tokens.map(|tokens| tokens.round() as u64),
        cost: estimate.cost.map(round_for_display),
        summary,
    }
}

/// What all cells will use together. `None` where no earlier run reported it.
struct SpendEstimate {
    tokens: Option<f64>,
    seconds: Option<f64>,
    cost: Option<f64>,
}

/// A subject that has not run yet is assumed to use the mean of those that have.
fn estimate_spend(design: &ForecastInput) -> SpendEstimate {
    let estimate_total = |get_amount: fn(&SpendAmounts) -> f64| {
        let amounts: Vec<f64> = design
            .earlier_spend_per_cell
            .iter()
            .flatten()
            .map(get_amount)
            .filter(|amount| *amount > 0.0)
            .collect();
        let mean = amounts.iter().sum::<f64>() / amounts.len() as f64;
        (!amounts.is_empty()).then_some(mean * design.cells as f64)
    };
    SpendEstimate {
        tokens: estimate_total(|spend| spend.tokens),
        seconds: estimate_total(|spend| spend.seconds),
        cost: estimate_total(|spend| spend.dollars),
    }
}

fn describe_power(design: &ForecastInput, detectable_points: Option<f64>) -> String {
    match detectable_points {
        Some(points) => format!("It can detect a difference of about {points:.0} points or more."),
        None if design.earlier_spend_per_cell.len() < 2 => {
            "With one condition there is nothing to compare.".into()
        }
        None => format!(
            "{} independent tasks are too few for any verdict.",
            design.clusters
        ),
    }
}

fn describe_spend(design: &ForecastInput, estimate: &SpendEstimate) -> String {
    let mut amounts = Vec::new();
    if let Some(seconds) = estimate.seconds {
        amounts.push(format!(
            "{} of the subjects' time",
            format_duration(seconds)
        ));
    }
    if let Some(tokens) = estimate.tokens {
        amounts.push(format!("{tokens:.0} tokens"));
    }
    if let Some(cost) = estimate.cost {
        amounts.push(format!("${cost:.2}"));
    }
    if amounts.is_empty() {
        return "No earlier run on this set says what it will cost.".into();
    }

    let amounts = amounts.join(", ");
    let subject_count = design.earlier_spend_per_cell.len();
    let measured_count = design.earlier_spend_per_cell.iter().flatten().count();
    if measured_count == subject_count {
        return format!("Going by earlier runs, it takes about {amounts}.");
    }
    format!(
        "Going by earlier runs of {measured_count} of its {subject_count} conditions, it takes \
         about {amounts}."
    )
}

fn format_duration(seconds: f64) -> String {
    match seconds {
        ..120.0 => format_count(seconds.ceil(), "second"),
        ..7200.0 => format!("{:.0} minutes", seconds / 60.0),
        _ => format!("{:.1} hours", seconds / 3600.0),
    }
}

/// What a plan can detect, and its likely cost.
#[derive(Clone, Debug, PartialEq)]
pub struct Forecast {
    pub cells: u64,
    pub detectable: Option<f64>,
    pub minutes: Option<f64>,
    pub tokens: Option<u64>,
    pub cost: Option<f64>,
    pub summary: String,
}
