//! Checking one task: its scripts must fail the untouched workspace and pass the reference.

use std::{
    cell::RefCell,
    collections::HashSet,
    io::{self, Read},
    time::Duration,
};

use dsh_eval_core::{
    contract::{diagnostic::Findings, verdict::VerdictSource},
    dataset::{descriptor::GRADING, manifest::Output, pin::Pin, set::Set},
    error::{Error, Result},
    files::{
        blob::{FileMode, StoredFile},
        entry::Sink,
        scrub::Scrubber,
    },
    model::snapshot::{SetCommands, TaskSnapshot},
    reason::Reason,
    score::{Evidence, compute_score, is_success},
    text::{format_list, truncate_text},
};
use dsh_eval_sandbox::{Area, Exit, Role, Sandbox, programs};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    dataset::{repository::Repository, snapshot_builder::SnapshotBuilder},
    harness::host::Host,
    runner::{
        setup::{SetupLocks, SetupRunner},
        state::Runner,
    },
    scoring::probes::{ProbeContext, ProbeJob, ProbeRunner},
    store::{blobs::StagedBlob, files, workspace},
};

/// The directory in an item's grading layer whose files are laid over the workspace.
const REFERENCE_DIRECTORY: &str = "reference/";
/// The patch in an item's grading layer that is applied to the workspace.
const REFERENCE_PATCH: &str = "reference.patch";
const PATCH_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_QUOTED_LINE_BYTES: usize = 200;

/// Checks the tasks of one set.
pub struct TaskChecker<'a> {
    host: &'a Host,
    setup_locks: &'a SetupLocks,
    pin: &'a Pin,
    set: &'a Set,
    commands: SetCommands,
    probe_runner: ProbeRunner,
    context: ProbeContext<'a>,
    shared_verify: Vec<StoredFile>,
    snapshot_builder: Mutex<SnapshotBuilder<'a>>,
}

/// A task's scores from its scripts alone. A score that could not be computed is `None`.
#[derive(Clone, Copy, Default)]
pub struct CheckedTask {
    pub reference: Option<f64>,
    /// The score of the untouched workspace.
    pub idle: Option<f64>,
}

/// The stored files that checking one task needs.
struct TaskFiles {
    snapshot: TaskSnapshot,
    reference_files: Vec<StoredFile>,
    reference_patch: Option<StoredFile>,
    /// The empty narrative files that a subject without any reply would leave.
    empty_replies: Vec<StoredFile>,
}

struct ScriptScore {
    value: Option<f64>,
    /// The evidence of the failed verdicts, and the last line of output.
    explanation: String,
}

/// Streams a workspace's files, as often as it is called.
type WorkspaceSource<'a> = &'a dyn Fn(Sink) -> Result<()>;

impl<'a> TaskChecker<'a> {
    pub fn new(
        runner: &'a Runner,
        repository: Repository,
        pin: &'a Pin,
        set: &'a Set,
        stop: &'a CancellationToken,
    ) -> Result<Self> {
        let commands = SetCommands::from_set(set);
        let tools = programs::find_command_tools(&commands);
        let view = runner.visibility.create_view(tools)?;
        let mut snapshot_builder = SnapshotBuilder::new(&runner.host.store, repository);

        Ok(Self {
            host: &runner.host,
            setup_locks: &runner.setup_locks,
            pin,
            set,
            commands,
            probe_runner: ProbeRunner::new(view),
            context: ProbeContext {
                scrubber: Scrubber::no_op(),
                labels: Role::DatasetCheck.into(),
                stop,
            },
            shared_verify: snapshot_builder.copy_verify_files(&set.shared)?,
            snapshot_builder: Mutex::new(snapshot_builder),
        })
    }

    /// Scores the untouched workspace and the reference solution, and adds to `findings`.
    pub fn check_task(&self, task: &str, findings: &mut Findings) -> Result<CheckedTask> {
        if !self.set.has_script(&self.set.items[task]) {
            findings.add_warning(
                "NO_SCRIPT",
                "it has no probe or test command, so only a judge or a person can score it",
            );
            return Ok(CheckedTask::default());
        }

        let task_files = self.store_task_files(task)?;
        let setup_runner = SetupRunner {
            host: self.host,
            locks: self.setup_locks,
            probe_runner: &self.probe_runner,
            context: &self.context,
        };
        let starting_files = setup_runner
            .prepare_starting_files(&self.commands, &task_files.snapshot)?
            .ok_or_else(create_stopped_error)?;

        let store = &self.host.store;
        let stream_untouched = |sink: Sink| {
            let mut stream_replies =
                |sink: Sink| files::stream_files(store, &task_files.empty_replies, sink);
            let removed = HashSet::new();
            workspace::stream_with_overlay(
                store,
                &mut stream_replies,
                &starting_files,
                &removed,
                sink,
            )
        };
        let idle_score = self.score_workspace(task, &task_files.snapshot, &stream_untouched)?;
        check_idle_score(&idle_score, findings);

        Ok(CheckedTask {
            reference: self.check_reference(task, &task_files, &stream_untouched, findings)?,
            idle: idle_score.value,
        })
    }

