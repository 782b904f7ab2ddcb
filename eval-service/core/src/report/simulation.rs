//! Seeded simulations that check the stated error rates of the intervals and the verdict.

use rand::{RngExt, SeedableRng, rngs::SmallRng};
use statrs::distribution::ContinuousCDF;

use super::{
    compare::{
        CellScores, Comparison, TaskScores, compare_pairs, list_differences, list_task_means,
    },
    interval::{self, Moments},
    sample::ALPHA,
};

const TRIAL_COUNT: u32 = 1000;
/// Three standard errors of a rate near 5% over that many trials.
const TOLERANCE: f64 = 0.021;

/// Draws one task's true pass rates under the two conditions, given the size of the effect.
type Scenario = fn(&mut SmallRng, f64) -> [f64; 2];

const SCENARIOS: [(&str, Scenario); 4] = [
    ("medium difficulty", |generator, effect| {
        draw_logistic_rates(generator, 0.0, effect, 1.0)
    }),
    ("near the ceiling", |generator, effect| {
        draw_logistic_rates(generator, 3.0, effect, 1.0)
    }),
    ("uneven effect", |generator, effect| {
        draw_logistic_rates(generator, 0.0, effect, 3.0)
    }),
    // With no effect the means are equal, though one side wins nine tasks in ten.
    ("rare collapse", |generator, effect| {
        [
            0.9 - effect / 10.0,
            if generator.random_bool(0.1) { 0.0 } else { 1.0 },
        ]
    }),
];

fn draw_logistic_rates(
    generator: &mut SmallRng,
    center: f64,
    effect: f64,
    unevenness: f64,
) -> [f64; 2] {
    let mut normal = || {
        (-2.0 * (1.0 - generator.random::<f64>()).ln()).sqrt()
            * (std::f64::consts::TAU * generator.random::<f64>()).cos()
    };
    let (ease, gap) = (center + 2.0 * normal(), effect + unevenness * normal());
    [ease + gap / 2.0, ease - gap / 2.0].map(|logit| 1.0 / (1.0 + (-logit).exp()))
}

fn simulate_experiment(
    generator: &mut SmallRng,
    scenario: Scenario,
    effect: f64,
    tasks: usize,
    reps: u32,
) -> Vec<TaskScores> {
    let task = |cluster| {
        let cells = scenario(generator, effect).map(|rate| {
            let passed = (0..reps).filter(|_| generator.random_bool(rate)).count() as u32;
            CellScores {
                scored: reps,
                sum: passed.into(),
                passed,
                unscored: 0,
            }
        });
        TaskScores {
            cluster,
            cells: cells.into(),
        }
    };
    (0..tasks).map(task).collect()
}

fn measure_rate(mut run_trial: impl FnMut() -> bool) -> f64 {
    (0..TRIAL_COUNT).filter(|_| run_trial()).count() as f64 / f64::from(TRIAL_COUNT)
}

fn iter_designs() -> impl Iterator<Item = (&'static str, Scenario, usize, u32)> {
    SCENARIOS.into_iter().flat_map(|(name, scenario)| {
        [5, 10, 30, 100]
            .into_iter()
            .flat_map(move |tasks| [1, 3, 10].map(|reps| (name, scenario, tasks, reps)))
    })
}

#[test]
fn false_winner_rate_is_at_most_alpha() {
    let generator = &mut SmallRng::seed_from_u64(1);
    for (name, scenario, tasks, reps) in iter_designs() {
        let false_winners = measure_rate(|| {
            !matches!(
                compare_pairs(
                    &simulate_experiment(generator, scenario, 0.0, tasks, reps),
                    2,
                    true
                )[0]
                .verdict,
                Comparison::Undecided(_)
            )
        });
        assert!(
            false_winners <= ALPHA + TOLERANCE,
            "{name}, {tasks} × {reps}: {false_winners}"
        );
    }
}

#[test]
fn intervals_have_nominal_coverage() {
    let generator = &mut SmallRng::seed_from_u64(2);
    for (name, scenario, tasks, reps) in iter_designs() {
        let [first, second] = (0..50_000)
            .map(|_| scenario(generator, 0.7))
            .fold([0.0; 2], |sum, rates| {
                [0, 1].map(|side| sum[side] + rates[side] / 50_000.0)
            });
        let (mut differences_covered, mut scores_covered) = (0.0, 0.0);
        for _ in 0..TRIAL_COUNT {
            let drawn = simulate_experiment(generator, scenario, 0.7, tasks, reps);
            let covers = |observed: Option<interval::Interval>, truth: f64| {
                f64::from(
                    observed.is_some_and(|observed| (observed.lo..=observed.hi).contains(&truth)),
                ) / f64::from(TRIAL_COUNT)
            };
            differences_covered += covers(
                interval::compute_difference_interval(&list_differences(&drawn, 0, 1)),
                first - second,
            );
            scores_covered += covers(
                interval::compute_score_interval(&list_task_means(&drawn, 1)),
                second,
            );
        }
        assert!(
            differences_covered.min(scores_covered) >= 0.94 - TOLERANCE,
            "{name}, {tasks} × {reps}: {differences_covered}, {scores_covered}"
        );
    }
}

#[test]
fn power_is_within_ten_points_of_the_t_test() {
    let generator = &mut SmallRng::seed_from_u64(3);
    for (tasks, reps, effect) in [30, 100].into_iter().flat_map(|tasks| {
        [1, 3, 10]
            .into_iter()
            .flat_map(move |reps| [0.4, 0.8, 1.6].map(|effect| (tasks, reps, effect)))
    }) {
        let power_loss = measure_rate(|| {
            let drawn = simulate_experiment(generator, SCENARIOS[0].1, effect, tasks, reps);
            let plain = Moments::from_sample(&list_differences(&drawn, 0, 1)).unwrap();
            plain
                .create_distribution()
                .sf(plain.mean / plain.standard_error.max(1e-12))
                < ALPHA / 2.0
                && compare_pairs(&drawn, 2, true)[0].verdict != Comparison::First
        });
        assert!(
            power_loss <= 0.10,
            "{tasks} × {reps} at {effect}: {power_loss}"
        );
    }
}

#[test]
fn forecast_detectable_difference_has_the_stated_power() {
    let generator = &mut SmallRng::seed_from_u64(5);
    for (tasks, reps) in [(10, 3), (30, 1), (30, 3), (100, 1), (100, 10)] {
        let detectable =
            super::forecast::compute_detectable_difference(tasks, reps.into(), 1).unwrap();
        // Each task's true difference is the promised one, give or take a third.
        let scenario: Scenario = |generator, detectable| {
            let gap = detectable
                + if generator.random() {
                    1.0 / 3.0
                } else {
                    -1.0 / 3.0
                };
            [0.5 + gap / 2.0, 0.5 - gap / 2.0]
        };
        let observed = measure_rate(|| {
            compare_pairs(
                &simulate_experiment(generator, scenario, detectable, tasks, reps),
                2,
                true,
            )[0]
            .verdict
                == Comparison::First
        });
        assert!(
            (0.70..0.93).contains(&observed),
            "{tasks} × {reps} at {detectable}: {observed}"
        );
    }
}
