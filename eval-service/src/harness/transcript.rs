//! Runs a command and records its output.

use std::{
    io::{Read, Seek, SeekFrom, Write},
    time::{Duration, Instant},
};

use dsh_eval_core::{error::Result, files::scrub::Scrubber, text::truncate_text};
use dsh_eval_sandbox::{Command, Exit, Sandbox, Stream};
use tempfile::{SpooledTempFile, spooled_tempfile_in};

use super::host::Host;
use crate::store::blobs::StagedBlob;

/// Larger output is spooled to a temporary file.
const IN_MEMORY_BYTES: usize = 256 << 10;
/// How much of stderr is searched for a line that explains an exit.
const EXCERPT_BYTES: u64 = 4096;
const MAX_LINE_BYTES: usize = 200;

/// The exit status and the scrubbed output of a finished command.
pub struct Transcript {
    pub exit: Exit,
    pub duration: Duration,
    pub stdout: StagedBlob,
    pub stderr: StagedBlob,
}

impl Transcript {
    /// Runs `command` in `sandbox`. `on_stdout` receives each chunk of stdout, not yet scrubbed.
    pub fn record_command(
        host: &Host,
        sandbox: &mut dyn Sandbox,
        command: &Command,
        scrubber: &Scrubber,
        on_stdout: &mut dyn FnMut(&[u8]),
    ) -> Result<Self> {
        let mut stdout = spooled_tempfile_in(IN_MEMORY_BYTES, host.home.scratch_directory());
        let mut stderr = spooled_tempfile_in(IN_MEMORY_BYTES, host.home.scratch_directory());
        let start_time = Instant::now();
        let exit = sandbox.run_command(command, &mut |stream, bytes| match stream {
            Stream::Stdout => {
                on_stdout(bytes);
                stdout.write_all(bytes)
            }
            Stream::Stderr => stderr.write_all(bytes),
        })?;
        let duration = start_time.elapsed();

        let stage_output = |mut spool: SpooledTempFile| {
            spool.rewind()?;
            host.store
                .blobs
                .stage_content(scrubber.redact_reader(spool))
        };
        Ok(Self {
            exit,
            duration,
            stdout: stage_output(stdout)?,
            stderr: stage_output(stderr)?,
        })
    }

    /// The exit status, followed by the last line of stderr.
    pub fn describe_exit(&self, host: &Host) -> String {
        match self.read_stderr_tail(host).lines().last() {
            Some(line) => format!("{}: {line}", self.exit),
            None => self.exit.to_string(),
        }
    }

    /// The last non-empty lines of stderr.
    pub fn read_stderr_tail(&self, host: &Host) -> String {
        let offset = self.stderr.blob.size.saturating_sub(EXCERPT_BYTES);
        self.read_stderr_lines(host, offset).join("\n")
    }

    /// The first non-empty line of stderr.
    pub fn read_first_stderr_line(&self, host: &Host) -> Option<String> {
        self.read_stderr_lines(host, 0).into_iter().next()
    }

    fn read_stderr_lines(&self, host: &Host, offset: u64) -> Vec<String> {
        // The lines only add detail to an error message, so an I/O error is ignored.
        let mut excerpt = Vec::new();
        if let Ok(mut stderr) = host.store.blobs.open_staged(&self.stderr)
            && stderr.seek(SeekFrom::Start(offset)).is_ok()
        {
            let _ = stderr.take(EXCERPT_BYTES).read_to_end(&mut excerpt);
        }
        String::from_utf8_lossy(&excerpt)
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty())
            .map(|line| truncate_text(line, MAX_LINE_BYTES))
            .collect()
    }
}
