//! How far judges agree with themselves, with each other and with people.
//!
//! The measure is Gwet's AC1. Cohen's kappa falls to 0 when nearly everything passes, however well
//! the raters agree.

use std::collections::BTreeMap;

use super::{
    interval::{Interval, compute_difference_interval},
    sample::round_for_display,
    scored_cell::TaskCells,
};
use crate::{contract::verdict::VerdictSource, score::Evidence};

/// The rater that stands for all human graders. No condition can have this id.
const PEOPLE: &str = "(people)";

/// The rated units, by the names of two raters.
#[derive(Default)]
pub struct Agreement(BTreeMap<(String, String), Vec<RatedUnit>>);

/// The agreement between two raters.
#[derive(Clone, Debug, PartialEq)]
pub struct AgreementRow {
    pub a: String,
    pub b: String,
    pub units: u32,
    pub agreement: f64,
    pub ac1: f64,
    pub lo: f64,
    pub hi: f64,
}

/// One criterion of one answer, as two raters judged it.
struct RatedUnit {
    cluster: usize,
    /// The probability that one verdict of each rater is the same.
    agreement: f64,
    /// The share of their verdicts that pass.
    pass_rate: f64,
}

/// One rater's verdicts on one criterion.
#[derive(Clone, Copy, Default)]
struct Votes {
    pass_count: f64,
    total: f64,
}

/// The key's source sorts people after judges.
type VotesByRater<'a> = BTreeMap<(VerdictSource, &'a str), Votes>;

impl Agreement {
    pub fn add_task(&mut self, task: &TaskCells) {
        for cell in task.cells.iter().flatten() {
            for votes in count_votes(&cell.attempt.evidence).values() {
                self.add_criterion(task.cluster, votes);
            }
        }
    }

    pub fn build_table(&self) -> Vec<AgreementRow> {
        let mut rows = Vec::new();
        for ((a, b), units) in &self.0 {
            let Some(ac1) = compute_ac1(units) else {
                continue;
            };
            rows.push(AgreementRow {
                a: a.clone(),
                b: b.clone(),
                units: units.len() as u32,
                agreement: round_for_display(compute_mean(units, |unit| unit.agreement)),
                ac1: round_for_display(ac1.mean),
                lo: round_for_display(ac1.lo),
                hi: round_for_display(ac1.hi),
            });
        }
        rows
    }

    fn add_criterion(&mut self, cluster: usize, votes_by_rater: &VotesByRater) {
        for (index, ((_, rater), votes)) in votes_by_rater.iter().enumerate() {
            let Votes { pass_count, total } = *votes;
            let rate = pass_count / total;
            if total > 1.0 {
                let disagreement =
                    2.0 * pass_count * (total - pass_count) / (total * (total - 1.0));
                let unit = RatedUnit {
                    cluster,
                    agreement: 1.0 - disagreement,
                    pass_rate: rate,
                };
                self.add_unit(rater, rater, unit);
            }
            for ((_, other_rater), other_votes) in votes_by_rater.iter().skip(index + 1) {
                let other_rate = other_votes.pass_count / other_votes.total;
                let unit = RatedUnit {
                    cluster,
                    agreement: rate * other_rate + (1.0 - rate) * (1.0 - other_rate),
                    pass_rate: (rate + other_rate) / 2.0,
                };
                self.add_unit(rater, other_rater, unit);
            }
        }
    }

    fn add_unit(&mut self, a: &str, b: &str, unit: RatedUnit) {
        self.0.entry((a.into(), b.into())).or_default().push(unit);
    }
}

/// The verdicts of judges and people, by criterion.
fn count_votes(evidence: &Evidence) -> BTreeMap<&str, VotesByRater<'_>> {
    let mut votes_by_criterion = BTreeMap::<&str, VotesByRater>::new();
    for verdict in &evidence.verdicts {
        let rater = match verdict.source {
            VerdictSource::Script => continue,
            VerdictSource::LlmDraft => verdict.by.as_str(),
            VerdictSource::HumanFinal => PEOPLE,
        };
        let votes_by_rater = votes_by_criterion.entry(&verdict.criterion).or_default();
        let votes = votes_by_rater.entry((verdict.source, rater)).or_default();
        votes.pass_count += f64::from(verdict.pass);
        votes.total += 1.0;
    }
    votes_by_criterion
}

fn compute_mean(units: &[RatedUnit], get_value: impl Fn(&RatedUnit) -> f64) -> f64 {
    units.iter().map(get_value).sum::<f64>() / units.len() as f64
}

/// AC1 is linearized into one value for each unit, whose mean is AC1, so the usual interval
/// applies.
fn compute_ac1(units: &[RatedUnit]) -> Option<Interval> {
    let pass_rate = compute_mean(units, |unit| unit.pass_rate);
    let chance = 2.0 * pass_rate * (1.0 - pass_rate);
    let correct_for_chance = |agreement: f64| (agreement - chance) / (1.0 - chance);
    let ac1 = correct_for_chance(compute_mean(units, |unit| unit.agreement));

    let mut sample = Vec::new();
    for unit in units {
        let unit_chance = unit.pass_rate * (1.0 - pass_rate) + (1.0 - unit.pass_rate) * pass_rate;
        let correction = 2.0 * (1.0 - ac1) * (unit_chance - chance) / (1.0 - chance);
        sample.push((
            unit.cluster,
            correct_for_chance(unit.agreement) - correction,
        ));
    }
    compute_difference_interval(&sample)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of 125 answers, both pass 118, and they split on 7. Kappa is below 0 here.
    #[test]
    fn ac1_is_high_when_raters_pass_nearly_everything() {
        let unit = |cluster| match cluster {
            0..118 => RatedUnit {
                cluster,
                agreement: 1.0,
                pass_rate: 1.0,
            },
            _ => RatedUnit {
                cluster,
                agreement: 0.0,
                pass_rate: 0.5,
            },
        };
        let interval = compute_ac1(&(0..125).map(unit).collect::<Vec<_>>()).unwrap();
        let chance = 2.0 * 0.972 * 0.028;
        assert!(
            (interval.mean - (0.944 - chance) / (1.0 - chance)).abs() < 1e-12,
            "{interval:?}"
        );
        assert!(
            (0.87..0.90).contains(&interval.lo) && interval.hi <= 1.0,
            "{interval:?}"
        );
    }
}
