//! `dsh-eval validate`

use std::{path::Path, process::ExitCode};

use anyhow::Result;
use dsh_eval_core::{
    contract::{
        condition,
        diagnostic::Findings,
        lock::{self, Lock},
        plan::{self, PlanDocument},
        verdict::{self, Verdict},
    },
    text::format_count,
    validation::{local, plan::Validation},
};
use dsh_eval_proto::v1::{
    Diagnostic, Document, ValidatePlanFileRequest, ValidatePlanRequest, ValidatePlanResponse,
};
use dsh_eval_view::validation::build_full_response;

use super::{exit_code, paging::PAGE_SIZE};
use crate::{client::Session, documents::read_document, terminal::collapse_whitespace};

/// The arguments of `dsh-eval validate`.
#[derive(clap::Args)]
pub struct ValidateOptions {
    /// An experiment id, or a JSON or YAML file. An experiment, or a plan that names a
    /// registration, needs the service
    #[arg(value_name = "EXPERIMENT|FILE")]
    target: String,
}

/// Prints the findings about an experiment or a file. The exit code is 1 if there are errors.
pub async fn validate_target(session: &Session, options: ValidateOptions) -> Result<ExitCode> {
    // No experiment id contains a dot or a slash.
    let path = Path::new(&options.target);
    let validation = if options.target.contains(['.', '/']) || path.is_file() {
        validate_file(session, path).await?
    } else {
        validate_experiment(session, &options.target).await?
    };

    session.output.print_message(&validation, format_validation);
    Ok(exit_code::from_success(validation.ok))
}

async fn validate_experiment(session: &Session, id: &str) -> Result<ValidatePlanResponse> {
    let mut validation = ValidatePlanResponse::default();
    loop {
        let request = ValidatePlanRequest {
            experiment: id.into(),
            limit: Some(PAGE_SIZE),
            cursor: validation.next_cursor.unwrap_or_default(),
        };
        let page = session.call_method(request).await?;

        validation.errors.extend(page.errors);
        validation.warnings.extend(page.warnings);
        validation = ValidatePlanResponse {
            errors: validation.errors,
            warnings: validation.warnings,
            ..page
        };
        if validation.next_cursor.is_none() {
            return Ok(validation);
        }
    }
}

/// Validates a file by its `schema`. A file of any other schema is validated as a plan.
async fn validate_file(session: &Session, path: &Path) -> Result<ValidatePlanResponse> {
    let mut findings = Findings::default();
    let document = match read_document(path) {
        Ok(document) => document,
        Err(error) => {
            findings.add_error("PLAN_UNREADABLE", format!("{error:#}"));
            return build_response(plan::SCHEMA_NAME, findings);
        }
    };
    let value = match dsh_eval_document::parse_file(&document.name, &document.content) {
        Ok(value) => value,
        Err(error) => {
            findings.add_error("PLAN_MALFORMED", format!("{} {error}", document.name));
            return build_response(plan::SCHEMA_NAME, findings);
        }
    };

    let schema = value["schema"].as_str().unwrap_or_default();
    match schema {
        condition::SCHEMA_NAME => {
            condition::check_declaration(&document.name, &value, &mut findings);
        }
        lock::SCHEMA_NAME => {
            for violation in Lock::from_json(&value).err().unwrap_or_default() {
                findings.add_error("LOCK_MALFORMED", violation);
            }
        }
        verdict::SCHEMA_NAME => {
            for violation in Verdict::from_json(&value).err().unwrap_or_default() {
                findings.add_error("VERDICT_INVALID", violation);
            }
        }
        _ => return validate_plan(session, path, document, PlanDocument(value)).await,
    }
    build_response(schema, findings)
}

/// Only the service can resolve a registration. A plan in the old layout, which names a local
/// directory instead, is validated here.
async fn validate_plan(
    session: &Session,
    path: &Path,
    document: Document,
    plan: PlanDocument,
) -> Result<ValidatePlanResponse> {
    plan.require_within_limits()?;
    if plan.get_text("/dataset/registry").is_none() {
        return Ok(build_full_response(
            &local::validate_local_plan(&plan, path)?,
            &[],
        )?);
    }

    if let Err(error) = session.check_connection().await {
        let path = path.display();
        return Err(error.context(format!(
            "{path} names a registration, so only the service can validate it"
        )));
    }
    let request = ValidatePlanFileRequest {
        plan: Some(document),
    };
    Ok(session
        .call_method(request)
        .await?
        .validation
        .unwrap_or_default())
}

fn build_response(schema: &str, findings: Findings) -> Result<ValidatePlanResponse> {
    let validation = Validation {
        findings,
        ..Validation::default()
    };
    Ok(ValidatePlanResponse {
        schema: schema.into(),
        ..build_full_response(&validation, &[])?
    })
}

fn format_validation(validation: &ValidatePlanResponse) -> String {
    let mut text = String::new();
    for error in &validation.errors {
        text += &format_finding("error", error);
    }
    for blocker in &validation.blockers {
        text += &format_finding("blocker", blocker);
    }

    // A warning that is also a blocker is listed and counted only as a blocker.
    let mut warning_count = validation.warnings_total;
    for warning in &validation.warnings {
        if validation.blockers.contains(warning) {
            warning_count -= 1;
        } else {
            text += &format_finding("warn", warning);
        }
    }

    let conclusion = if !validation.ok {
        "Not valid"
    } else if validation.blockers_total > 0 {
        "Valid, but it cannot start yet"
    } else {
        "Valid"
    };
    text += &format!(
        "{conclusion}: {}, {}, {}.",
        format_count(validation.errors_total, "error"),
        format_count(validation.blockers_total, "blocker"),
        format_count(warning_count, "warning"),
    );

    if let Some(forecast) = &validation.forecast {
        text += &format!(
            "\n{}. {}",
            format_count(forecast.cells, "cell"),
            forecast.summary
        );
    }
    text
}

fn format_finding(severity: &str, finding: &Diagnostic) -> String {
    let message = collapse_whitespace(&finding.message);
    format!("{severity} {}: {message}\n", finding.code)
}
