//! `dsh-eval draft`

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use dsh_eval_core::text::format_count;
use dsh_eval_proto::{
    json::JsonEnum,
    v1::{
        AddPlanRequest, DraftPlanRequest, DraftPlanResponse, Review,
        review::{Check, Severity},
    },
};

use super::exit_code;
use crate::{
    client::Session,
    documents::read_document,
    terminal::{self, collapse_whitespace},
};

const MAX_LISTED_FINDINGS: usize = 20;

/// The warnings that approval resolves, by provisioning the condition.
const AUTO_RESOLVED_CODES: [&str; 2] = ["LOCK_MISSING", "UNRESOLVED_FIELD"];

/// The arguments of `dsh-eval draft`.
#[derive(clap::Args)]
pub struct DraftOptions {
    /// A dataseek.plan/1 file in JSON or YAML, instead of the flags
    #[arg(required_unless_present = "name", conflicts_with = "flags")]
    file: Option<PathBuf>,
    /// Print only the experiment's id, for a script
    #[arg(long, short, conflicts_with = "json")]
    quiet: bool,
    #[command(flatten)]
    flags: PlanFlags,
}

/// Creates an experiment. The exit code is 1 if its plan has errors.
pub async fn draft_experiment(session: &Session, options: DraftOptions) -> Result<ExitCode> {
    let draft = match options.file {
        Some(path) => {
            let request = AddPlanRequest {
                plan: Some(read_document(&path)?),
            };
            session
                .call_method(request)
                .await?
                .draft
                .unwrap_or_default()
        }
        None => session.call_method(options.flags.into_request()).await?,
    };

    if options.quiet {
        terminal::print_line(&draft.experiment_id);
    } else {
        session.output.print_message(&draft, format_draft);
    }
    let is_valid = draft.review.is_some_and(|review| review.ok);
    Ok(exit_code::from_success(is_valid))
}

/// Formats the findings of `review` that the user must act on, one on each line.
pub fn format_findings(review: &Review) -> String {
    let findings = review.checks.iter().filter(|check| needs_attention(check));

    let mut text = String::new();
    for (index, finding) in findings.enumerate() {
        if index == MAX_LISTED_FINDINGS {
            text += "… and more, which `dsh-eval validate` lists\n";
            break;
        }
        let severity = finding.severity().to_json_name();
        let message = collapse_whitespace(&finding.message);
        text += &format!("{severity} {}: {message}\n", finding.code);
    }
    text
}

#[derive(clap::Args)]
#[group(id = "flags", multiple = true)]
struct PlanFlags {
    /// A short name for the experiment
    #[arg(long, requires_all = ["dataset", "conditions"])]
    name: Option<String>,
    /// The set of tasks
    #[arg(long, value_name = "REGISTRATION/SET")]
    dataset: Option<String>,
    /// The conditions to compare
    #[arg(long, value_name = "ID,…", value_delimiter = ',')]
    conditions: Vec<String>,
    /// The question that the experiment should answer
    #[arg(long)]
    question: Option<String>,
    /// The result that you expect
    #[arg(long)]
    expectation: Option<String>,
    /// What would count as an answer to the question
    #[arg(long)]
    answered_when: Option<String>,
    /// The commit to pin, if the dataset's version is ambiguous
    #[arg(long)]
    commit: Option<String>,
    /// The tasks to run [default: all]
    #[arg(long, value_name = "ID,…", value_delimiter = ',')]
    items: Vec<String>,
    /// The stages to run [default: all]
    #[arg(long, value_name = "ID,…", value_delimiter = ',')]
    stages: Vec<String>,
    /// Repetitions of each task under each condition [default: 3]
    #[arg(long, value_name = "N")]
    reps: Option<i32>,
    /// The seed of the order in which the cells run [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<i64>,
    /// Minutes that a subject may run in one cell [default: 30]
    #[arg(long, visible_alias = "minutes", value_name = "N")]
    active_minutes: Option<f64>,
    /// Turns that a subject may take in one cell [default: 50]
    #[arg(long, value_name = "N")]
    turns: Option<i32>,
    /// Retries of a cell after an infrastructure fault [default: 1]
    #[arg(long, value_name = "N")]
    retries: Option<i32>,
    /// The conditions that judge the answers
    #[arg(long, value_name = "ID,…", value_delimiter = ',')]
    judges: Vec<String>,
    /// Samples per judge [default: 1]
    #[arg(long, value_name = "N")]
    judge_samples: Option<i32>,
    /// Free-form notes to store with the plan
    #[arg(long)]
    notes: Option<String>,
    /// Run the cells in containers of this image
    #[arg(long, value_name = "IMAGE")]
    unit_image: Option<String>,
    /// The containers' network [default: the engine's]
    #[arg(long, value_name = "NAME")]
    unit_network: Option<String>,
    /// The containers' user [default: the image's]
    #[arg(long, value_name = "USER")]
    unit_user: Option<String>,
    /// A command that must succeed in each container before its subject starts. It is split at
    /// spaces
    #[arg(long, value_name = "COMMAND", value_delimiter = ' ')]
    egress_command: Vec<String>,
}

impl PlanFlags {
    fn into_request(self) -> DraftPlanRequest {
        DraftPlanRequest {
            name: self.name.unwrap_or_default(),
            dataset: self.dataset.unwrap_or_default(),
            conditions: self.conditions,
            question: self.question.unwrap_or_default(),
            expectation: self.expectation.unwrap_or_default(),
            answered_when: self.answered_when.unwrap_or_default(),
            commit: self.commit.unwrap_or_default(),
            items: self.items,
            stages: self.stages,
            reps: self.reps,
            seed: self.seed,
            active_minutes: self.active_minutes,
            turns: self.turns,
            retry_infrastructure: self.retries,
            judge_conditions: self.judges,
            judge_samples: self.judge_samples,
            notes: self.notes.unwrap_or_default(),
            unit_image: self.unit_image,
            unit_network: self.unit_network.unwrap_or_default(),
            unit_user: self.unit_user.unwrap_or_default(),
            egress_command: self.egress_command,
            ..Default::default()
        }
    }
}

fn needs_attention(check: &Check) -> bool {
    match check.severity() {
        Severity::Ok => false,
        Severity::Warn => !AUTO_RESOLVED_CODES.contains(&check.code.as_str()),
        _ => true,
    }
}

fn format_draft(draft: &DraftPlanResponse) -> String {
    let review = draft.review.clone().unwrap_or_default();
    let forecast = review.forecast.clone().unwrap_or_default();
    let next_step = if review.ok {
        format!(
            "Nothing has started. Review and start it with: {}",
            draft.approve_command
        )
    } else {
        "It was saved, but cannot run.".into()
    };

    format!(
        "Drafted {} with {}. {}\n{}{next_step}",
        draft.experiment_id,
        format_count(review.cells, "cell"),
        forecast.summary,
        format_findings(&review)
    )
}
