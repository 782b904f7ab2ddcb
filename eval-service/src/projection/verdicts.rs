//! The verdicts in effect on an attempt, with their text. They are never shown to a model.
//!
//! The attempt's evidence, from which its score is computed, decides which verdicts are in effect.
//! Annotations only supply their text.

use std::{cmp::Reverse, collections::HashMap};

use dsh_eval_core::{
    contract::verdict::{self, Ratio, Verdict, VerdictSource},
    error::Result,
    model::{annotation::Annotation, attempt::Attempt, cell::Cell},
    score::VerdictSummary,
    text::truncate_text,
};

use crate::store::Db;

const MAX_VERDICTS: usize = 300;
const MAX_TEXT_BYTES: usize = 2000;
/// How many of a cell's newest annotations each pass searches. A pass runs only if the previous
/// one left a verdict without its text.
const ANNOTATION_LIMITS: [usize; 3] = [200, 2_000, 20_000];

/// A verdict that is part of an attempt's evidence.
#[derive(Debug, PartialEq)]
pub struct EffectiveVerdict {
    pub source: VerdictSource,
    pub author: String,
    pub criterion: String,
    pub pass: bool,
    pub ratio: Option<Ratio>,
    /// The author's justification. It is empty if no annotation has it.
    pub text: String,
}

/// What a verdict in an annotation and its summary in the evidence have in common.
#[derive(PartialEq, Eq, Hash)]
struct VerdictKey {
    namespace: &'static str,
    author: String,
    criterion: String,
    /// Only the annotations of judges record a sample number.
    sample: Option<u32>,
    pass: bool,
    /// In millionths, since a stored float may be parsed back with a rounding error.
    credit: i64,
}

/// Returns the verdicts in effect on `attempt`, ordered by criterion and then by authority.
pub(super) fn list_verdicts(
    db: &Db,
    cell: &Cell,
    attempt: &Attempt,
) -> Result<Vec<EffectiveVerdict>> {
    collect_verdicts(attempt, |limit| db.list_annotations(cell, limit))
}

/// `load_annotations(limit)` returns the cell's newest `limit` annotations, oldest first.
fn collect_verdicts(
    attempt: &Attempt,
    load_annotations: impl Fn(usize) -> Result<Vec<Annotation>>,
) -> Result<Vec<EffectiveVerdict>> {
    let mut summaries: Vec<&VerdictSummary> = attempt.evidence.verdicts.iter().collect();
    summaries.sort_by_key(|&summary| {
        (
            &summary.criterion,
            Reverse(summary.source),
            &summary.by,
            summary.sample,
        )
    });
    summaries.truncate(MAX_VERDICTS);
    let keys: Vec<VerdictKey> = summaries.iter().copied().map(VerdictKey::new).collect();

    let mut index = HashMap::new();
    for limit in ANNOTATION_LIMITS {
        if keys.iter().all(|key| index.contains_key(key)) {
            break;
        }
        let annotations = load_annotations(limit)?;
        let has_older_annotations = annotations.len() == limit;
        index = index_verdicts(annotations, attempt.number);
        if !has_older_annotations {
            break;
        }
    }

    let verdicts = summaries.into_iter().zip(&keys).map(|(summary, key)| {
        let annotated = index.get(key);
        EffectiveVerdict {
            source: summary.source,
            author: summary.by.clone(),
            criterion: summary.criterion.clone(),
            pass: summary.pass,
            ratio: annotated.and_then(|verdict| verdict.ratio),
            text: annotated
                .map_or_default(|verdict| truncate_text(&verdict.evidence, MAX_TEXT_BYTES)),
        }
    });
    Ok(verdicts.collect())
}

/// Indexes the verdicts in the annotations of one attempt. The newest one with a key is retained.
fn index_verdicts(
    annotations: Vec<Annotation>,
    attempt_number: u32,
) -> HashMap<VerdictKey, Verdict> {
    let mut index = HashMap::new();
    for annotation in annotations {
        let Some(source) = VerdictSource::from_namespace(&annotation.ns) else {
            continue;
        };
        // A repeated annotation of a judge has no sample number. Its original has the same text.
        let is_repeated_sample =
            source == VerdictSource::LlmDraft && annotation.payload.get("again").is_some();
        if annotation.attempt != attempt_number || is_repeated_sample {
            continue;
        }

        let sample = annotation.payload["sample"].as_u64().unwrap_or(0) as u32;
        for row in verdict::into_rows(annotation.payload) {
            let Ok(verdict) = Verdict::from_json(&row) else {
                continue;
            };
            let summary = VerdictSummary {
                source,
                by: verdict.by.clone(),
                sample,
                criterion: verdict.criterion.clone(),
                pass: verdict.pass,
                credit: verdict.compute_credit(),
            };
            index.insert(VerdictKey::new(&summary), verdict);
        }
    }
    index
}

