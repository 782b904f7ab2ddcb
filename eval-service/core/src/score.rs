//! A cell's score from its verdicts. An unknown result is a missing score, never 0.

use std::collections::{BTreeMap, HashSet};

use crate::{
    contract::verdict::{Verdict, VerdictSource},
    dataset::rubric::{Criterion, CriterionKind},
    text::format_list,
};

/// The verdicts on one attempt, and the progress of its scoring.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub verdicts: Vec<VerdictSummary>,
    /// Why a probe failed, if one did.
    pub probe_failure: Option<String>,
    /// Whether a probe reported that it does not apply.
    pub probe_skipped: bool,
    /// Whether the probes have run, so that a restart does not run them again.
    pub is_probed: bool,
    /// Likewise, the judge samples that have been taken, with or without a verdict.
    pub taken_samples: Vec<SampleKey>,
}

/// Identifies one sample of one judge.
#[derive(Clone, Debug, PartialEq)]
pub struct SampleKey {
    pub judge_id: String,
    pub number: u32,
}

/// A verdict without its evidence text.
#[derive(Clone, Debug, PartialEq)]
pub struct VerdictSummary {
    pub source: VerdictSource,
    pub by: String,
    /// Which of a judge's samples it is.
    pub sample: u32,
    pub criterion: String,
    pub pass: bool,
    /// How far the statement holds, from 0 to 1.
    pub credit: f64,
}

/// The verdicts that count for one criterion: those of its highest source.
#[derive(Clone, Copy, Debug)]
pub struct CriterionResult {
    pub source: VerdictSource,
    verdict_count: u32,
    pass_count: u32,
    credit_sum: f64,
}

#[derive(Debug, PartialEq)]
pub struct Score {
    /// `None` when the score is missing.
    pub value: Option<f64>,
    /// Why it is missing, or which criteria were left out.
    pub detail: Option<String>,
}

/// The result of each judged criterion, by id.
pub type CriterionResults<'a> = BTreeMap<&'a str, CriterionResult>;

/// Whether a score is 1, up to rounding error.
pub fn is_success(score: f64) -> bool {
    score > 1.0 - 1e-9
}

/// Scores an answer.
///
/// `rubric` holds the criteria in scope; without one, every judged criterion weighs 1. In a run
/// without judges, a criterion meant for a judge awaits a person. `unreached_stages` are the stages
/// that a halt skipped.
pub fn compute_score(
    rubric: Option<&[Criterion]>,
    evidence: &Evidence,
    has_judges: bool,
    unreached_stages: &[&str],
) -> Score {
    let results = evidence.compute_results();
    if let Some(failure) = &evidence.probe_failure
        && depends_on_probes(rubric, &results)
    {
        return Score::from_missing_reason(failure.clone());
    }

    let Some(criteria) = rubric else {
        return compute_unweighted_score(&results);
    };
    let scorer = RubricScorer {
        has_unknown_criterion: results
            .keys()
            .any(|id| criteria.iter().all(|criterion| criterion.id != *id)),
        results,
        probe_skipped: evidence.probe_skipped,
        has_judges,
        unreached_stages,
    };
    scorer.compute_score(criteria)
}

impl Evidence {
    /// Each verdict replaces its author's earlier one on the same criterion and sample.
    pub fn add_verdicts(&mut self, source: VerdictSource, sample: u32, verdicts: &[Verdict]) {
        let replaced: HashSet<(&str, &str)> = verdicts
            .iter()
            .map(|verdict| (verdict.by.as_str(), verdict.criterion.as_str()))
            .collect();
        self.verdicts.retain(|existing| {
            let key = (existing.by.as_str(), existing.criterion.as_str());
            existing.source != source || existing.sample != sample || !replaced.contains(&key)
        });
        self.verdicts
            .extend(verdicts.iter().map(|verdict| VerdictSummary {
                source,
                by: verdict.by.clone(),
                sample,
                criterion: verdict.criterion.clone(),
                pass: verdict.pass,
                credit: verdict.compute_credit(),
            }));
    }

