//! Converts a plan's validation to proto messages.

use std::sync::Arc;

use dsh_eval_core::{
    contract::{
        diagnostic::Diagnostic,
        lock::{Capabilities, Lock},
        plan,
        readiness::Readiness,
        resolved::ResolvedCondition,
    },
    error::Result,
    validation::plan::Validation,
};
use dsh_eval_proto::v1::{
    self as proto,
    validate_plan_response::{Resolution, resolution},
};

use crate::{
    page::PageLimit,
    truncation::{convert_first, truncate_field},
};

const MAX_LISTED_BLOCKERS: usize = 5;

/// With more conditions than this, their measurements alone would fill a page, so the response
/// omits them. `eval_conditions` still returns them.
const MAX_CONDITIONS_WITH_MEASUREMENTS: usize = 8;

/// Builds the response for a validation, as one page of the maximum size.
pub fn build_full_response(
    validation: &Validation,
    blockers: &[Diagnostic],
) -> Result<proto::ValidatePlanResponse> {
    Ok(build_response_page(validation, blockers, PageLimit::MAX, 0))
}

/// Builds one page of the response for a validation. The paged list is the errors followed by
/// the warnings, and the page begins at `start_index` of that list.
pub fn build_response_page(
    validation: &Validation,
    blockers: &[Diagnostic],
    page_limit: PageLimit,
    start_index: usize,
) -> proto::ValidatePlanResponse {
    let errors = &validation.findings.errors;
    let warnings = &validation.findings.warnings;
    let base_response = build_base_response(validation, blockers);

    let rows: Vec<FindingRow> = errors
        .iter()
        .chain(warnings)
        .enumerate()
        .skip(start_index)
        .take(page_limit.get_fetch_count())
        .map(|(index, diagnostic)| FindingRow { index, diagnostic })
        .collect();

    let get_cursor = |row: &FindingRow| (row.index + 1).to_string();
    page_limit.build_response(&rows, get_cursor, |rows, next_cursor| {
        let mut response = base_response.clone();
        response.next_cursor = next_cursor;
        for row in rows {
            let message = to_diagnostic_message(row.diagnostic);
            if row.index < errors.len() {
                response.errors.push(message);
            } else {
                response.warnings.push(message);
            }
        }
        response
    })
}

/// Converts a finding to its proto message.
pub fn to_diagnostic_message(diagnostic: &Diagnostic) -> proto::Diagnostic {
    proto::Diagnostic {
        code: diagnostic.code.clone(),
        message: diagnostic.message.clone(),
        condition: diagnostic.condition.clone(),
    }
}

/// Converts a lock's provisioning record, if it has one, to its proto message.
pub fn to_provisioned_message(lock: &Lock) -> Option<proto::Provisioned> {
    let record = lock.provisioned.as_ref()?;
    let truncate = |text: &Option<String>| text.as_deref().map(truncate_field);

    Some(proto::Provisioned {
        at: record.at.as_f64().unwrap_or_default() as i64,
        cli_version: truncate(&record.cli_version),
        effective: Some(proto::provisioned::Effective {
            model: truncate(&record.effective.model),
            reasoning_effort: truncate(&record.effective.reasoning_effort),
            permissions: truncate(&record.effective.permissions),
            endpoint: truncate(&record.effective.endpoint),
        }),
        preset: truncate(&record.preset),
        capabilities: lock.capabilities().map(to_capabilities_message),
    })
}

/// Converts a lock's measured capabilities to their proto message.
pub fn to_capabilities_message(capabilities: &Capabilities) -> proto::Capabilities {
    let snapshot = capabilities.snapshot.as_ref();
    proto::Capabilities {
        sha: capabilities.sha.clone(),
        preset: capabilities.preset.as_deref().map(truncate_field),
        source: capabilities.source.clone(),
        snapshot: snapshot.map(|files| proto::capabilities::Files {
            sha: files.sha.clone(),
        }),
    }
}

/// Converts a condition's readiness to its proto enum.
pub fn to_readiness_message(readiness: Readiness) -> proto::Readiness {
    match readiness {
        Readiness::Ready => proto::Readiness::Ready,
        Readiness::Unready => proto::Readiness::Unready,
        Readiness::Missing => proto::Readiness::Missing,
    }
}

/// A finding, with its index in the list of errors followed by warnings.
struct FindingRow<'a> {
    index: usize,
    diagnostic: &'a Diagnostic,
}

/// Builds the fields that are the same on every page.
fn build_base_response(
    validation: &Validation,
    blockers: &[Diagnostic],
) -> proto::ValidatePlanResponse {
    let includes_measurements = validation.conditions().count() <= MAX_CONDITIONS_WITH_MEASUREMENTS;
    let to_resolution = |condition: &Arc<ResolvedCondition>| Resolution {
        id: condition.id.clone(),
        sha: condition.sha.clone(),
        lock: condition
            .lock
            .as_ref()
            .map(|lock| to_lock_message(lock, includes_measurements)),
        status: to_readiness_message(condition.status).into(),
    };

    proto::ValidatePlanResponse {
        schema: plan::SCHEMA_NAME.into(),
        ok: validation.is_valid(),
        errors_total: validation.findings.errors.len() as u32,
        warnings_total: validation.findings.warnings.len() as u32,
        blockers: convert_first(blockers, MAX_LISTED_BLOCKERS, to_diagnostic_message),
        blockers_total: blockers.len() as u32,
        conditions: validation.subjects.iter().map(to_resolution).collect(),
        judges: validation.judges.iter().map(to_resolution).collect(),
        ..Default::default()
    }
}

fn to_lock_message(lock: &Lock, includes_measurements: bool) -> resolution::Lock {
    let mut message = resolution::Lock {
        sha: lock.sha.clone(),
        home_sha: lock.home_sha().map(str::to_owned),
        ..Default::default()
    };
    if includes_measurements {
        message.capabilities = lock.capabilities().map(to_capabilities_message);
        message.provisioned = to_provisioned_message(lock);
    }
    message
}
