//! Runs each probe in a sandbox of its own, on its own copy of the answer.

use std::{
    io::Read,
    ops::ControlFlow,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use dsh_eval_core::{
    contract::{
        hash,
        verdict::{self, ParsedVerdicts},
    },
    error::Result,
    files::{
        blob::StoredFile,
        entry::{EntryBody, TreeEntry},
    },
    model::snapshot::{Probe, TestCommand},
    text::truncate_text,
};
use dsh_eval_document as document;
use dsh_eval_sandbox::{Area, Command, Exit, Sandbox, SandboxSpec, View, programs};

use super::{
    job::{ProbeContext, ProbeJob},
    results::{ProbeOutcome, ProbeRecord, ProbeResults},
    test_command,
};
use crate::{
    harness::{host::Host, program::build_base_environment, transcript::Transcript},
    store::{Store, files},
};

const TIMEOUT: Duration = Duration::from_secs(300);
/// The exit code by which a probe reports that it does not apply.
const NOT_APPLICABLE: i32 = 3;
const OUTPUT_FILE: &str = "verdicts.json";
const RUBRIC_FILE: &str = ".rubric.yml";
/// The number of dropped verdicts that a record explains.
const MAX_LISTED_DROPS: usize = 5;
/// The code under test runs as the probe's child, and can read the probe's command line. The output
/// path is therefore passed on stdin, and a prelude appends it to the arguments inside the process.
const SHELL_PRELUDE: &str = r#"IFS= read -r out; set -- "$@" --out "$out"; unset out; . "$0""#;
const NODE_PRELUDE: &str = concat!(
    r#"--import=data:text/javascript,import{readFileSync}from"node:fs";"#,
    r#"process.execArgv.length=0;process.argv.push("--out",readFileSync(0,"utf8").trim())"#,
);

/// Creates the sandboxes in which a set's probes and commands run.
pub struct ProbeRunner {
    view: View,
    /// `None` in a container, or if Node.js is not installed.
    node_path: Option<PathBuf>,
}

impl ProbeRunner {
    pub fn new(mut view: View) -> Self {
        let node_path = match &mut view.unit {
            Some(unit) => {
                // The egress check tests what a subject can reach, so it does not apply to probes.
                unit.egress_check = None;
                None
            }
            None => programs::locate_program("node"),
        };
        if let Some(node_path) = &node_path {
            view.read.extend(programs::list_runtime_paths(node_path));
        }
        Self { view, node_path }
    }

    /// Runs the test command and every probe of `job`. Returns `None` if it was cancelled.
    pub fn run_probes(&self, host: &Host, job: &ProbeJob) -> Result<Option<ProbeResults>> {
        let mut results = ProbeResults {
            is_contained: self.view.unit.is_some(),
            ..ProbeResults::default()
        };
        if let Some(test) = &job.snapshot.test
            && self
                .run_test_command(host, job, test, &mut results)?
                .is_break()
        {
            return Ok(None);
        }
        for probe in &job.snapshot.probes {
            if self.run_probe(host, job, probe, &mut results)?.is_break() {
                return Ok(None);
            }
        }
        Ok(Some(results))
    }

    /// The digest of the image in which probes run.
    pub fn image_digest(&self) -> Option<&str> {
        self.view.unit.as_ref().map(|unit| unit.digest.as_str())
    }

    /// Creates an empty sandbox with a probe's view of the machine.
    pub fn create_sandbox(&self, host: &Host, context: &ProbeContext) -> Result<Box<dyn Sandbox>> {
        host.sandboxes.create_sandbox(&SandboxSpec {
            labels: context.labels.clone(),
            view: &self.view,
            keys: &[],
            stop: context.stop,
        })
    }

    /// Adds the test command's result to `results`. Breaks if it was cancelled.
    fn run_test_command(
        &self,
        host: &Host,
        job: &ProbeJob,
        test: &TestCommand,
        results: &mut ProbeResults,
    ) -> Result<ControlFlow<()>> {
        let mut sandbox = self.create_sandbox(host, job.context)?;
        let transcript = test_command::run_test_command(host, sandbox.as_mut(), job, test)?;
        drop(sandbox);

        let (outcome, verdicts) = match &transcript.exit {
            Exit::Stopped => return Ok(ControlFlow::Break(())),
            Exit::NotStarted(_) => (ProbeOutcome::Failed, Vec::new()),
            exit => (
                ProbeOutcome::Judged,
                vec![test_command::create_verdict(job.task, exit)],
            ),
        };
        // A failure that a full disk may have caused must not count against the answer.
        if transcript.exit != Exit::Code(0) {
            host.home.require_space()?;
        }

        let name = test_command::PROBE_NAME;
        let mut record = ProbeRecord::new(host, name, &transcript, outcome, verdicts.len());
        if outcome == ProbeOutcome::Failed {
            record.summary = "could not be started".into();
        }
        results.add_probe(record, verdicts, transcript);
        Ok(ControlFlow::Continue(()))
    }

    /// Adds the result of `probe` to `results`. Breaks if it was cancelled.
    fn run_probe(
        &self,
        host: &Host,
        job: &ProbeJob,
        probe: &Probe,
        results: &mut ProbeResults,
    ) -> Result<ControlFlow<()>> {
        let mut sandbox = self.create_sandbox(host, job.context)?;
        populate_sandbox(&host.store, sandbox.as_mut(), job)?;
        let output_path = format!("{}/{OUTPUT_FILE}", sandbox.create_secret_directory()?);
        let transcript = self.execute_probe(host, sandbox.as_mut(), job, probe, &output_path)?;

        let is_trusted = sandbox.is_secret_directory_hidden()?
            && are_verify_files_intact(&host.store, sandbox.as_mut(), job)?;
        let parsed = match transcript.exit {
            Exit::Stopped => return Ok(ControlFlow::Break(())),
            Exit::Code(0) if is_trusted => {
                read_verdicts(sandbox.as_mut(), job, probe, &output_path)?
            }
            _ => ParsedVerdicts::default(),
        };
        // A failure that a full disk may have caused must not count against the answer.
        let exited_normally = matches!(transcript.exit, Exit::Code(0 | NOT_APPLICABLE));
        if !exited_normally || parsed.verdicts.iter().any(|verdict| !verdict.pass) {
            host.home.require_space()?;
        }

        let failure = if is_trusted {
            describe_failure(job, &transcript.exit, &parsed)
        } else {
            Some("had its files or its output directory tampered with".into())
        };
        let record = create_record(host, probe, &transcript, &parsed, failure);
        results.add_probe(record, parsed.verdicts, transcript);
        Ok(ControlFlow::Continue(()))
    }

    /// `output_path` is relative to the scratch area.
    fn execute_probe(
        &self,
        host: &Host,
        sandbox: &mut dyn Sandbox,
        job: &ProbeJob,
        probe: &Probe,
        output_path: &str,
    ) -> Result<Transcript> {
        let scratch = sandbox.get_area_path(Area::Scratch);
        let mut argv = self.build_interpreter_argv(probe);
        argv.push(format!("{scratch}/{}", probe.path));
        argv.extend(["--cell".into(), sandbox.get_area_path(Area::Workspace)]);
        if job.snapshot.rubric.is_some() {
            argv.extend(["--rubric".into(), format!("{scratch}/{RUBRIC_FILE}")]);
        }

        let stdin = format!("{scratch}/{output_path}\n");
        let command = Command {
            argv,
            env: build_base_environment(sandbox),
            cwd: format!("{scratch}/{}", job.snapshot.probe_directory),
            stdin: stdin.as_bytes(),
            mirror: None,
            deadline: Instant::now() + TIMEOUT,
            stop: job.context.stop,
        };
        Transcript::record_command(host, sandbox, &command, job.context.scrubber, &mut |_| {})
    }

    fn build_interpreter_argv(&self, probe: &Probe) -> Vec<String> {
        if probe.path.to_ascii_lowercase().ends_with(".mjs") {
            let node = self.node_path.as_deref().unwrap_or(Path::new("node"));
            return vec![node.to_string_lossy().into_owned(), NODE_PRELUDE.into()];
        }
        let shell = if probe.needs_bash { "bash" } else { "/bin/sh" };
        vec![shell.into(), "-c".into(), SHELL_PRELUDE.into()]
    }
}

/// Copies the answer into the workspace, and the verify files and the rubric into the scratch area.
fn populate_sandbox(store: &Store, sandbox: &mut dyn Sandbox, job: &ProbeJob) -> Result<()> {
    sandbox.upload_files(Area::Workspace, &mut |sink| (job.workspace)(sink))?;
    sandbox.upload_files(Area::Scratch, &mut |sink| {
        files::stream_files(store, job.list_verify_files(), sink)?;
        if let Some(rubric) = &job.snapshot.rubric {
            sink(TreeEntry::new_file(
                RUBRIC_FILE,
                rubric.size,
                &mut store.open_blob(rubric)?,
            ))?;
        }
        sink(TreeEntry {
            path: Path::new(&job.snapshot.probe_directory),
            body: EntryBody::Directory,
        })
    })
}

/// Whether the hidden tests and the probes are unmodified. Code under test that rewrites them
/// could make itself pass.
fn are_verify_files_intact(
    store: &Store,
    sandbox: &mut dyn Sandbox,
    job: &ProbeJob,
) -> Result<bool> {
    for expected in job.list_verify_files() {
        let mut is_intact = false;
        sandbox.download_files(Area::Scratch, &expected.path, &mut |entry| {
            is_intact = matches_stored_file(store, entry, expected)?;
            Ok(())
        })?;
        if !is_intact {
            return Ok(false);
        }
    }
    Ok(true)
}

fn matches_stored_file(store: &Store, entry: TreeEntry, expected: &StoredFile) -> Result<bool> {
    if entry.path != Path::new(&expected.path) {
        return Ok(false);
    }
    let blob = &expected.blob;
    Ok(match entry.body {
        EntryBody::File(file) => {
            file.size == blob.size && hash::hash_reader(file.content)? == blob.sha
        }
        EntryBody::Link(target) => {
            target.as_os_str().as_encoded_bytes() == store.read_blob(blob)?
        }
        EntryBody::Directory => false,
    })
}

fn read_verdicts(
    sandbox: &mut dyn Sandbox,
    job: &ProbeJob,
    probe: &Probe,
    output_path: &str,
) -> Result<ParsedVerdicts> {
    let mut parsed = Err("was not written".to_owned());
    sandbox.download_files(Area::Scratch, output_path, &mut |entry| {
        if let EntryBody::File(file) = entry.body
            && entry.path == Path::new(output_path)
        {
            // The extra byte lets the parser report that the file exceeds the limit.
            let max_bytes = document::MAX_DOCUMENT_BYTES as u64 + 1;
            let scrubbed = job.context.scrubber.redact_reader(file.content);
            let mut output = Vec::new();
            scrubbed.take(max_bytes).read_to_end(&mut output)?;
            parsed = document::parse_json(&output);
        }
        Ok(())
    })?;
    Ok(match parsed {
        Ok(document) => verdict::parse_verdicts(document, job.task, &probe.by),
        Err(cause) => ParsedVerdicts {
            dropped: vec![format!("the --out file {cause}")],
            ..ParsedVerdicts::default()
        },
    })
}

/// Describes why a probe failed, or returns `None`. The text can follow the words "a probe".
fn describe_failure(job: &ProbeJob, exit: &Exit, parsed: &ParsedVerdicts) -> Option<String> {
    match exit {
        Exit::Code(0) if parsed.verdicts.is_empty() => Some("wrote no valid verdict".into()),
        // With a rubric, the criterion of a dropped verdict is reported as not judged. Without a
        // rubric, nothing else would report the loss.
        Exit::Code(0) if !parsed.dropped.is_empty() && job.snapshot.criteria.is_none() => {
            Some("wrote an invalid verdict".into())
        }
        Exit::Code(0 | NOT_APPLICABLE) => None,
        exit => Some(exit.to_string()),
    }
}

fn create_record(
    host: &Host,
    probe: &Probe,
    transcript: &Transcript,
    parsed: &ParsedVerdicts,
    failure: Option<String>,
) -> ProbeRecord {
    let outcome = if failure.is_some() {
        ProbeOutcome::Failed
    } else if transcript.exit == Exit::Code(NOT_APPLICABLE) {
        ProbeOutcome::Skipped
    } else {
        ProbeOutcome::Judged
    };
    let mut record = ProbeRecord::new(host, &probe.by, transcript, outcome, parsed.verdicts.len());
    if probe.path.starts_with("items/") {
        record.origin = "item";
    }
    record.summary = failure.unwrap_or_default();
    record.overwritten.clone_from(&parsed.overwritten);
    let listed_drops = parsed.dropped.iter().take(MAX_LISTED_DROPS);
    record.dropped = listed_drops
        .map(|reason| truncate_text(reason, 300))
        .collect();
    record
}
