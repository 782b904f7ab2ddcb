//! The `tool-gateway evolve` subcommands.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{
    candidate::Candidate,
    controller::{Controller, ROOT_VARIABLE},
    score::ReportedMetrics,
    signals::Signal,
    trial::Confirmation,
};

// The arguments of `tool-gateway evolve`.
#[derive(clap::Args)]
pub struct Options {
    /// The directory that holds .evolve/
    #[arg(long, global = true, value_name = "DIR", env = ROOT_VARIABLE, default_value = ".")]
    root: PathBuf,
    #[command(subcommand)]
    command: Command,
}

/// What a subcommand prints, and its exit code.
pub struct CommandOutput {
    pub value: Value,
    pub exit_code: ExitCode,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Set up .evolve/
    Init,
    /// Record a signal
    Signal {
        /// Such as tool_error
        #[arg(long)]
        kind: String,
        /// Such as '{"tool": "web_fetch"}'
        #[arg(long, value_name = "PAYLOAD", default_value = "{}")]
        json: String,
    },
    /// Show the trial, and whether there is anything to propose
    Status,
    /// Group the signals into points
    Analysis,
    /// Write a retry plugin for a ready point
    Abstract {
        /// Such as tool_error:web_fetch [default: the ready one with the most signals]
        #[arg(long, value_name = "ID")]
        point: Option<String>,
        /// Open a trial with it
        #[arg(long)]
        stage: bool,
    },
    /// Open a trial with a directory that holds manifest.json and its entry
    Stage {
        /// The candidate's directory
        dir: PathBuf,
        /// A point's id, or only its kind
        #[arg(long, value_name = "KIND")]
        signal_kind: String,
    },
    /// Check the staged plugin, and load it in the sandbox
    Validate,
    /// Offer its tools in every running gateway with this root
    Mount,
    /// Score the trial. With no numbers it is measured from recorded calls
    Score(ReportedMetrics),
    /// Keep the trial's plugin
    Solidify {
        /// Confirm, as a person, that it may be kept
        #[arg(long)]
        confirm: bool,
    },
    /// Abandon the trial
    Rollback,
    /// Show what a host should load
    Loadout,
    /// Show the latest events
    Events {
        /// How many
        #[arg(long, value_name = "N", default_value_t = 20)]
        tail: usize,
    },
    /// List the kept plugins and their versions
    List,
    /// Turn a kept plugin off
    Disable {
        /// The kept plugin's id
        id: String,
    },
    /// Turn it on again
    Enable {
        /// The kept plugin's id
        id: String,
    },
    /// Use another version of a kept plugin
    Revert {
        /// The kept plugin's id
        id: String,
        /// Its number [default: the one before]
        #[arg(long, value_name = "N")]
        to: Option<usize>,
    },
    /// Lift the stagnation lock of a point, or of a kind
    Unlock {
        /// The point's id
        point: String,
    },
}

/// Runs a subcommand. A failed validation or score is printed too, with a failure exit code.
pub async fn run_command(options: Options) -> Result<CommandOutput> {
    let controller = Controller::new(options.root);
    let mut exit_code = ExitCode::SUCCESS;

    let value = match options.command {
        Command::Init => json!(controller.init_storage()?),
        Command::Signal { kind, json } => {
            let payload = serde_json::from_str(&json).context("--json must be a JSON object")?;
            json!(controller.record_signal(Signal { kind, payload })?)
        }
        Command::Status => json!(controller.get_status()?),
        Command::Analysis => json!(controller.analyse_signals()?),
        Command::Abstract { point, stage } => {
            json!(controller.draft_plugin(point.as_deref(), stage)?)
        }
        Command::Stage { dir, signal_kind } => {
            let candidate = Candidate::from_directory(&dir)?;
            json!(controller.stage_candidate(&candidate, &signal_kind)?)
        }
        Command::Validate => {
            let validation = controller.validate_trial(&[]).await?;
            if !validation.ok {
                exit_code = ExitCode::FAILURE;
            }
            json!(validation)
        }
        Command::Mount => json!(controller.mount_trial()?),
        Command::Score(metrics) => {
            let score = controller.score_trial(metrics)?;
            if !score.passed {
                exit_code = ExitCode::FAILURE;
            }
            json!(score)
        }
        Command::Solidify { confirm } => {
            let confirmation = if confirm {
                Confirmation::Confirmed
            } else {
                Confirmation::Unconfirmed
            };
            json!(controller.solidify_trial(confirmation)?)
        }
        Command::Rollback => json!(controller.roll_back_trial()?),
        Command::Loadout => json!(controller.get_loadout()?),
        Command::Events { tail } => json!(controller.list_events(tail)?),
        Command::List => json!(controller.list_plugins()?),
        Command::Disable { id } => json!(controller.disable_plugin(&id)?),
        Command::Enable { id } => json!(controller.enable_plugin(&id)?),
        Command::Revert { id, to } => json!(controller.revert_plugin(&id, to)?),
        Command::Unlock { point } => json!(controller.unlock_point(&point)?),
    };
    Ok(CommandOutput { value, exit_code })
}