    /// Applies the reference solution to the untouched workspace, and returns its score.
    fn check_reference(
        &self,
        task: &str,
        task_files: &TaskFiles,
        stream_untouched: WorkspaceSource,
        findings: &mut Findings,
    ) -> Result<Option<f64>> {
        if task_files.reference_files.is_empty() && task_files.reference_patch.is_none() {
            findings.add_warning(
                "NO_REFERENCE",
                "it has no grading/reference/ or grading/reference.patch \
                 to show that it can be passed",
            );
            return Ok(None);
        }

        let mut sandbox = self.probe_runner.create_sandbox(self.host, &self.context)?;
        sandbox.upload_files(Area::Workspace, &mut |sink| {
            workspace::stream_with_overlay(
                &self.host.store,
                &mut |sink| stream_untouched(sink),
                &task_files.reference_files,
                &HashSet::new(),
                sink,
            )
        })?;
        if let Some(patch) = &task_files.reference_patch
            && let Some(failure) = self.apply_patch(sandbox.as_mut(), patch)?
        {
            let message = format!("its reference patch does not apply: git {failure}");
            findings.add_error("CANNOT_PASS", message);
            return Ok(None);
        }

        let sandbox = RefCell::new(sandbox);
        let ScriptScore { value, explanation } =
            self.score_workspace(task, &task_files.snapshot, &|sink| {
                sandbox
                    .borrow_mut()
                    .download_files(Area::Workspace, "", sink)
            })?;
        match value {
            Some(value) if is_success(value) => {}
            Some(value) => findings.add_error(
                "CANNOT_PASS",
                format!("its reference solution scores {value:.2}: {explanation}"),
            ),
            None => findings.add_error(
                "CANNOT_PASS",
                format!("its reference solution gets no score: {explanation}"),
            ),
        }
        Ok(value)
    }

    /// Returns a description of git's failure if the patch does not apply.
    fn apply_patch(&self, sandbox: &mut dyn Sandbox, patch: &StoredFile) -> Result<Option<String>> {
        sandbox.upload_files(Area::Tmp, &mut |sink| {
            files::stream_files(&self.host.store, [patch], sink)
        })?;

        // A nonexistent GIT_DIR keeps git from discovering a repository above the workspace.
        let script = format!(
            "GIT_DIR=\"$TMPDIR/none\" git apply --whitespace=nowarn \"$TMPDIR/{REFERENCE_PATCH}\""
        );
        let transcript = self
            .context
            .run_script(self.host, sandbox, &script, PATCH_TIMEOUT)?;
        match transcript.exit {
            Exit::Code(0) => Ok(None),
            _ => Ok(Some(transcript.describe_exit(self.host))),
        }
    }

    fn store_task_files(&self, task: &str) -> Result<TaskFiles> {
        let mut builder = self.snapshot_builder.lock();
        let mut task_files = TaskFiles {
            snapshot: builder.build_snapshot(self.set, self.pin, task, &self.set.stage_ids())?,
            reference_files: Vec::new(),
            reference_patch: None,
            empty_replies: Vec::new(),
        };

        for (name, file) in self.set.items[task].layers.iter_files(GRADING) {
            if let Some(path) = name.strip_prefix(REFERENCE_DIRECTORY) {
                task_files
                    .reference_files
                    .push(builder.copy_file(path, file)?);
            } else if name == REFERENCE_PATCH {
                task_files.reference_patch = Some(builder.copy_file(name, file)?);
            }
        }

        let empty_blob = builder.blob_batch.add_content(io::empty())?;
        let stages = self
            .set
            .manifest
            .iter()
            .flat_map(|manifest| &manifest.stages);
        for stage in stages {
            if stage.output == Output::FreeForm {
                task_files.empty_replies.push(StoredFile {
                    path: stage.narrative_file(),
                    blob: empty_blob.clone(),
                    mode: FileMode::Plain,
                });
            }
        }

        builder.blob_batch.flush()?;
        Ok(task_files)
    }

    fn score_workspace(
        &self,
        task: &str,
        snapshot: &TaskSnapshot,
        stream_workspace: WorkspaceSource,
    ) -> Result<ScriptScore> {
        let probe_job = ProbeJob {
            task,
            snapshot,
            shared_verify: &self.shared_verify,
            workspace: stream_workspace,
            context: &self.context,
        };
        let Some(results) = self.probe_runner.run_probes(self.host, &probe_job)? else {
            return Err(create_stopped_error());
        };

        let mut evidence = Evidence::default();
        results.record_outcomes(&mut evidence);
        evidence.add_verdicts(VerdictSource::Script, 0, &results.verdicts);
        let result = compute_score(snapshot.criteria.as_deref(), &evidence, false, &[]);

        let failure_evidence = results
            .verdicts
            .iter()
            .filter(|verdict| !verdict.pass)
            .map(|verdict| verdict.evidence.clone());
        let mut explanation = format_list(result.detail.into_iter().chain(failure_evidence));
        if let Some((_, output)) = results.output.last() {
            explanation += "; the last line printed is: ";
            explanation += &self.read_last_line(output)?;
        }
        Ok(ScriptScore {
            value: result.value,
            explanation,
        })
    }

    fn read_last_line(&self, output: &StagedBlob) -> Result<String> {
        let mut bytes = Vec::new();
        let mut content = self.host.store.blobs.open_staged(output)?;
        content.read_to_end(&mut bytes)?;

        let text = String::from_utf8_lossy_owned(bytes);
        let last_line = text.trim_end().lines().last().unwrap_or_default();
        Ok(truncate_text(last_line, MAX_QUOTED_LINE_BYTES))
    }
}

fn check_idle_score(idle_score: &ScriptScore, findings: &mut Findings) {
    match idle_score.value {
        Some(value) if is_success(value) => {
            findings.add_error("CANNOT_FAIL", "doing nothing scores 1")
        }
        Some(value) if value > 0.0 => {
            findings.add_warning("IDLE_SCORES", format!("doing nothing scores {value:.2}"));
        }
        Some(_) => {}
        None => findings.add_error(
            "IDLE_UNSCORED",
            format!(
                "doing nothing gets no score, so a subject that fails would count as missing: {}",
                idle_score.explanation
            ),
        ),
    }
}

fn create_stopped_error() -> Error {
    Error::aborted(Reason::CheckStopped, "the check was stopped")
}
