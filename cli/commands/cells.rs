//! `dsh-eval cells`

use anyhow::{Result, bail};
use dsh_eval_proto::{
    json::JsonEnum,
    v1::{Bucket, Cell, CellPage, ListCellsRequest, list_cells_response::View},
};

use super::{
    arguments::{RunArgument, create_enum_parser},
    experiments,
    paging::RowLimit,
};
use crate::{client::Session, terminal::TextTable};

const BUCKETS: [Bucket; 5] = [
    Bucket::Ready,
    Bucket::Scheduled,
    Bucket::Blocked,
    Bucket::Active,
    Bucket::Done,
];

/// The arguments of `dsh-eval cells`.
#[derive(clap::Args)]
pub struct CellsOptions {
    #[command(flatten)]
    target: RunArgument,
    /// Show only the cells in this bucket
    #[arg(long, value_parser = create_enum_parser(&BUCKETS))]
    bucket: Option<Bucket>,
    /// Show only the cells of this task
    #[arg(long)]
    task: Option<String>,
    /// Show only the cells of this condition
    #[arg(long)]
    condition: Option<String>,
    #[command(flatten)]
    row_limit: RowLimit,
}

/// Prints the cells of a run that match `options`.
pub async fn list_cells(session: &Session, options: CellsOptions) -> Result<()> {
    let filter = ListCellsRequest {
        run_id: experiments::resolve_run_id(session, &options.target.run).await?,
        bucket: options.bucket.unwrap_or_default().into(),
        task: options.task.unwrap_or_default(),
        condition: options.condition.unwrap_or_default(),
        ..Default::default()
    };
    let listing = fetch_cells(session, filter, options.row_limit).await?;

    session.output.print_message(&listing, |listing| {
        let table = format_cells(&listing.cells);
        format!(
            "{table}{} of {} cells match.",
            listing.matched, listing.total
        )
    });
    Ok(())
}

/// Fetches the cells that match `filter`, and merges their pages into one.
pub async fn fetch_cells(
    session: &Session,
    filter: ListCellsRequest,
    row_limit: RowLimit,
) -> Result<CellPage> {
    let mut listing = CellPage::default();
    while let Some(page_size) = row_limit.get_next_page_size(listing.cells.len()) {
        let request = ListCellsRequest {
            limit: Some(page_size),
            cursor: listing.next_cursor.take().unwrap_or_default(),
            ..filter.clone()
        };
        let Some(View::Cells(page)) = session.call_method(request).await?.view else {
            bail!("the service sent no cells");
        };

        listing.cells.extend(page.cells);
        listing = CellPage {
            cells: listing.cells,
            ..page
        };
        if listing.next_cursor.is_none() {
            break;
        }
    }
    Ok(listing)
}

/// Formats `cells` as a table. An unknown score is shown as a dash, never as zero.
pub fn format_cells(cells: &[Cell]) -> String {
    let mut table = TextTable::new(&["CELL", "STATE", "BUCKET", "ATTEMPT", "OUTCOME", "SCORE", ""]);
    for cell in cells {
        let score = match cell.score {
            Some(score) => format!("{score:.3}"),
            None => "-".into(),
        };
        table.add_row(&[
            &cell.mission_id,
            &cell.state,
            cell.bucket().to_json_name(),
            &cell.attempt.to_string(),
            cell.outcome().to_json_name(),
            &score,
            cell.detail(),
        ]);
    }
    table.into_text()
}