    /// Decides which verdicts count. Scores, reports and pages all use this.
    pub fn compute_results(&self) -> CriterionResults<'_> {
        let mut results = CriterionResults::new();
        for verdict in &self.verdicts {
            let empty = CriterionResult {
                source: verdict.source,
                verdict_count: 0,
                pass_count: 0,
                credit_sum: 0.0,
            };
            let result = results.entry(&verdict.criterion).or_insert(empty);
            if verdict.source > result.source {
                *result = empty;
            }
            if verdict.source == result.source {
                result.verdict_count += 1;
                result.pass_count += u32::from(verdict.pass);
                result.credit_sum += verdict.credit;
            }
        }
        results
    }
}

impl CriterionResult {
    /// The mean credit of its verdicts.
    pub fn credit(&self) -> f64 {
        self.credit_sum / f64::from(self.verdict_count)
    }

    /// A veto needs a majority against the answer. A tie is only averaged.
    fn has_majority_against(&self, is_defect: bool) -> bool {
        let against_count = if is_defect {
            self.pass_count
        } else {
            self.verdict_count - self.pass_count
        };
        2 * against_count > self.verdict_count
    }
}

impl Score {
    fn from_missing_reason(reason: String) -> Self {
        Self {
            value: None,
            detail: Some(reason),
        }
    }
}

/// A failed probe does not matter once a higher source has judged all that probes could.
fn depends_on_probes(rubric: Option<&[Criterion]>, results: &CriterionResults) -> bool {
    let Some(criteria) = rubric else {
        let is_final = |result: &CriterionResult| result.source == VerdictSource::HumanFinal;
        return results.is_empty() || !results.values().all(is_final);
    };
    criteria
        .iter()
        .filter(|criterion| criterion.kind == CriterionKind::Objective)
        .any(|criterion| {
            let result = results.get(criterion.id.as_str());
            result.is_none_or(|result| result.source == VerdictSource::Script)
        })
}

fn compute_unweighted_score(results: &CriterionResults) -> Score {
    if results.is_empty() {
        return Score::from_missing_reason("nothing has judged it".into());
    }
    let credit_sum: f64 = results.values().map(CriterionResult::credit).sum();
    Score {
        value: Some(credit_sum / results.len() as f64),
        detail: None,
    }
}

struct RubricScorer<'a> {
    results: CriterionResults<'a>,
    /// Whether a verdict names an id that is no criterion in scope.
    has_unknown_criterion: bool,
    probe_skipped: bool,
    has_judges: bool,
    unreached_stages: &'a [&'a str],
}

