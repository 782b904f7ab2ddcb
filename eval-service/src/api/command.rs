//! `/eval`: a person's commands inside an agent host. Typing `run` is the approval, like
//! `dsh-eval run --yes`.

use clap::Parser;
use dsh_eval_core::{
    error::{Error, ErrorKind, Result},
    reason::Reason,
};
use dsh_eval_proto::{
    json::JsonEnum,
    v1::{self as proto, get_experiment_response::View, review::Severity},
};
use tonic::Status;

use super::{
    call::Call, call_class::CallClass, handler::Handler, service::Service, status::to_status,
};
use crate::{
    design::provision,
    projection::{detail, plans},
    runner::{
        approval::{self, Proposal, RunOptions},
        control,
    },
};

const MAX_REVIEW_CHECKS: usize = 10;

#[derive(Parser)]
#[command(name = "/eval", override_usage = "/eval <COMMAND>")]
#[command(no_binary_name = true, color = clap::ColorChoice::Never)]
enum Command {
    /// Approve an experiment and start a run
    Run {
        experiment: String,
        /// Show the review, and start nothing
        #[arg(long)]
        dry_run: bool,
        /// Cells at a time
        #[arg(long, value_name = "N")]
        concurrency: Option<u32>,
        /// Run only the first cells of the seeded order
        #[arg(long, value_name = "N")]
        max_cells: Option<u32>,
        /// Pause at this many tokens
        #[arg(long, value_name = "N")]
        max_tokens: Option<u64>,
        /// Run even though the service's machine cannot confine the subjects
        #[arg(long)]
        unconfined: bool,
    },
    /// Show how an experiment or a run stands
    Status { run: String },
    /// Stop a run
    Cancel { run: String },
    /// Release the cells that were archived without a verdict and now have one
    Finalize { run: String },
    /// Provision conditions
    #[command(subcommand)]
    Conditions(Conditions),
}

#[derive(clap::Subcommand)]
enum Conditions {
    /// Check that every field can reach its subject, and lock the conditions
    Provision {
        #[arg(required = true)]
        ids: Vec<String>,
    },
}

/// Parses and runs a command line. A usage error or a refusal is a response, not an `Err`.
pub async fn run_command(
    handler: &Handler,
    call: Call,
    line: &str,
) -> Result<proto::RunCommandResponse, Status> {
    let command = match Command::try_parse_from(line.split_whitespace()) {
        Ok(command) => command,
        Err(usage) => {
            return Ok(proto::RunCommandResponse {
                text: usage.to_string().trim_end().into(),
                is_error: usage.use_stderr() && !line.trim().is_empty(),
            });
        }
    };

    let class = command.get_class();
    let mut command_permit = None;
    if class != CallClass::Control {
        let permit = handler.command_limit.clone().try_acquire_owned();
        command_permit = Some(permit.map_err(|_| create_overloaded_status())?);
    }

    let operation = move |service: &Service| {
        let _command_permit = command_permit;
        to_response(execute_command(service, command))
    };
    call.with_class(class).run_blocking(operation).await
}

/// Whether `line` is a valid command that could change something.
pub fn is_mutating(line: &str) -> bool {
    let command = Command::try_parse_from(line.split_whitespace());
    command.is_ok_and(|command| command.get_class() != CallClass::Read)
}

impl Command {
    fn get_class(&self) -> CallClass {
        match self {
            Self::Cancel { .. } => CallClass::Control,
            Self::Status { .. } | Self::Run { dry_run: true, .. } => CallClass::Read,
            Self::Run { .. } | Self::Finalize { .. } | Self::Conditions(_) => CallClass::Operation,
        }
    }
}

fn create_overloaded_status() -> Status {
    to_status(Error::Refused {
        kind: ErrorKind::ResourceExhausted,
        reason: Reason::Overloaded,
        message: "the service has too many calls at once: try again shortly".into(),
    })
}

