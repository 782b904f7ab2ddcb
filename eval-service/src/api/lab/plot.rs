//! The coordinates of the results' plots. They are percentages, so a plot fits any width.

use dsh_eval_proto::v1::{
    Results,
    results::{Condition, Measure, Pair, Verdict},
};

/// The candidates for the end of the difference axis, if 1 is more than needed.
const DIFFERENCE_AXIS_LIMITS: [f64; 3] = [0.1, 0.2, 0.5];

/// An estimate with its confidence interval.
#[derive(Clone, Copy)]
pub struct PlotInterval {
    pub low: f64,
    pub estimate: f64,
    pub high: f64,
}

/// The difference of each valid pair.
pub struct DifferencePlot<'a> {
    /// The axis runs from `-axis_limit` to `axis_limit`.
    pub axis_limit: f64,
    pub rows: Vec<(&'a Pair, PlotInterval)>,
}

/// Each condition's score against its tokens, or against its time if no harness reports tokens.
pub struct SpendPlot<'a> {
    pub has_tokens: bool,
    /// The x axis runs from 0 to this.
    pub axis_limit: f64,
    pub points: Vec<Point<'a>>,
}

/// One condition in a [`SpendPlot`].
pub struct Point<'a> {
    pub condition: &'a str,
    /// The condition's index, which selects its colour.
    pub series: usize,
    pub x: f64,
    pub y: PlotInterval,
}

/// Returns the position of `score` on an axis from 0 to 1.
pub fn scale_score(score: f64) -> f64 {
    scale_value(score, 0.0, 1.0)
}

impl<'a> DifferencePlot<'a> {
    pub fn new(results: &'a Results) -> Self {
        let mut rows: Vec<_> = results
            .pairs
            .iter()
            .filter(|pair| pair.verdict() != Verdict::Invalid)
            .filter_map(|pair| Some((pair, PlotInterval::from_pair(pair)?)))
            .collect();

        let largest_magnitude = rows
            .iter()
            .flat_map(|(_, interval)| [interval.low, interval.estimate, interval.high])
            .map(f64::abs)
            .fold(0.0, f64::max);
        let axis_limit = DIFFERENCE_AXIS_LIMITS
            .into_iter()
            .find(|limit| largest_magnitude <= *limit)
            .unwrap_or(1.0);

        for (_, interval) in &mut rows {
            *interval = interval.scale_to_axis(-axis_limit, axis_limit);
        }
        Self { axis_limit, rows }
    }
}

impl<'a> SpendPlot<'a> {
    pub fn new(results: &'a Results) -> Self {
        let has_tokens = results
            .spend
            .iter()
            .any(|spend| spend.measure() == Measure::Tokens);
        let measure = if has_tokens {
            Measure::Tokens
        } else {
            Measure::Seconds
        };
        let spends: Vec<_> = results
            .spend
            .iter()
            .filter(|spend| spend.measure() == measure)
            .collect();

        // The axis ends a quarter beyond the largest value, rounded up to that value's magnitude.
        let largest_spend = spends
            .iter()
            .map(|spend| spend.per_cell)
            .fold(0.001, f64::max);
        let magnitude = 10f64.powf(largest_spend.log10().floor());
        let axis_limit = (largest_spend * 1.25 / magnitude).ceil() * magnitude;

        let mut points = Vec::new();
        for (series, condition) in results.conditions.iter().enumerate() {
            if let Some(spend) = spends.iter().find(|spend| spend.condition == condition.id)
                && let Some(score) = PlotInterval::from_condition(condition)
            {
                points.push(Point {
                    condition: &condition.id,
                    series,
                    x: scale_value(spend.per_cell, 0.0, axis_limit),
                    // SVG's y axis points down.
                    y: score.scale_to_axis(1.0, 0.0),
                });
            }
        }
        Self {
            has_tokens,
            axis_limit: (axis_limit * 1e3).round() / 1e3,
            points,
        }
    }
}

impl PlotInterval {
    fn from_pair(pair: &Pair) -> Option<Self> {
        Some(Self {
            low: pair.lo?,
            estimate: pair.difference?,
            high: pair.hi?,
        })
    }

    fn from_condition(condition: &Condition) -> Option<Self> {
        Some(Self {
            low: condition.lo?,
            estimate: condition.mean?,
            high: condition.hi?,
        })
    }

    fn scale_to_axis(self, start: f64, end: f64) -> Self {
        Self {
            low: scale_value(self.low, start, end),
            estimate: scale_value(self.estimate, start, end),
            high: scale_value(self.high, start, end),
        }
    }
}

/// Maps the axis from `start` to `end` onto 4% to 96%, rounded to two decimals.
fn scale_value(value: f64, start: f64, end: f64) -> f64 {
    (400.0 + 9200.0 * (value - start) / (end - start)).round() / 100.0
}
