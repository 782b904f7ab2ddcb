//! A subject's sandbox, and the state that its rounds share.

use std::{path::Path, time::Instant};

use dsh_eval_core::{
    builtin::ProgramSpec,
    clock,
    error::Result,
    files::entry::{EntryBody, FileEntry, TreeEntry},
    model::{confinement::Confinement, token_usage::TokenUsage},
};
use dsh_eval_sandbox::{Area, Command, Exit, Labels, Sandbox, SandboxSpec};
use tokio_util::sync::CancellationToken;

use super::{
    custom,
    events::{EventParser, read_logged_usage},
    outcome::determine_outcome,
    round::Round,
};
use crate::{
    harness::{
        chat::{self, ChatRequest},
        drivers::{ConfigFile, Driver, HarnessKind, Invocation, InvocationContext},
        host::Host,
        launcher::Launcher,
        login::LoginMirror,
        report::{HarnessEvents, RoundReport},
        transcript::Transcript,
    },
    store::{blobs::StagedBlob, files},
};

/// A subject in its sandbox. Each round continues the session of the previous one.
pub struct SubjectSession<'a> {
    pub sandbox: Box<dyn Sandbox>,
    host: &'a Host,
    launcher: &'a Launcher,
    login: LoginMirror<'a>,
    is_home_populated: bool,
    session_id: Option<String>,
    /// The totals after the previous round. Logs and costs are cumulative over a session.
    previous_usage: TokenUsage,
    previous_cost_usd: f64,
}

/// The raw result of a round.
struct RoundOutput {
    transcript: Transcript,
    events: HarnessEvents,
}

impl<'a> SubjectSession<'a> {
    /// Creates an empty sandbox for `launcher`'s subject.
    pub fn open(
        host: &'a Host,
        launcher: &'a Launcher,
        labels: Labels,
        stop: &CancellationToken,
    ) -> Result<Self> {
        let harness = &launcher.subject.harness;
        let view = &launcher.program.view;
        let sandbox = if HarnessKind::from_definition(harness).is_chat() && view.unit.is_none() {
            // No program runs, so only a workspace is needed.
            host.sandboxes.local().create_sandbox(view)?
        } else {
            let keys = launcher.keys.as_pairs();
            host.sandboxes.create_sandbox(&SandboxSpec {
                labels,
                view,
                keys,
                stop,
            })?
        };
        Ok(Self {
            sandbox,
            host,
            launcher,
            login: LoginMirror::new(&launcher.scoped_home, &harness.logins, &launcher.scrubber),
            is_home_populated: false,
            session_id: None,
            previous_usage: TokenUsage::default(),
            previous_cost_usd: 0.0,
        })
    }

    /// Runs one round to its end. A failure of the subject is an outcome, not an error.
    pub fn run_round(&mut self, round: &Round) -> Result<RoundReport> {
        let started_at = clock::get_current_time();
        let output = match HarnessKind::from_definition(&self.launcher.subject.harness) {
            HarnessKind::Program { driver, spec } => self.run_program(driver, spec, round)?,
            HarnessKind::Chat => self.run_chat(round)?,
            HarnessKind::Custom => self.run_custom(round)?,
        };
        let RoundOutput {
            transcript,
            mut events,
        } = output;

        if let Some(total_cost_usd) = events.cost_usd {
            events.cost_usd = Some((total_cost_usd - self.previous_cost_usd).max(0.0));
            self.previous_cost_usd = total_cost_usd;
        }
        if events.session_id.is_some() {
            self.session_id.clone_from(&events.session_id);
        }
        let outcome = determine_outcome(
            self.host,
            self.launcher,
            &transcript,
            &events,
            round.max_turns,
        )?;
        let answer = match events.answer.take() {
            Some(answer) => self.stage_scrubbed(&answer)?,
            None => transcript.stdout.clone(),
        };
        Ok(RoundReport {
            outcome,
            answer,
            transcript,
            events,
            started_at,
            login_changed: self.login.take_refresh_flag(),
        })
    }

    fn run_program(
        &mut self,
        driver: &dyn Driver,
        spec: &ProgramSpec,
        round: &Round,
    ) -> Result<RoundOutput> {
        let launcher = self.launcher;
        let is_confined = self.sandbox.get_container_name().is_some()
            || self.host.sandboxes.local().confinement() != Confinement::None;
        let mut invocation = driver.build_invocation(&InvocationContext {
            condition: &launcher.subject.condition,
            home: &self.sandbox.get_area_path(Area::Home),
            read_home_file: &|path| launcher.find_home_file(path),
            servers: &launcher.content.servers,
            session_id: self.session_id.as_deref(),
            api_key: launcher.keys.find_api_key(),
            is_confined,
        })?;
        let defined_arguments = &launcher.subject.harness.command[1..];
        invocation.arguments = [defined_arguments, &invocation.arguments].concat();
        self.populate_home(spec.instructions_file, &invocation.files)?;

        let mut parser = EventParser::new(driver);
        let stop = round.stop.child_token();
        let transcript = self.execute_invocation(invocation, round, &stop, &mut |chunk| {
            parser.parse_chunk(chunk);
            if parser.events.turns > round.max_turns {
                stop.cancel();
            }
        })?;

        let mut events = parser.events;
        if let Some(log_name) = spec.log_name {
            let total_usage = read_logged_usage(self.sandbox.as_mut(), driver, log_name)?;
            events.usage = total_usage.map(|total| total.saturating_sub(self.previous_usage));
            self.previous_usage = total_usage.unwrap_or(self.previous_usage);
        }
        // A built-in program reports every tool call, so no report means zero calls.
        events.tool_calls.get_or_insert_default();
        Ok(RoundOutput { transcript, events })
    }