impl VerdictKey {
    fn new(summary: &VerdictSummary) -> Self {
        let is_from_judge = summary.source == VerdictSource::LlmDraft;
        Self {
            namespace: summary.source.namespace(),
            author: summary.by.clone(),
            criterion: summary.criterion.clone(),
            sample: is_from_judge.then_some(summary.sample),
            pass: summary.pass,
            credit: (summary.credit * 1e6).round() as i64,
        }
    }
}

#[cfg(test)]
mod tests {
    use dsh_eval_core::contract::verdict::VerdictSource::{HumanFinal, LlmDraft, Script};
    use serde_json::{Value, json};

    use super::*;

    /// An attempt with the namespace and payload of each of its annotations.
    struct Fixture {
        attempt: Attempt,
        annotations: Vec<(&'static str, Value)>,
    }

    impl Fixture {
        fn new() -> Self {
            Self {
                attempt: Attempt::new(1, 0, None),
                annotations: Vec::new(),
            }
        }

        fn add_verdict(&mut self, source: VerdictSource, sample: u32, verdict: Verdict) {
            let verdicts = [verdict];
            self.attempt
                .evidence
                .add_verdicts(source, sample, &verdicts);
            let payload = json!({"sample": sample, "verdicts": verdicts});
            self.annotations.push((source.namespace(), payload));
        }

        /// Formats each effective verdict as `criterion pass text`.
        fn format_verdicts(&self) -> Vec<String> {
            let load_annotations = |limit| {
                let start = self.annotations.len().saturating_sub(limit);
                let annotations =
                    self.annotations[start..]
                        .iter()
                        .map(|(ns, payload)| Annotation {
                            attempt: 1,
                            ns: (*ns).into(),
                            payload: payload.clone(),
                            created_at: 0,
                            by: "test".into(),
                        });
                Ok(annotations.collect())
            };
            collect_verdicts(&self.attempt, load_annotations)
                .unwrap()
                .iter()
                .map(|verdict| format!("{} {} {}", verdict.criterion, verdict.pass, verdict.text))
                .collect()
        }
    }

    fn create_verdict(criterion: &str, pass: bool, text: &str) -> Verdict {
        Verdict {
            schema: verdict::SCHEMA_NAME.into(),
            task: "t".into(),
            criterion: criterion.into(),
            pass,
            ratio: None,
            evidence: text.into(),
            by: "author".into(),
        }
    }

    #[test]
    fn verdicts_are_ordered_by_criterion_authority_and_sample() {
        let mut fixture = Fixture::new();
        fixture.add_verdict(Script, 0, create_verdict("B", true, "probe"));
        fixture.add_verdict(LlmDraft, 2, create_verdict("A", true, "second"));
        fixture.add_verdict(LlmDraft, 1, create_verdict("A", true, "first"));
        fixture.add_verdict(HumanFinal, 0, create_verdict("A", true, "replaced"));
        fixture.add_verdict(HumanFinal, 0, create_verdict("A", false, "person"));

        let expected = [
            "A false person",
            "A true first",
            "A true second",
            "B true probe",
        ];
        assert_eq!(fixture.format_verdicts(), expected);
    }

    #[test]
    fn verdict_that_a_rescore_dropped_is_not_listed() {
        let mut fixture = Fixture::new();
        fixture.add_verdict(Script, 0, create_verdict("A", true, "dropped"));
        fixture.attempt.evidence.verdicts.clear();
        fixture.add_verdict(Script, 0, create_verdict("B", false, "rescored"));

        assert_eq!(fixture.format_verdicts(), ["B false rescored"]);
    }

    #[test]
    fn verdict_older_than_200_annotations_is_listed_with_its_text() {
        let mut fixture = Fixture::new();
        fixture.add_verdict(Script, 0, create_verdict("A", true, "oldest"));
        for index in 0..300 {
            fixture.annotations.push(("notes", json!({"index": index})));
        }

        assert_eq!(fixture.format_verdicts(), ["A true oldest"]);
    }

    #[test]
    fn evidence_takes_precedence_over_a_newer_annotation() {
        let mut fixture = Fixture::new();
        fixture.add_verdict(Script, 0, create_verdict("A", true, "restored"));
        let evidence = fixture.attempt.evidence.clone();
        fixture.add_verdict(Script, 0, create_verdict("A", false, "superseded"));
        fixture.attempt.evidence = evidence;
        assert_eq!(fixture.format_verdicts(), ["A true restored"]);

        fixture.annotations.clear();
        assert_eq!(fixture.format_verdicts(), ["A true "]);
    }
}
