//! `dsh-eval list`

use anyhow::{Result, bail};
use dsh_eval_proto::{
    json::JsonEnum,
    v1::{ExperimentPage, ExperimentRow, ListCellsRequest, list_cells_response::View},
};

use super::{paging::RowLimit, status::format_progress};
use crate::{client::Session, terminal::TextTable};

/// Prints the experiments and their runs.
pub async fn list_experiments(session: &Session, row_limit: RowLimit) -> Result<()> {
    let mut listing = ExperimentPage::default();
    while let Some(page_size) = row_limit.get_next_page_size(listing.rows.len()) {
        let request = ListCellsRequest {
            limit: Some(page_size),
            cursor: listing.next_cursor.take().unwrap_or_default(),
            ..Default::default()
        };
        let Some(View::Experiments(page)) = session.call_method(request).await?.view else {
            bail!("the service sent no experiments");
        };

        listing.rows.extend(page.rows);
        listing.notes.extend(page.notes);
        listing.next_cursor = page.next_cursor;
        if listing.next_cursor.is_none() {
            break;
        }
    }

    session.output.print_message(&listing, format_listing);
    Ok(())
}

fn format_listing(listing: &ExperimentPage) -> String {
    if listing.rows.is_empty() && listing.notes.is_empty() {
        return "There is no experiment yet. Ask your agent to draft one, or use `dsh-eval draft`."
            .into();
    }

    let mut table = TextTable::new(&[
        "EXPERIMENT",
        "RUN",
        "STATUS",
        "CELLS",
        "CONDITIONS",
        "DATASET",
        "NAME",
    ]);
    for row in &listing.rows {
        table.add_row(&[
            row.experiment_id(),
            row.run_id(),
            row.status().to_json_name(),
            &format_progress(row.progress),
            &row.conditions.join(", "),
            &format_dataset(row),
            &row.name,
        ]);
    }
    table.into_text() + &listing.notes.join("\n")
}

fn format_dataset(row: &ExperimentRow) -> String {
    let Some(snapshot) = &row.snapshot else {
        return String::new();
    };
    format!(
        "{}/{} at {:.7}",
        snapshot.registry(),
        snapshot.dataset_id(),
        snapshot.commit()
    )
}
