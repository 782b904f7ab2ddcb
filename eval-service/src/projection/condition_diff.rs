//! The differences between two conditions.

use dsh_eval_core::{
    contract::{diff, resolved::ResolvedCondition},
    error::{Error, Result},
    reason::Reason,
    text::truncate_text,
};
use dsh_eval_proto::{
    json::to_proto_value,
    v1::{
        self as proto,
        condition_diff::{Difference, Side},
    },
};
use dsh_eval_view::{
    page::{self, PageLimit},
    truncation::{convert_first, truncate_field},
    validation::to_diagnostic_message,
};
use serde_json::Value;

use crate::{design::library, store::Db};

/// How many errors or warnings are listed for one condition.
pub const MAX_FINDINGS: usize = 5;
const MAX_VALUE_BYTES: usize = 1500;

/// Returns one page of the fields in which two conditions differ.
pub fn compare_conditions(
    db: &Db,
    first_id: &str,
    second_id: &str,
    page: PageLimit,
    cursor: &str,
) -> Result<proto::ConditionDiff> {
    let first_condition = library::resolve_stored(db, &library::require_condition(db, first_id)?)?;
    let second_condition =
        library::resolve_stored(db, &library::require_condition(db, second_id)?)?;
    let documents = [
        require_document(&first_condition)?,
        require_document(&second_condition)?,
    ];

    let differences = diff::list_differences(&documents);
    let is_identical = differences
        .iter()
        .all(|difference| difference.path == "notes");
    let header = proto::ConditionDiff {
        a: Some(to_side_message(&first_condition)),
        b: Some(to_side_message(&second_condition)),
        identical: is_identical,
        notes_only: is_identical && !differences.is_empty(),
        ..Default::default()
    };

    let start_index = page::parse_cursor(cursor)?;
    let rows: Vec<_> = differences
        .iter()
        .enumerate()
        .skip(start_index)
        .take(page.get_fetch_count())
        .collect();
    Ok(page.build_response(
        &rows,
        |(index, _)| (index + 1).to_string(),
        |rows, next_cursor| {
            let messages = rows.iter().map(|(_, difference)| Difference {
                path: truncate_field(&difference.path),
                a: difference.values[0].map(truncate_value).map(to_proto_value),
                b: difference.values[1].map(truncate_value).map(to_proto_value),
            });
            proto::ConditionDiff {
                differences: messages.collect(),
                next_cursor,
                ..header.clone()
            }
        },
    ))
}

fn require_document(resolved: &ResolvedCondition) -> Result<&Value> {
    resolved.document.as_ref().ok_or_else(|| {
        let message = format!(
            "condition {} is not JSON, so it cannot be compared",
            resolved.id
        );
        Error::failed_precondition(Reason::ConditionMalformed, message)
    })
}

fn to_side_message(resolved: &ResolvedCondition) -> Side {
    Side {
        id: resolved.id.clone(),
        sha: resolved.sha.clone(),
        errors: convert_first(
            &resolved.findings.errors,
            MAX_FINDINGS,
            to_diagnostic_message,
        ),
    }
}

/// Replaces an oversized value with a string that has the start of its text.
fn truncate_value(value: &Value) -> Value {
    let json = value.to_string();
    if json.len() <= MAX_VALUE_BYTES {
        return value.clone();
    }
    truncate_text(value.as_str().unwrap_or(&json), MAX_VALUE_BYTES).into()
}
