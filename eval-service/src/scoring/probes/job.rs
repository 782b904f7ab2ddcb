//! The inputs of a probe.

use std::time::{Duration, Instant};

use dsh_eval_core::{
    error::Result,
    files::{blob::StoredFile, entry::Sink, scrub::Scrubber},
    model::snapshot::TaskSnapshot,
};
use dsh_eval_sandbox::{Area, Command, Labels, Sandbox};
use tokio_util::sync::CancellationToken;

use crate::harness::{host::Host, program::build_base_environment, transcript::Transcript};

/// One answer to grade.
pub struct ProbeJob<'a> {
    /// The id of the task.
    pub task: &'a str,
    pub snapshot: &'a TaskSnapshot,
    /// The verify layer that all tasks of the set share.
    pub shared_verify: &'a [StoredFile],
    /// Streams the answer's files. It is called once for each probe.
    pub workspace: &'a dyn Fn(Sink) -> Result<()>,
    pub context: &'a ProbeContext<'a>,
}

/// The context in which a set's probes and commands run.
pub struct ProbeContext<'a> {
    /// Is applied to their output.
    pub scrubber: &'a Scrubber,
    /// Identifies their sandboxes.
    pub labels: Labels,
    pub stop: &'a CancellationToken,
}

impl ProbeJob<'_> {
    /// The files of the shared verify layer, and then those of the task's.
    pub(super) fn list_verify_files(&self) -> impl Iterator<Item = &StoredFile> {
        self.shared_verify.iter().chain(&self.snapshot.verify)
    }
}

impl ProbeContext<'_> {
    /// Runs `script` with `/bin/sh` in the workspace of `sandbox`.
    pub fn run_script(
        &self,
        host: &Host,
        sandbox: &mut dyn Sandbox,
        script: &str,
        timeout: Duration,
    ) -> Result<Transcript> {
        let command = Command {
            argv: ["/bin/sh", "-c", script].map(str::to_owned).into(),
            env: build_base_environment(sandbox),
            cwd: sandbox.get_area_path(Area::Workspace),
            stdin: &[],
            mirror: None,
            deadline: Instant::now() + timeout,
            stop: self.stop,
        };
        Transcript::record_command(host, sandbox, &command, self.scrubber, &mut |_| {})
    }
}
