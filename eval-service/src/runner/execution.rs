//! Executing one attempt: the subject's stages, in one sandbox. Nothing here writes to the ledger.

use std::time::Duration;

use anyhow::anyhow;
use dsh_eval_core::{
    contract::hash::hash_bytes,
    dataset::manifest::Stage,
    error::{Error, Result},
    files::{
        blob::StoredFile,
        entry::{Sink, TreeEntry},
    },
    model::{
        attempt::StageOutput,
        cell::Outcome,
        cell_state::CellState,
        observed::{NoteKind, Observation, RoundSummary},
    },
    reason::Reason,
    text::{format_list, truncate_text},
};
use dsh_eval_sandbox::{Area, Exit, Role, Sandbox};
use serde_json::json;

use super::{
    attempt_result::{AttemptEnd, AttemptResult, FaultKind, RoundResult},
    cell_context::CellContext,
    faults::{FaultScope, classify_error, create_backoff},
    setup::SetupRunner,
    stage_output::OutputReader,
};
use crate::{
    harness::{
        report::{RoundOutcome, RoundReport},
        session::{self, Round, SubjectSession},
    },
    ledger::note::OrchestratorNote,
    store::{
        files,
        workspace::{self, CapturedWorkspace},
    },
};

const MAX_RECORDED_VIOLATIONS: usize = 20;
const MAX_VIOLATION_BYTES: usize = 300;

/// Runs the cell's subject through all stages. An error means that the run cannot continue.
pub fn execute_attempt(context: &CellContext) -> Result<AttemptResult> {
    let mut executor = AttemptExecutor {
        context,
        rounds: Vec::new(),
        workspace: None,
        container_name: None,
    };

    let end = match executor.start_session_with_retries() {
        Ok(Some(started)) => match executor.run_stages(started) {
            Ok(end) => end,
            Err(error) => convert_error(context, error, FaultKind::SandboxLost)?,
        },
        Ok(None) => AttemptEnd::Stopped,
        Err(error) => convert_error(context, error, FaultKind::NotRunnable)?,
    };
    Ok(AttemptResult {
        rounds: executor.rounds,
        workspace: executor.workspace,
        container_name: executor.container_name,
        end,
    })
}

/// Accumulates an attempt's results, so that an error does not lose its finished rounds.
struct AttemptExecutor<'a> {
    context: &'a CellContext<'a>,
    rounds: Vec<RoundResult>,
    workspace: Option<CapturedWorkspace>,
    container_name: Option<String>,
}

/// A session whose workspace holds the starting files.
struct StartedSession<'a> {
    session: SubjectSession<'a>,
    starting_files: Vec<StoredFile>,
}

/// What is left of an attempt's budget.
#[derive(Clone, Copy)]
struct Budget {
    time: Duration,
    turns: u32,
}

/// What follows from one stage's round.
struct StageResult {
    /// `None` if the attempt continues with the next stage.
    end: Option<AttemptEnd>,
    /// Whether the harness's reply is added to the workspace as the stage's narrative file.
    is_reply_narrative: bool,
}