impl RubricScorer<'_> {
    fn compute_score(&self, criteria: &[Criterion]) -> Score {
        let mut earned = 0.0;
        let mut possible = 0.0;
        let mut omitted_ids = Vec::new();
        let mut unjudged_ids = Vec::new();
        for criterion in criteria {
            match self.results.get(criterion.id.as_str()) {
                Some(result)
                    if criterion.veto && result.has_majority_against(criterion.is_defect()) =>
                {
                    return Score {
                        value: Some(0.0),
                        detail: Some(format!("vetoed by {}", criterion.id)),
                    };
                }
                Some(result) => {
                    earned += criterion.weight * result.credit();
                    possible += criterion.weight.max(0.0);
                }
                // The subject chose to halt, so this is no missing data.
                None if self.needs_unreached_stage(criterion) => {
                    possible += criterion.weight.max(0.0)
                }
                None if self.can_omit(criterion) => omitted_ids.push(&criterion.id),
                None => unjudged_ids.push(&criterion.id),
            }
        }

        if !unjudged_ids.is_empty() {
            let mut reason = format!("no verdict on {}", format_list(unjudged_ids));
            if self.has_unknown_criterion {
                reason += ", and a verdict on something that is no criterion";
            }
            return Score::from_missing_reason(reason);
        }

        let detail = (!omitted_ids.is_empty()).then(|| {
            let ids = format_list(omitted_ids);
            format!("left out as not applicable or awaiting a person: {ids}")
        });
        if possible > 0.0 {
            return Score {
                value: Some((earned / possible).clamp(0.0, 1.0)),
                detail,
            };
        }
        let reason = detail.unwrap_or_else(|| "no criterion in scope has a positive weight".into());
        Score::from_missing_reason(reason)
    }

    fn needs_unreached_stage(&self, criterion: &Criterion) -> bool {
        criterion
            .stages
            .iter()
            .any(|stage| self.unreached_stages.contains(&stage.as_str()))
    }

    /// Whether an unjudged criterion is left out of the score, rather than making it missing.
    fn can_omit(&self, criterion: &Criterion) -> bool {
        match criterion.kind {
            // A probe that misspells an id leaves that criterion unjudged. Another probe's "not
            // applicable" must not excuse that.
            CriterionKind::Objective => self.probe_skipped && !self.has_unknown_criterion,
            CriterionKind::LlmDraft => !self.has_judges,
            CriterionKind::Human => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{contract::verdict::VerdictSource::*, dataset::rubric};

    const RUBRIC: &str = "items:
- {id: A, weight: 4, kind: llm-draft}
- {id: B, weight: 2, kind: llm-draft}
- {id: C, weight: 10, kind: objective}
- {id: N, weight: -3, negative: true, kind: llm-draft}
- {id: V, weight: 0, veto: true, kind: human}";

    fn create_evidence(verdicts: &[(VerdictSource, &str, f64)]) -> Evidence {
        let to_summary =
            |(sample, (source, criterion, credit)): (usize, &(VerdictSource, &str, f64))| {
                VerdictSummary {
                    source: *source,
                    by: "x".into(),
                    sample: sample as u32,
                    criterion: (*criterion).into(),
                    pass: *credit == 1.0,
                    credit: *credit,
                }
            };
        Evidence {
            verdicts: verdicts.iter().enumerate().map(to_summary).collect(),
            ..Evidence::default()
        }
    }

    fn score_with_rubric(evidence: &Evidence, has_judges: bool) -> Option<f64> {
        compute_score(
            Some(&rubric::parse_rubric(RUBRIC.as_bytes()).unwrap()),
            evidence,
            has_judges,
            &[],
        )
        .value
    }

    #[test]
    fn the_highest_source_counts_and_samples_are_averaged() {
        let verdicts = [
            (LlmDraft, "A", 0.0),
            (HumanFinal, "A", 1.0),
            (LlmDraft, "A", 0.0),
            (LlmDraft, "B", 1.0),
            (LlmDraft, "B", 0.0),
            (Script, "C", 0.75),
            (LlmDraft, "N", 1.0),
        ];
        assert_eq!(
            score_with_rubric(&create_evidence(&verdicts), true),
            Some((4.0 + 1.0 + 7.5 - 3.0) / 16.0)
        );
        assert_eq!(
            score_with_rubric(
                &create_evidence(&[verdicts.as_slice(), &[(HumanFinal, "V", 0.0)]].concat()),
                true
            ),
            Some(0.0)
        );
    }

    #[test]
    fn unknown_is_missing_and_never_zero() {
        let probed = create_evidence(&[(Script, "C", 0.5)]);
        assert_eq!(score_with_rubric(&probed, false), Some(0.5));
        assert_eq!(score_with_rubric(&probed, true), None);
        assert_eq!(
            score_with_rubric(
                &Evidence {
                    probe_failure: Some("crashed".into()),
                    ..probed
                },
                false
            ),
            None
        );
        let judged = create_evidence(&[
            (LlmDraft, "A", 1.0),
            (LlmDraft, "B", 1.0),
            (LlmDraft, "N", 0.0),
        ]);
        assert_eq!(score_with_rubric(&judged, true), None);
        assert_eq!(
            score_with_rubric(
                &Evidence {
                    probe_skipped: true,
                    ..judged
                },
                true
            ),
            Some(1.0)
        );
        assert_eq!(
            compute_score(None, &Evidence::default(), false, &[]).value,
            None
        );
    }

    #[test]
    fn misspelled_id_or_halt_does_not_omit_a_criterion() {
        let criteria =
            rubric::parse_rubric(b"items: [{id: plan}, {id: tests, weight: 3, stages: [solve]}]")
                .unwrap();
        let misspelled = Evidence {
            probe_skipped: true,
            ..create_evidence(&[(Script, "plan", 1.0), (Script, "tsets", 0.0)])
        };
        assert_eq!(
            compute_score(Some(&criteria), &misspelled, false, &[]).value,
            None
        );
        assert_eq!(
            compute_score(
                Some(&criteria),
                &create_evidence(&[(Script, "plan", 1.0)]),
                false,
                &["solve"]
            )
            .value,
            Some(0.25)
        );
    }

    #[test]
    fn defects_cannot_push_a_score_below_zero() {
        assert_eq!(
            score_with_rubric(
                &create_evidence(&[(Script, "C", 0.1), (HumanFinal, "N", 1.0)]),
                false
            ),
            Some(0.0)
        );
    }
}
