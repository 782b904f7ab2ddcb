//! Comparing declarations leaf by leaf.

use std::collections::BTreeMap;

use serde_json::Value;

use super::schema::is_json_equal;
use crate::text::compare_utf16;

pub struct Difference<'a> {
    pub path: String,
    /// One value for each document, in order. `None` means that the document lacks the leaf.
    pub values: Vec<Option<&'a Value>>,
}

/// The dotted leaf paths on which the documents differ, sorted. A list is one leaf.
pub fn list_differences<'a>(documents: &[&'a Value]) -> Vec<Difference<'a>> {
    let mut values_by_path: BTreeMap<String, Vec<Option<&Value>>> = BTreeMap::new();
    for (index, document) in documents.iter().enumerate() {
        visit_leaves(document, String::new(), &mut |path, leaf| {
            let values = values_by_path
                .entry(path)
                .or_insert_with(|| vec![None; documents.len()]);
            values[index] = Some(leaf);
        });
    }

    let mut differences: Vec<Difference> = values_by_path
        .into_iter()
        .filter(|(_, values)| !are_all_equal(values))
        .map(|(path, values)| Difference { path, values })
        .collect();
    differences.sort_by(|a, b| compare_utf16(&a.path, &b.path));
    differences
}

/// The fields in which the subjects of an experiment differ.
pub fn list_factors(subjects: &[&Value]) -> Vec<String> {
    list_differences(subjects)
        .into_iter()
        .map(|difference| difference.path)
        .filter(|path| path != "notes")
        .collect()
}

fn are_all_equal(values: &[Option<&Value>]) -> bool {
    values.array_windows().all(|pair| match pair {
        [Some(a), Some(b)] => is_json_equal(a, b),
        [a, b] => a == b,
    })
}

fn visit_leaves<'a>(value: &'a Value, path: String, visit: &mut impl FnMut(String, &'a Value)) {
    let Some(members) = value.as_object() else {
        visit(path, value);
        return;
    };
    for (key, member) in members {
        let member_path = if path.is_empty() {
            key.clone()
        } else {
            format!("{path}.{key}")
        };
        visit_leaves(member, member_path, visit);
    }
}
