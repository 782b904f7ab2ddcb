//! `dsh-eval prune`, `audit` and `units`

use anyhow::Result;
use dsh_eval_core::text::format_count;
use dsh_eval_proto::v1::{ListAuditRequest, ListAuditResponse, PruneRequest, SweepUnitsRequest};
use indicatif::DecimalBytes;
use jiff::Timestamp;

use crate::{client::Session, terminal::TextTable};

/// The arguments of `dsh-eval prune`.
#[derive(clap::Args)]
pub struct PruneOptions {
    /// Prune only the runs that were closed at least this many days ago
    #[arg(long, value_name = "DAYS")]
    older_than: u32,
    /// Show what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
}

/// The arguments of `dsh-eval audit`.
#[derive(clap::Args)]
pub struct AuditOptions {
    /// The number of entries to show
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: i32,
    /// Continue from the nextCursor of an earlier result
    #[arg(long)]
    cursor: Option<String>,
}

/// The arguments of `dsh-eval units`.
#[derive(clap::Args)]
pub struct UnitsOptions {
    /// Remove the containers
    #[arg(long)]
    remove: bool,
}

/// Removes the workspaces and transcripts of old runs, and prints the space that this frees.
pub async fn prune_runs(session: &Session, options: PruneOptions) -> Result<()> {
    if !options.dry_run {
        session.require_person()?;
    }
    let request = PruneRequest {
        older_than_days: options.older_than,
        dry_run: options.dry_run,
    };
    let response = session.call_method(request).await?;

    let action = if options.dry_run {
        "Would free up to"
    } else {
        "Freed"
    };
    session.output.print_message(&response, |response| {
        format!(
            "{action} {} in {}.\n{}",
            DecimalBytes(response.bytes),
            format_count(response.runs.len(), "run"),
            response.runs.join("\n")
        )
    });
    Ok(())
}

/// Prints one page of the audit log.
pub async fn list_audit_entries(session: &Session, options: AuditOptions) -> Result<()> {
    let request = ListAuditRequest {
        limit: Some(options.limit),
        cursor: options.cursor.unwrap_or_default(),
    };
    let page = session.call_method(request).await?;
    session.output.print_message(&page, format_audit_page);
    Ok(())
}

/// Prints the retained containers, and removes them if `options` says so.
pub async fn sweep_units(session: &Session, options: UnitsOptions) -> Result<()> {
    let request = SweepUnitsRequest {
        remove_kept: options.remove,
    };
    let response = session.call_method(request).await?;

    let name_header = if options.remove {
        "Removed"
    } else {
        "Container"
    };
    session.output.print_message(&response, |response| {
        let mut table = TextTable::new(&[name_header, "Run", "Cell"]);
        for unit in &response.kept {
            table.add_row(&[&unit.name, &unit.run, &unit.cell]);
        }
        table.into_text()
    });
    Ok(())
}

fn format_audit_page(page: &ListAuditResponse) -> String {
    let mut table = TextTable::new(&["When", "Via", "Verb", "Of", "Outcome"]);
    for entry in &page.entries {
        let time = Timestamp::from_millisecond(entry.at).unwrap_or_default();
        table.add_row(&[
            &format!("{time:.0}"),
            &entry.via,
            &entry.verb,
            &entry.subject,
            entry.outcome(),
        ]);
    }
    table.into_text()
}
