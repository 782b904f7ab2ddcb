//! `dsh-eval conditions add`, `list` and `provision`

use std::path::PathBuf;

use anyhow::{Result, bail};
use dsh_eval_proto::{
    json::JsonEnum,
    v1::{
        AddConditionsRequest, ConditionEntry, Library, ListConditionsRequest,
        ProvisionConditionsRequest, list_conditions_response::View,
    },
};

use crate::{
    client::Session, commands::paging::PAGE_SIZE, documents::read_document, terminal::TextTable,
};

/// Adds the condition files at `paths` to the library.
pub async fn add_conditions(session: &Session, paths: &[PathBuf], replace: bool) -> Result<()> {
    let mut conditions = Vec::new();
    for path in paths {
        conditions.push(read_document(path)?);
    }

    let request = AddConditionsRequest {
        conditions,
        replace,
    };
    let response = session.call_method(request).await?;
    session.output.print_message(&response, |response| {
        format_conditions(&response.conditions)
    });
    Ok(())
}

/// Prints every condition of the library.
pub async fn list_conditions(session: &Session) -> Result<()> {
    let library = fetch_library(session).await?;
    session.output.print_message(&library, |library| {
        format_conditions(&library.conditions) + &library.notes.join("\n")
    });
    Ok(())
}

/// Provisions the conditions `ids`, and prints their new status.
pub async fn provision_conditions(session: &Session, ids: Vec<String>) -> Result<()> {
    let response = session
        .call_method(ProvisionConditionsRequest { ids })
        .await?;
    session.output.print_message(&response, |response| {
        format_conditions(&response.conditions) + &response.notes.join("\n")
    });
    Ok(())
}

/// Formats `conditions` as a table, or as an empty string if there are none.
pub fn format_conditions(conditions: &[ConditionEntry]) -> String {
    if conditions.is_empty() {
        return String::new();
    }

    let mut table = TextTable::new(&[
        "CONDITION",
        "HARNESS",
        "MODEL",
        "EFFORT",
        "HASH",
        "STATUS",
        "",
    ]);
    for entry in conditions {
        table.add_row(&[
            &entry.id,
            entry
                .harness
                .as_ref()
                .map_or_default(|harness| harness.name()),
            entry
                .model
                .as_ref()
                .map_or_default(|model| model.declared()),
            entry.reasoning(),
            &format!("{:.12}", entry.sha()),
            entry.status().to_json_name(),
            get_main_finding(entry),
        ]);
    }
    table.into_text()
}

fn get_main_finding(entry: &ConditionEntry) -> &str {
    match entry.errors.first().or(entry.warnings.last()) {
        Some(finding) if finding.code == "LOCK_MISSING" => "not provisioned yet",
        Some(finding) => &finding.message,
        None => "",
    }
}

/// Fetches all pages of the library, and merges them into one.
async fn fetch_library(session: &Session) -> Result<Library> {
    let mut library = Library::default();
    loop {
        let request = ListConditionsRequest {
            limit: Some(PAGE_SIZE),
            cursor: library.next_cursor.unwrap_or_default(),
            ..Default::default()
        };
        let Some(View::Library(page)) = session.call_method(request).await?.view else {
            bail!("the service sent no library");
        };

        library.conditions.extend(page.conditions);
        library = Library {
            conditions: library.conditions,
            ..page
        };
        if library.next_cursor.is_none() {
            return Ok(library);
        }
    }
}
