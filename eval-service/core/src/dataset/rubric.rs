//! `rubric.yml`: the criteria by which an item is scored.

use dsh_eval_document as document;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::keys::check_key_spelling;
use crate::contract::{hash::hash_bytes, plan::find_duplicates, schema::as_list};

/// Who is meant to judge a criterion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CriterionKind {
    Objective,
    LlmDraft,
    Human,
}

#[derive(Clone, Debug)]
pub struct Criterion {
    pub id: String,
    pub kind: CriterionKind,
    /// Below zero for a defect.
    pub weight: f64,
    /// A veto makes the score 0: when the defect is found, or when the requirement is not met.
    pub veto: bool,
    pub statement: String,
    /// The statement's hash, if a bundle omitted the statement itself.
    pub withheld_hash: Option<String>,
    pub evidence: String,
    pub note: String,
    pub axis: String,
    /// The stages that it names. In a run, those that it needs.
    pub stages: Vec<String>,
}

impl Criterion {
    pub fn is_defect(&self) -> bool {
        self.weight.is_sign_negative()
    }

    /// Distinguishes statements without disclosing them.
    pub fn statement_hash(&self) -> String {
        self.withheld_hash
            .clone()
            .unwrap_or_else(|| hash_bytes(&self.statement)[..16].into())
    }

    /// The stages without which it cannot be judged: those that it names, else those whose files
    /// its evidence cites. `item_stages` is the item's `runIn`.
    pub fn list_needed_stages(&self, set_stages: &[&str], item_stages: &[String]) -> Vec<String> {
        if !self.stages.is_empty() {
            return self.stages.clone();
        }
        let cited_stages: Vec<String> = set_stages
            .iter()
            .filter(|id| {
                self.cites_file(&format!("{id}.json")) || self.cites_file(&format!("{id}.md"))
            })
            .map(|id| id.to_string())
            .collect();
        if cited_stages.is_empty() && self.cites_file("verify.json") {
            return item_stages.to_vec();
        }
        cited_stages
    }

    fn cites_file(&self, file_name: &str) -> bool {
        let is_separator =
            |character: char| !character.is_ascii_alphanumeric() && !"._-".contains(character);
        self.evidence
            .split(is_separator)
            .any(|token| token.trim_end_matches('.') == file_name)
    }
}

/// The error completes the sentence "the rubric ...".
pub fn parse_rubric(bytes: &[u8]) -> Result<Vec<Criterion>, String> {
    let document = document::parse_yaml(bytes)?;
    let entries = document["items"]
        .as_array()
        .ok_or("needs `items`, a list of criteria")?;
    let mut criteria = Vec::new();
    for (position, entry) in (1..).zip(entries) {
        let criterion = read_criterion(entry)
            .map_err(|error| format!("has a bad criterion {position}: {error}"))?;
        criteria.push(criterion);
    }

    let ids: Vec<&str> = criteria
        .iter()
        .map(|criterion| criterion.id.as_str())
        .collect();
    if let Some(id) = find_duplicates(&ids).first() {
        return Err(format!("names criterion {id} twice"));
    }
    Ok(criteria)
}

/// A string, or each string of a list.
pub(super) fn read_strings(value: &Value) -> Vec<String> {
    as_list(value)
        .iter()
        .filter_map(Value::as_str)
        .map(str::to_owned)
        .collect()
}

fn read_criterion(entry: &Value) -> Result<Criterion, String> {
    check_key_spelling(
        entry,
        &[
            "kind",
            "weight",
            "negative",
            "veto",
            "criterion",
            "evidence",
            "note",
            "notes",
            "stage",
            "stages",
        ],
    )?;
    let read_text = |key: &str| read_strings(&entry[key]).join("; ");
    let read_flag = |key: &str| {
        Option::<bool>::deserialize(&entry[key])
            .map(Option::unwrap_or_default)
            .map_err(|_| "`negative` and `veto` must be true or false")
    };
    let id = entry["id"]
        .as_str()
        .filter(|id| !id.is_empty())
        .ok_or("it needs an `id` that is text")?;
    let kind = Option::<CriterionKind>::deserialize(&entry["kind"])
        .map_err(|_| "`kind` must be objective, llm-draft or human")?;
    let weight = Option::<f64>::deserialize(&entry["weight"])
        .map_err(|_| "`weight` must be a number")?
        .unwrap_or(1.0);
    Ok(Criterion {
        id: id.into(),
        kind: kind.unwrap_or(CriterionKind::Objective),
        weight: if read_flag("negative")? {
            -weight.abs()
        } else {
            weight
        },
        veto: read_flag("veto")?,
        statement: read_text("criterion"),
        withheld_hash: None,
        evidence: read_text("evidence"),
        note: read_text("note"),
        axis: read_text("axis"),
        stages: [
            read_strings(&entry["stages"]),
            read_strings(&entry["stage"]),
        ]
        .concat(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_criterion_is_in_scope_when_all_its_stages_are_planned() {
        let rubric = "items:
- {id: none}
- {id: named, stages: [stage1], evidence: stage2.md}
- {id: cited, evidence: 'stage1.json, then stage2.md.'}
- {id: similar, evidence: mystage2.md}
- {id: verified, evidence: verify.json}";
        let criteria = parse_rubric(rubric.as_bytes()).unwrap();
        let scoped = criteria.iter().filter(|criterion| {
            !criterion
                .list_needed_stages(&["stage1", "stage2"], &["stage2".into()])
                .contains(&"stage2".into())
        });
        assert_eq!(
            scoped
                .map(|criterion| criterion.id.as_str())
                .collect::<Vec<_>>(),
            ["none", "named", "similar"]
        );
    }
}