fn to_response(result: Result<String>) -> Result<proto::RunCommandResponse> {
    match result {
        Ok(text) => Ok(proto::RunCommandResponse {
            text: text.trim_end().into(),
            is_error: false,
        }),
        Err(Error::Refused {
            reason, message, ..
        }) => Ok(proto::RunCommandResponse {
            text: format!("{message} [{reason}]"),
            is_error: true,
        }),
        Err(fault) => Err(fault),
    }
}

fn execute_command(service: &Service, command: Command) -> Result<String> {
    match command {
        Command::Run {
            experiment,
            dry_run,
            concurrency,
            max_cells,
            max_tokens,
            unconfined,
        } => {
            let options = RunOptions {
                concurrency,
                max_cells,
                external: false,
                unconfined,
                max_tokens,
                keep_units: false,
            };
            let proposal = Proposal::load(&service.runner, &experiment, options)?;
            let review = format_review(
                service
                    .store
                    .read(|db| plans::describe_proposal(db, &proposal))?,
            );
            if dry_run {
                return Ok(format!("{review}\nNothing was started."));
            }

            let run =
                approval::start_run(&service.runner, &experiment, options, &proposal.approval)?;
            let run_id = run.id;
            Ok(format!(
                "{review}\nStarted {run_id}. Follow it with /eval status {run_id}, \
                 or stop it with /eval cancel {run_id}."
            ))
        }
        Command::Status { run } => describe_status(service, run),
        Command::Cancel { run } => match control::cancel_run(&service.runner, &run)? {
            Some(run_id) => Ok(format!("Cancelled {run_id}. Finished cells are kept.")),
            None => Ok("Cancelled before any cell was run.".into()),
        },
        Command::Finalize { run } => {
            let counts = control::finalize_run(&service.store, &run)?;
            Ok(format!(
                "{}: {} released, {} refused for want of a verdict or a workspace, {} skipped.",
                counts.run_id, counts.released, counts.refused, counts.skipped
            ))
        }
        Command::Conditions(Conditions::Provision { ids }) => {
            let notes =
                provision::provision_conditions(&service.host, &service.visibility, &ids)?.notes;
            Ok(format!(
                "Provisioned {}.\n{}",
                ids.join(", "),
                notes.join("\n")
            ))
        }
    }
}

fn format_review(response: proto::ReviewRunResponse) -> String {
    let review = response.review.unwrap_or_default();
    let forecast = review.forecast.unwrap_or_default();
    let mut lines = vec![format!(
        "{}: {} cells. {}",
        response.name, response.cells, forecast.summary
    )];

    for subject in &response.subjects {
        let role = if subject.judge { "judge " } else { "" };
        lines.push(format!(
            "- {role}{}: {}, model {}, endpoint {}, permissions {}",
            subject.id,
            subject.harness(),
            subject.model(),
            subject.endpoint(),
            subject.permissions()
        ));
    }

    let blocking_checks = review
        .checks
        .iter()
        .filter(|check| matches!(check.severity(), Severity::Error | Severity::Blocker));
    for check in blocking_checks.take(MAX_REVIEW_CHECKS) {
        lines.push(format!("{}: {}", check.code, check.message));
    }
    lines.join("\n")
}

/// Describes the run `id`, or the newest run of the experiment `id`.
fn describe_status(service: &Service, id: String) -> Result<String> {
    let response = service.store.read(|db| {
        let request = proto::GetExperimentRequest {
            run_id: db.find_run(&id)?.map_or_default(|run| run.id),
            experiment: id,
            limit: Some(1),
            ..Default::default()
        };
        detail::get_experiment(&service.planner, &service.results, db, &request)
    })?;
    let Some(View::Detail(detail)) = response.view else {
        return Ok(String::new());
    };

    let row = detail.experiment.unwrap_or_default();
    let progress = row.progress.map_or_default(|progress| {
        format!(
            ", {} of {} cells finished in {}",
            progress.done,
            progress.total,
            row.run_id()
        )
    });
    let mut lines = vec![
        format!("{}: {}{progress}.", row.name, row.status().to_json_name()),
        row.status_detail().into(),
        detail.results.unwrap_or_default().answer,
    ];
    lines.retain(|line| !line.is_empty());
    Ok(lines.join("\n"))
}
