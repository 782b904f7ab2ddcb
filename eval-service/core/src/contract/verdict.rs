//! `dataseek.verdict/1`: whether one criterion holds for one answer.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::schema::{Schema, as_integer};

pub const SCHEMA_NAME: &str = "dataseek.verdict/1";
static SCHEMA: LazyLock<Schema> =
    LazyLock::new(|| Schema::from_builtin(include_str!("schemas/verdict.json")));

/// Who judges, from the lowest authority to the highest. Each has an annotation namespace of its
/// name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum VerdictSource {
    Script,
    LlmDraft,
    HumanFinal,
}

impl VerdictSource {
    pub const ALL: [VerdictSource; 3] = [
        VerdictSource::Script,
        VerdictSource::LlmDraft,
        VerdictSource::HumanFinal,
    ];

    pub fn namespace(self) -> &'static str {
        match self {
            VerdictSource::Script => "script",
            VerdictSource::LlmDraft => "llm-draft",
            VerdictSource::HumanFinal => "human-final",
        }
    }

    pub fn from_namespace(namespace: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|source| source.namespace() == namespace)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub schema: String,
    pub task: String,
    pub criterion: String,
    /// Whether the statement holds in full, even if it describes a defect.
    pub pass: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ratio: Option<Ratio>,
    pub evidence: String,
    pub by: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ratio {
    pub passed: i64,
    pub total: i64,
}

impl Ratio {
    fn from_json(value: &Value) -> Option<Self> {
        Some(Self {
            passed: as_integer(&value["passed"])?,
            total: as_integer(&value["total"])?,
        })
    }
}

impl Verdict {
    /// Reads a verdict, or lists its errors.
    pub fn from_json(document: &Value) -> Result<Self, Vec<String>> {
        let violations = SCHEMA.check_value(document);
        if !violations.is_empty() {
            return Err(violations);
        }

        let pass = document["pass"] == true;
        let ratio = Ratio::from_json(&document["ratio"]);
        if let Some(Ratio { passed, total }) = ratio {
            let is_consistent =
                total > 0 && (0..=total).contains(&passed) && pass == (passed == total);
            if !is_consistent {
                return Err(vec![format!(
                    "$.ratio {passed}/{total} needs total > 0, 0 ≤ passed ≤ total, and pass true \
                 only when they are equal"
                )]);
            }
        }

        let get_text = |key: &str| document[key].as_str().unwrap_or_default().to_owned();
        Ok(Self {
            schema: get_text("schema"),
            task: get_text("task"),
            criterion: get_text("criterion"),
            pass,
            ratio,
            evidence: get_text("evidence"),
            by: get_text("by"),
        })
    }

    /// How far the statement holds, from 0 to 1.
    pub fn compute_credit(&self) -> f64 {
        match self.ratio {
            Some(ratio) => ratio.passed as f64 / ratio.total as f64,
            None => f64::from(self.pass),
        }
    }
}

/// The verdicts that a probe, a judge or a person submitted.
#[derive(Debug, Default)]
pub struct ParsedVerdicts {
    pub verdicts: Vec<Verdict>,
    /// Why each invalid row was dropped.
    pub dropped: Vec<String>,
    /// The keys in which a row claimed another task or author.
    pub overwritten: Vec<&'static str>,
}

/// Parses one verdict, a list of them, or `{verdicts}`. `task` and `by` replace what a row claims.
pub fn parse_verdicts(output: Value, task: &str, by: &str) -> ParsedVerdicts {
    let mut parsed = ParsedVerdicts::default();
    for (index, mut row) in into_rows(output).into_iter().enumerate() {
        if let Some(members) = row.as_object_mut() {
            for (key, actual) in [("task", task), ("by", by)] {
                let claimed = members.insert(key.into(), actual.into());
                let is_overwritten = claimed.is_some_and(|claimed| claimed != actual);
                if is_overwritten && !parsed.overwritten.contains(&key) {
                    parsed.overwritten.push(key);
                }
            }
        }
        match Verdict::from_json(&row) {
            Ok(verdict) => parsed.verdicts.push(verdict),
            Err(errors) => {
                parsed
                    .dropped
                    .push(format!("verdict {}: {}", index + 1, errors.join("; ")))
            }
        }
    }
    parsed
}

/// The rows of a payload in any of its three forms.
pub fn into_rows(payload: Value) -> Vec<Value> {
    match payload {
        Value::Array(rows) => rows,
        mut wrapper if wrapper["verdicts"].is_array() => into_rows(wrapper["verdicts"].take()),
        single => vec![single],
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn invalid_rows_are_dropped_and_valid_rows_are_parsed() {
        let row = |pass: bool, ratio: Value| {
            json!({
                "schema": SCHEMA_NAME, "task": "other", "criterion": "C",
                "pass": pass, "evidence": "e", "ratio": ratio,
            })
        };
        let output = json!([
            row(false, json!({"passed": 3.0, "total": 4})),
            row(true, json!({"passed": 3, "total": 4})),
            row(true, json!({"passed": 0, "total": 0})),
            "text",
        ]);
        let parsed = parse_verdicts(output, "t", "probes/p.sh");
        let [verdict] = parsed.verdicts.as_slice() else {
            panic!("{parsed:?}")
        };
        assert_eq!(
            (
                verdict.task.as_str(),
                verdict.by.as_str(),
                verdict.compute_credit()
            ),
            ("t", "probes/p.sh", 0.75)
        );
        assert_eq!(
            (parsed.dropped.len(), parsed.overwritten),
            (3, vec!["task"])
        );
    }
}
