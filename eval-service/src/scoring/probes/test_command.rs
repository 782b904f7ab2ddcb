//! Grades an answer by a command's exit code. The service reads the exit code itself, so the code
//! under test cannot forge a verdict.

use std::{collections::HashSet, path::Path, time::Duration};

use dsh_eval_core::{
    contract::verdict::{self, Verdict},
    error::Result,
    model::snapshot::TestCommand,
};
use dsh_eval_sandbox::{Area, Exit, Sandbox};

use super::job::ProbeJob;
use crate::{
    harness::{host::Host, transcript::Transcript},
    store::workspace,
};

/// The probe name under which the command's verdict and output are stored.
pub const PROBE_NAME: &str = "test-command";
const CRITERION: &str = "tests";

/// Copies the answer and the hidden test files into `sandbox`, and runs `test` there.
pub fn run_test_command(
    host: &Host,
    sandbox: &mut dyn Sandbox,
    job: &ProbeJob,
    test: &TestCommand,
) -> Result<Transcript> {
    let removed_paths: HashSet<&Path> = test.removed.iter().map(Path::new).collect();
    sandbox.upload_files(Area::Workspace, &mut |sink| {
        workspace::stream_with_overlay(
            &host.store,
            &mut |sink| (job.workspace)(sink),
            &test.files,
            &removed_paths,
            sink,
        )
    })?;
    let timeout = Duration::from_secs(test.timeout_seconds.into());
    job.context
        .run_script(host, sandbox, &test.command, timeout)
}

/// Only exit code 0 passes: a crash, a timeout and excessive output all fail.
pub fn create_verdict(task: &str, exit: &Exit) -> Verdict {
    Verdict {
        schema: verdict::SCHEMA_NAME.into(),
        task: task.into(),
        criterion: CRITERION.into(),
        pass: *exit == Exit::Code(0),
        ratio: None,
        evidence: format!("the test command {exit}"),
        by: PROBE_NAME.into(),
    }
}
