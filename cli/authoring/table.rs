//! Creates a task from each row of a table: CSV as spreadsheets save it, or JSON lines.

use std::{collections::HashMap, fs, path::Path};

use anyhow::{Result, anyhow, bail, ensure};
use dsh_eval_core::contract::ids::{ID_RULE, is_id};
use serde_json::json;

use super::{
    rows::{self, Column, Row},
    set_builder::{ImportSummary, SetBuilder},
};

const MAX_TABLE_BYTES: u64 = 256 << 20;
const ANSWER_PROMPT: &str = "Reply with the answer alone, and nothing else.";

/// What a table's check column holds.
#[derive(Clone, Copy, PartialEq)]
pub enum CheckKind {
    /// The text that the subject's reply must equal.
    ExpectedAnswer,
    /// A shell command that must succeed in the workspace.
    TestCommand,
}

/// The names of a table's columns.
pub struct TableOptions<'a> {
    pub prompt_column: &'a str,
    pub check_column: &'a str,
    pub check_kind: CheckKind,
    /// If it is `None`, a column named `id` is used if there is one.
    pub id_column: Option<&'a str>,
    /// If it is `None`, a column named `cluster` is used if there is one.
    pub cluster_column: Option<&'a str>,
}

/// Writes a task for each row of the table at `path`.
pub fn import_table(
    builder: &mut SetBuilder,
    path: &Path,
    options: &TableOptions,
) -> Result<ImportSummary> {
    let rows = read_rows(path, options)?;

    if options.check_kind == CheckKind::ExpectedAnswer {
        builder.write_text("visible/prompts/solve.md", ANSWER_PROMPT)?;
        builder.write_text("verify/probes/expected.sh", include_str!("expected.sh"))?;
    }

    let digit_count = rows.len().to_string().len();
    let mut lines_by_id = HashMap::new();
    for (task_number, row) in (1..).zip(&rows) {
        let line = row.line_number;
        let [prompt, check, id, cluster] = &row.values;
        let prompt = prompt.as_deref().unwrap_or_default();
        let check = check.as_deref().unwrap_or_default();

        let id = id
            .clone()
            .unwrap_or_else(|| format!("task-{task_number:0digit_count$}"));
        ensure!(is_id(&id), "line {line}: {id:?} is not an id: {ID_RULE}");
        // Some file systems are case-insensitive.
        if let Some(earlier_line) = lines_by_id.insert(id.to_lowercase(), line) {
            bail!("lines {earlier_line} and {line} both have the id {id}");
        }

        match options.check_kind {
            CheckKind::TestCommand => {
                let metadata = json!({"cluster": cluster, "testCommand": check});
                builder.write_task(&id, prompt, metadata)?;
            }
            CheckKind::ExpectedAnswer => {
                builder.write_task(&id, prompt, json!({"cluster": cluster}))?;
                builder.write_text(&format!("items/{id}/verify/expected.txt"), check)?;
                builder.write_text(&format!("items/{id}/grading/reference/solve.md"), check)?;
            }
        }
    }

    Ok(ImportSummary {
        task_count: rows.len(),
        notes: Vec::new(),
    })
}

/// Reads the prompt, check, id and cluster of each row.
fn read_rows(path: &Path, options: &TableOptions) -> Result<Vec<Row<4>>> {
    ensure!(
        path.metadata()?.len() <= MAX_TABLE_BYTES,
        "it is larger than the limit of {} MiB",
        MAX_TABLE_BYTES >> 20
    );
    let bytes = fs::read(path)?;
    let text = dsh_eval_document::decode_text(&bytes)
        .map_err(|error| anyhow!("it {error}: save it as CSV UTF-8"))?;

    let columns = [
        Column {
            name: options.prompt_column,
            is_required: true,
        },
        Column {
            name: options.check_column,
            is_required: true,
        },
        Column {
            name: options.id_column.unwrap_or("id"),
            is_required: options.id_column.is_some(),
        },
        Column {
            name: options.cluster_column.unwrap_or("cluster"),
            is_required: options.cluster_column.is_some(),
        },
    ];
    rows::parse_rows(&text, &columns)
}
