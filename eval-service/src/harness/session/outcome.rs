//! Decides the outcome of a round from the exit status and the harness's events.

use std::io;

use dsh_eval_core::{error::Result, model::served_model::is_same_model, text::truncate_text};
use dsh_eval_sandbox::Exit;

use crate::harness::{
    drivers::HarnessKind,
    host::Host,
    launcher::Launcher,
    report::{HarnessEvents, RoundOutcome},
    transcript::Transcript,
};

const MAX_MESSAGE_BYTES: usize = 300;

/// The outcome of a finished round. Any text from the harness in it is scrubbed and truncated.
pub fn determine_outcome(
    host: &Host,
    launcher: &Launcher,
    transcript: &Transcript,
    events: &HarnessEvents,
    max_turns: u32,
) -> Result<RoundOutcome> {
    let outcome = if events.turns > max_turns {
        RoundOutcome::OutOfBudget("ran out of turns".into())
    } else {
        let kind = HarnessKind::from_definition(&launcher.subject.harness);
        classify_exit(host, kind, transcript, events)
    };
    if outcome == RoundOutcome::Stopped {
        return Ok(outcome);
    }

    let scrub_message = |message: &str| -> Result<String> {
        let scrubbed = io::read_to_string(launcher.scrubber.redact_reader(message.as_bytes()))?;
        Ok(truncate_text(&scrubbed, MAX_MESSAGE_BYTES))
    };
    let declared_model = launcher.subject.condition.model();
    let mut served_models = events.model.iter().chain(&events.later_model);
    if let Some(served_model) = served_models.find(|model| !is_same_model(declared_model, model)) {
        return Ok(RoundOutcome::Misattributed(format!(
            "asked for the model {}, but was served {}",
            truncate_text(declared_model, 100),
            scrub_message(served_model)?
        )));
    }
    Ok(match outcome {
        RoundOutcome::Fault(message) => RoundOutcome::Fault(scrub_message(&message)?),
        RoundOutcome::Failed(message) => RoundOutcome::Failed(scrub_message(&message)?),
        outcome => outcome,
    })
}

/// The exit code alone decides only for a custom program, which reports no events.
fn classify_exit(
    host: &Host,
    kind: HarnessKind,
    transcript: &Transcript,
    events: &HarnessEvents,
) -> RoundOutcome {
    let is_custom = matches!(kind, HarnessKind::Custom);
    let describe_exit = || transcript.describe_exit(host);
    let is_infrastructure_fault = || match kind {
        HarnessKind::Program { driver, .. } => {
            driver.is_infrastructure_fault(&transcript.read_stderr_tail(host))
        }
        HarnessKind::Chat | HarnessKind::Custom => false,
    };
    match (&transcript.exit, &events.outcome) {
        (Exit::Stopped, _) => RoundOutcome::Stopped,
        (Exit::NotStarted(_), _) => RoundOutcome::Fault(describe_exit()),
        (Exit::OverCap(_), _) => RoundOutcome::Failed(describe_exit()),
        (Exit::TimedOut, _) if !is_custom && events.usage.is_none() => {
            RoundOutcome::Fault("got no reply from its model in all its time".into())
        }
        (Exit::TimedOut, _) => match &events.pending_error {
            Some(message) => RoundOutcome::Fault(message.clone()),
            None => RoundOutcome::OutOfBudget(describe_exit()),
        },
        (Exit::Code(0), Some(reported)) => reported.clone(),
        (Exit::Code(0), None) if is_custom => RoundOutcome::Completed,
        (_, Some(reported)) if *reported != RoundOutcome::Completed => reported.clone(),
        _ if is_infrastructure_fault() => RoundOutcome::Fault(describe_exit()),
        (Exit::Code(0), None) => RoundOutcome::Failed("exited without finishing its turn".into()),
        _ => RoundOutcome::Failed(describe_exit()),
    }
}
