//! The audit trail.

use dsh_eval_core::{error::Result, model::audit::AuditEntry};
use dsh_eval_proto::v1 as proto;
use dsh_eval_view::page::{self, PageLimit};

use crate::store::Db;

/// Returns one page of the audit trail, newest first.
pub fn list_entries(
    db: &Db,
    request: &proto::ListAuditRequest,
) -> Result<proto::ListAuditResponse> {
    let page = PageLimit::new(request.limit)?;
    let cursor_key: i64 = page::parse_cursor(&request.cursor)?;
    let end_key = if cursor_key > 0 { cursor_key } else { i64::MAX };

    let rows = db.list_audit_entries_before(end_key, page.get_fetch_count())?;
    Ok(page.build_response(
        &rows,
        |row| row.key.to_string(),
        |rows, next_cursor| proto::ListAuditResponse {
            entries: rows
                .iter()
                .map(|row| to_audit_message(row.entry.clone()))
                .collect(),
            next_cursor,
        },
    ))
}

fn to_audit_message(entry: AuditEntry) -> proto::AuditEntry {
    proto::AuditEntry {
        at: entry.at,
        via: entry.interface,
        verb: entry.operation,
        subject: entry.target,
        trace_id: entry.trace_id,
        outcome: entry.outcome,
    }
}