    fn run_chat(&self, round: &Round) -> Result<RoundOutput> {
        let start_time = Instant::now();
        let response = chat::request_completion(&ChatRequest {
            condition: &self.launcher.subject.condition,
            api_key: self.launcher.keys.find_bearer_token(),
            instructions: self.launcher.content.instructions.as_deref(),
            prompt: round.prompt,
            deadline: start_time + round.timeout,
            stop: round.stop,
        })?;
        let transcript = Transcript {
            exit: Exit::Code(0),
            duration: start_time.elapsed(),
            stdout: self.stage_scrubbed(&response.body)?,
            stderr: self.stage_scrubbed("")?,
        };
        Ok(RoundOutput {
            transcript,
            events: response.events,
        })
    }

    fn run_custom(&mut self, round: &Round) -> Result<RoundOutput> {
        let Launcher {
            subject, content, ..
        } = self.launcher;
        let home = self.sandbox.get_area_path(Area::Home);
        let invocation = custom::build_invocation(subject, content, round, &home);
        self.populate_home(custom::INSTRUCTIONS_FILE, &invocation.files)?;

        let transcript = self.execute_invocation(invocation, round, round.stop, &mut |_| {})?;
        // A custom program does not report its turns, so the round counts as one.
        let events = HarnessEvents {
            turns: 1,
            ..HarnessEvents::default()
        };
        Ok(RoundOutput { transcript, events })
    }

    fn execute_invocation(
        &mut self,
        invocation: Invocation,
        round: &Round,
        stop: &CancellationToken,
        on_stdout: &mut dyn FnMut(&[u8]),
    ) -> Result<Transcript> {
        let Launcher {
            program,
            subject,
            keys,
            scrubber,
            ..
        } = self.launcher;
        let mut environment = keys.as_pairs().to_vec();
        environment.extend(program.build_environment(&subject.harness, self.sandbox.as_ref()));
        if let Some(unit) = &subject.condition.unit {
            environment.push((
                unit.scoped_home.var.clone(),
                self.sandbox.get_area_path(Area::Home),
            ));
        }
        environment.extend(invocation.environment);

        let command = Command {
            argv: program.build_argv(&invocation.arguments),
            env: environment,
            cwd: self.sandbox.get_area_path(Area::Workspace),
            stdin: round.prompt,
            deadline: Instant::now() + round.timeout,
            stop,
            mirror: Some(&self.login),
        };
        Transcript::record_command(
            self.host,
            self.sandbox.as_mut(),
            &command,
            scrubber,
            on_stdout,
        )
    }

    /// Fills the sandbox's home directory before the first round. `config_files` and the
    /// condition's content replace the scoped home's files of the same name.
    fn populate_home(
        &mut self,
        instructions_file: &str,
        config_files: &[ConfigFile],
    ) -> Result<()> {
        if self.is_home_populated {
            return Ok(());
        }
        self.is_home_populated = true;

        let Launcher {
            content,
            home_files,
            ..
        } = self.launcher;
        let is_replaced = |path: &Path| {
            config_files.iter().any(|file| path == file.name)
                || (content.instructions.is_some() && path == instructions_file)
                || content.skills.iter().any(|file| path == file.path.as_str())
        };
        self.sandbox.upload_files(Area::Home, &mut |sink| {
            for file in config_files {
                let mut bytes = file.content.as_bytes();
                sink(TreeEntry::new_file(
                    file.name,
                    bytes.len() as u64,
                    &mut bytes,
                ))?;
            }
            if let Some(mut bytes) = content.instructions.as_deref() {
                sink(TreeEntry::new_file(
                    instructions_file,
                    bytes.len() as u64,
                    &mut bytes,
                ))?;
            }
            files::stream_files(&self.host.store, &content.skills, sink)?;
            for file in home_files.iter().filter(|file| !is_replaced(&file.path)) {
                let body = EntryBody::File(FileEntry {
                    executable: file.executable,
                    size: file.content.len() as u64,
                    modified: None,
                    content: &mut file.content.as_slice(),
                });
                sink(TreeEntry {
                    path: &file.path,
                    body,
                })?;
            }
            Ok(())
        })
    }

    fn stage_scrubbed(&self, text: &str) -> Result<StagedBlob> {
        let scrubbed = self.launcher.scrubber.redact_reader(text.as_bytes());
        self.host.store.blobs.stage_content(scrubbed)
    }
}