impl<'a> AttemptExecutor<'a> {
    /// Retries transient errors with backoff. The subject has not run yet, so these tries cost
    /// nothing and do not count against the plan's retries. Returns `None` if it was stopped.
    fn start_session_with_retries(&mut self) -> Result<Option<StartedSession<'a>>> {
        let control = self.context.job.control;
        let mut backoff = create_backoff();
        loop {
            let error = match self.start_session() {
                Err(error) if classify_error(&error) == FaultScope::Transient => error,
                result => return result,
            };
            let Some(delay) = backoff.next().filter(|_| !control.is_halted()) else {
                return Err(error);
            };

            let cell_id = &self.context.cell.id;
            tracing::warn!(
                "the sandbox of {cell_id} could not be started: {error}; retrying in {delay:?}"
            );
            if !control.sleep_unless_halted(delay) {
                return Err(error);
            }
        }
    }

    fn start_session(&mut self) -> Result<Option<StartedSession<'a>>> {
        let context = self.context;
        let job = context.job;
        let setup_runner = SetupRunner {
            host: job.host,
            locks: job.setup_locks,
            probe_runner: &job.resources.probe_runner,
            context: &context.create_probe_context(Role::Setup),
        };
        let Some(starting_files) =
            setup_runner.prepare_starting_files(&job.spec.commands, &context.snapshot)?
        else {
            return Ok(None);
        };

        let labels = context.create_labels(Role::Subject);
        let mut session =
            SubjectSession::open(job.host, context.launcher, labels, &job.control.stop)?;
        self.container_name = session.sandbox.get_container_name().map(str::to_owned);
        session.sandbox.upload_files(Area::Workspace, &mut |sink| {
            files::stream_files(&job.host.store, &starting_files, sink)
        })?;
        Ok(Some(StartedSession {
            session,
            starting_files,
        }))
    }

    fn run_stages(&mut self, mut started: StartedSession) -> Result<AttemptEnd> {
        let context = self.context;
        let host = context.job.host;
        let spec = &context.job.spec;
        let mut budget = Budget {
            time: convert_minutes(spec.active_minutes),
            turns: spec.turns,
        };

        for (index, stage) in spec.stages.iter().enumerate() {
            let prompt = self.read_prompt(stage)?;
            let report = self.run_round(&mut started.session, stage, &prompt, budget)?;
            budget.time = budget.time.saturating_sub(report.transcript.duration);
            budget.turns = budget.turns.saturating_sub(report.events.turns);

            let next_state = match spec.stages.get(index + 1) {
                Some(next_stage) => CellState::from_stage(next_stage),
                None => CellState::Answered,
            };
            let sandbox = started.session.sandbox.as_mut();
            let mut round = self.create_round_result(stage, &prompt, &report);
            let evaluation = self.evaluate_round(sandbox, stage, &report, next_state, &mut round);
            // The round is retained even if its output could not be read.
            self.rounds.push(round);
            let stage_result = evaluation?;

            let add_narrative = |sink: Sink| {
                if !stage_result.is_reply_narrative {
                    return Ok(());
                }
                let mut content = host.store.blobs.open_staged(&report.answer)?;
                let path = stage.narrative_file();
                sink(TreeEntry::new_file(
                    &path,
                    report.answer.blob.size,
                    &mut content,
                ))
            };
            let end = match stage_result.end {
                Some(end @ (AttemptEnd::Stopped | AttemptEnd::Fault { .. })) => return Ok(end),
                Some(end) => end,
                None if budget.turns == 0 => AttemptEnd::SubjectFailure {
                    outcome: Outcome::Timeout,
                    detail: format!("after stage {} the subject had no turn left", stage.id),
                },
                None => {
                    sandbox.upload_files(Area::Workspace, &mut |sink| add_narrative(sink))?;
                    continue;
                }
            };

            // A subject may ignore a write that failed on a full disk, which corrupts its answer.
            host.home.require_space()?;
            self.workspace = Some(workspace::capture_workspace(
                &host.store,
                &started.starting_files,
                &context.launcher.scrubber,
                &mut |sink| {
                    sandbox.download_files(Area::Workspace, "", sink)?;
                    add_narrative(sink)
                },
            )?);
            return Ok(end);
        }
        Err(anyhow!("the run has no stage").into())
    }

    /// The stage's preamble, if it has one, and the task's text.
    fn read_prompt(&self, stage: &Stage) -> Result<Vec<u8>> {
        let job = self.context.job;
        let task_text = files::read_task_text(&job.host.store, &self.context.snapshot)?;
        match job.spec.prompts.get(&stage.id) {
            Some(preamble) => Ok([job.host.store.read_blob(preamble)?, task_text].join(&b'\n')),
            None => Ok(task_text),
        }
    }

    fn run_round(
        &self,
        session: &mut SubjectSession,
        stage: &Stage,
        prompt: &[u8],
        budget: Budget,
    ) -> Result<RoundReport> {
        let job = self.context.job;
        let cell = &self.context.cell;
        let _exclusive_guard = stage.exclusive.then(|| job.stage_lock.write());
        let _shared_guard = (!stage.exclusive).then(|| job.stage_lock.read());

        let time_limit = match stage.time_limit_min {
            Some(minutes) => budget.time.min(convert_minutes(minutes)),
            None => budget.time,
        };
        let mut report = session.run_round(&Round {
            stage: &stage.id,
            item: &cell.task,
            rep: cell.rep,
            prompt,
            timeout: time_limit,
            max_turns: budget.turns,
            stop: &job.control.stop,
        })?;

        self.recheck_readiness(&mut report)?;
        job.track_round_outcome(&cell.condition, &report.outcome);
        Ok(report)
    }

    /// A custom harness's exit code cannot distinguish a subject's failure from an expired key.
    /// If a readiness round now fails too, the failure is reclassified as a fault.
    fn recheck_readiness(&self, report: &mut RoundReport) -> Result<()> {
        let job = self.context.job;
        let launcher = self.context.launcher;
        let RoundOutcome::Failed(description) = &report.outcome else {
            return Ok(());
        };
        let has_exit_code = matches!(report.transcript.exit, Exit::Code(_));
        if launcher.subject.harness.builtin.is_some() || !has_exit_code {
            return Ok(());
        }

        let role = Role::ReadinessRecheck;
        let readiness = session::check_readiness(job.host, launcher, role, &job.control.stop)?;
        match readiness.outcome {
            RoundOutcome::Stopped => report.outcome = RoundOutcome::Stopped,
            RoundOutcome::Completed if !report.login_changed => {}
            _ => report.outcome = RoundOutcome::Fault(description.clone()),
        }
        Ok(())
    }

    fn create_round_result(
        &self,
        stage: &Stage,
        prompt: &[u8],
        report: &RoundReport,
    ) -> RoundResult {
        let kind = match report.outcome {
            RoundOutcome::Completed => NoteKind::RoundCompleted,
            _ => NoteKind::RoundFailed,
        };
        let mut fields = report.to_annotation_fields(
            &self.context.launcher.subject.condition,
            &hash_bytes(prompt),
        );
        fields["stage"] = json!(stage.id);
        fields["round"] = json!(self.rounds.len() + 1);
        let note = OrchestratorNote::new(kind, fields)
            .with_observation(Observation::Round(summarize_round(report)));

        let mut transcripts = Vec::new();
        for (stream, content) in [
            ("stdout", &report.transcript.stdout),
            ("stderr", &report.transcript.stderr),
        ] {
            if content.blob.size > 0 {
                transcripts.push((format!("transcript/{}.{stream}", stage.id), content.clone()));
            }
        }

        RoundResult {
            notes: vec![note],
            transcripts,
            output: StageOutput {
                checkpoint: stage.id.clone(),
                ..StageOutput::default()
            },
            files: Vec::new(),
            token_count: report.count_tokens(),
        }
    }

    /// Decides whether the round ends the attempt, and adds the stage's output to `round`.
    fn evaluate_round(
        &self,
        sandbox: &mut dyn Sandbox,
        stage: &Stage,
        report: &RoundReport,
        next_state: CellState,
        round: &mut RoundResult,
    ) -> Result<StageResult> {
        if let Some(end) = convert_round_outcome(stage, report) {
            return Ok(StageResult {
                end: Some(end),
                is_reply_narrative: false,
            });
        }

        let job = self.context.job;
        let mut reader = OutputReader {
            store: &job.host.store,
            scrubber: &self.context.launcher.scrubber,
            machine: &job.spec.machine,
            sandbox,
        };
        let output = reader.check_output(stage, next_state, &report.answer)?;
        round.files = output.files;

        let end = if output.violations.is_empty() {
            let is_answered = output.target.is_answered();
            round.output.to = Some(output.target);
            round.output.json = output.json;
            is_answered.then_some(AttemptEnd::Answered)
        } else {
            let note = create_rejection_note(stage, &output.violations);
            round.notes.push(note);
            let violations = format_list(output.violations);
            Some(AttemptEnd::SubjectFailure {
                outcome: Outcome::Rejected,
                detail: format!("stage {} was rejected: {violations}", stage.id),
            })
        };
        Ok(StageResult {
            end,
            is_reply_narrative: output.is_reply_narrative,
        })
    }
}

