//! `dsh-eval conditions diff` and `hash`

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use dsh_eval_core::contract::{condition, diagnostic::Findings, hash::hash_condition};
use dsh_eval_proto::{
    json::from_proto_value,
    v1::{ConditionDiff, ListConditionsRequest, list_conditions_response::View},
};
use serde_json::json;

use crate::{
    client::Session, commands::paging::PAGE_SIZE, documents::read_document, terminal::TextTable,
};

/// Prints the fields in which two conditions of the library differ.
pub async fn print_diff(session: &Session, first_id: &str, second_id: &str) -> Result<()> {
    let diff = fetch_diff(session, first_id, second_id).await?;
    session.output.print_message(&diff, format_diff);
    Ok(())
}

/// Prints the hash of a condition file, or of a condition in the library.
pub async fn print_hash(session: &Session, file_or_id: &str) -> Result<()> {
    let path = Path::new(file_or_id);
    let hash = if path.is_file() || file_or_id.contains('/') {
        hash_file(path)?
    } else {
        fetch_hash(session, file_or_id).await?
    };
    session.output.print_result(&json!({"sha": hash}), &hash);
    Ok(())
}

async fn fetch_diff(session: &Session, first_id: &str, second_id: &str) -> Result<ConditionDiff> {
    let request = ListConditionsRequest {
        diff: vec![first_id.into(), second_id.into()],
        limit: Some(PAGE_SIZE),
        ..Default::default()
    };
    match session.call_method(request).await?.view {
        Some(View::Diff(diff)) => Ok(diff),
        _ => bail!("the service sent no comparison"),
    }
}

async fn fetch_hash(session: &Session, id: &str) -> Result<String> {
    // Comparing a condition with itself returns its hash without listing the library.
    let diff = fetch_diff(session, id, id).await?;
    let hash = diff.a.and_then(|side| side.sha);
    hash.with_context(|| format!("condition {id} has errors, and so no hash"))
}

fn hash_file(path: &Path) -> Result<String> {
    let document = read_document(path)?;
    let declaration = dsh_eval_document::parse_file(&document.name, &document.content)
        .map_err(|error| anyhow!("{} {error}", path.display()))?;

    let mut findings = Findings::default();
    if condition::check_declaration(&document.name, &declaration, &mut findings).is_none() {
        let mut message = format!("{} has errors, and so no hash:", path.display());
        for error in &findings.errors {
            message += &format!("\n  {}: {}", error.code, error.message);
        }
        bail!(message);
    }
    Ok(hash_condition(&declaration))
}

fn format_diff(diff: &ConditionDiff) -> String {
    if diff.differences.is_empty() {
        return "They are identical.".into();
    }

    let first_id = diff.a.as_ref().map_or_default(|side| side.id.as_str());
    let second_id = diff.b.as_ref().map_or_default(|side| side.id.as_str());
    let format_value = |value| match value {
        Some(value) => from_proto_value(value).to_string(),
        None => "(absent)".into(),
    };

    let mut table = TextTable::new(&["FIELD", first_id, second_id]);
    for difference in &diff.differences {
        table.add_row(&[
            &difference.path,
            &format_value(difference.a.clone()),
            &format_value(difference.b.clone()),
        ]);
    }
    table.into_text()
}