/// Converts an error into the attempt's end, or returns it if it affects the whole run.
/// `transient_kind` is the fault kind of a transient error.
fn convert_error(
    context: &CellContext,
    error: Error,
    transient_kind: FaultKind,
) -> Result<AttemptEnd> {
    let kind = match classify_error(&error) {
        FaultScope::Run => return Err(error),
        FaultScope::Cell => FaultKind::NotRunnable,
        FaultScope::Transient => transient_kind,
    };

    if context.job.control.stop.is_cancelled() {
        return Ok(AttemptEnd::Stopped);
    }
    if error.reason() == Reason::WorkspaceTooLarge {
        return Ok(AttemptEnd::SubjectFailure {
            outcome: Outcome::Failed,
            detail: error.to_string(),
        });
    }
    Ok(AttemptEnd::Fault {
        kind,
        cause: error.to_string(),
    })
}

/// Returns the attempt's end, or `None` if the round completed.
fn convert_round_outcome(stage: &Stage, report: &RoundReport) -> Option<AttemptEnd> {
    let describe = |description| format!("in stage {} the subject {description}", stage.id);
    let end = match &report.outcome {
        RoundOutcome::Completed => return None,
        RoundOutcome::Stopped => AttemptEnd::Stopped,
        RoundOutcome::OutOfBudget(description) => AttemptEnd::SubjectFailure {
            outcome: Outcome::Timeout,
            detail: describe(description),
        },
        RoundOutcome::Failed(description) => AttemptEnd::SubjectFailure {
            outcome: Outcome::Failed,
            detail: describe(description),
        },
        RoundOutcome::Fault(description) | RoundOutcome::Misattributed(description) => {
            let kind = if report.login_changed {
                FaultKind::LoginChanged
            } else {
                FaultKind::Round
            };
            AttemptEnd::Fault {
                kind,
                cause: describe(description),
            }
        }
    };
    Some(end)
}

fn summarize_round(report: &RoundReport) -> RoundSummary {
    let events = &report.events;
    let tool_calls = events.tool_calls.as_ref();
    RoundSummary {
        session_id: events.session_id.clone(),
        usage: events.usage,
        // Whole milliseconds, as in the note, so that an import derives the same totals.
        duration_ms: Some(report.transcript.duration.as_millis() as f64),
        cost_usd: events.cost_usd,
        tool_call_count: tool_calls.map(|calls| calls.values().sum::<u32>().into()),
        served_model: events.model.clone(),
        // Only external orchestrators report the effort that a round ran with.
        effort_mismatch: false,
    }
}

fn create_rejection_note(stage: &Stage, violations: &[String]) -> OrchestratorNote {
    let recorded_violations: Vec<String> = violations
        .iter()
        .take(MAX_RECORDED_VIOLATIONS)
        .map(|violation| truncate_text(violation, MAX_VIOLATION_BYTES))
        .collect();
    let fields = json!({"stage": stage.id, "violations": recorded_violations});
    OrchestratorNote::new(NoteKind::SubmissionRejected, fields)
}

fn convert_minutes(minutes: f64) -> Duration {
    Duration::try_from_secs_f64(minutes * 60.0).unwrap_or(Duration::MAX)
}
