//! One shell script running in a container, with a blocking interface.

use std::{
    io::{self, Read, Write},
    time::Duration,
};

use bytes::{Buf, Bytes};
use dsh_eval_core::error::Result;
use dsh_eval_engines::engine::{Pipes, create_engine_error};
use tokio::{runtime::Handle, sync::mpsc, task::JoinHandle, time::timeout};

use super::lease::Lease;
use crate::command::Stream;

/// The script comes as the first line of stdin, so that neither the engine's log nor a process list
/// shows it.
const LAUNCHER: &str = "nl='\n'; IFS= read -r script && eval \"$script\"";
/// How long one of the service's own scripts may make no progress.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_STDERR_BYTES: usize = 300;

pub(super) enum SessionEvent {
    Output(Stream, Bytes),
    /// No output arrived within the timeout.
    Timeout,
    /// No more output will arrive.
    Closed,
}

pub(super) struct Session {
    runtime: Handle,
    input: Option<mpsc::Sender<Bytes>>,
    output: mpsc::Receiver<(Stream, Bytes)>,
    exit: JoinHandle<Result<i32>>,
    unread: Bytes,
    stderr_excerpt: Vec<u8>,
}

/// Quotes text as one shell word, without a line break.
pub fn quote_word(text: &str) -> String {
    format!(
        "'{}'",
        text.replace('\'', r"'\''").replace('\n', "'\"$nl\"'")
    )
}

impl Session {
    /// With `complete_input`, stdin is closed after it. Otherwise the session can be written to.
    pub fn new(lease: &Lease, script: &str, complete_input: Option<&[u8]>) -> Self {
        let (input_sender, input) = mpsc::channel(2);
        let (output, output_receiver) = mpsc::channel(8);
        let first_chunk = [script.as_bytes(), b"\n", complete_input.unwrap_or_default()].concat();
        let _ = input_sender.try_send(first_chunk.into());

        let engine = lease.connection.engine.clone();
        let name = lease.name.clone();
        let runtime = lease.connection.runtime.clone();
        let exit = runtime.spawn(async move {
            let argv = ["/bin/sh", "-c", LAUNCHER].map(str::to_owned).into();
            let result = engine
                .exec_command(&name, argv, Pipes { input, output })
                .await;
            // A container's termination looks like the failure of the command that ran in it.
            if !matches!(result, Ok(0)) {
                engine.require_running(&name).await?;
            }
            result
        });
        Self {
            runtime,
            input: complete_input.is_none().then_some(input_sender),
            output: output_receiver,
            exit,
            unread: Bytes::new(),
            stderr_excerpt: Vec::new(),
        }
    }

    pub fn receive_event(&mut self, max_wait: Duration) -> SessionEvent {
        let receive = async { timeout(max_wait, self.output.recv()).await };
        match self.runtime.block_on(receive) {
            Ok(Some((stream, bytes))) => SessionEvent::Output(stream, bytes),
            Ok(None) => SessionEvent::Closed,
            Err(_) => SessionEvent::Timeout,
        }
    }

    /// Closes stdin, discards the remaining output, and returns the exit code.
    pub fn wait_for_exit(&mut self) -> Result<i32> {
        self.input = None;
        if io::copy(self, &mut io::sink()).is_ok() {
            let join = async { timeout(IDLE_TIMEOUT, &mut self.exit).await };
            if let Ok(Ok(result)) = self.runtime.block_on(join) {
                return result;
            }
        }
        Err(create_engine_error("the container stopped answering"))
    }

    pub fn require_success(&mut self, action: &str) -> Result<()> {
        match self.wait_for_exit()? {
            0 => Ok(()),
            code => Err(create_engine_error(format!(
                "{action} in the container failed with code {code}: {}",
                String::from_utf8_lossy(&self.stderr_excerpt).trim()
            ))),
        }
    }
}

/// Reads stdout.
impl Read for Session {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            match self.receive_event(IDLE_TIMEOUT) {
                SessionEvent::Timeout => return Err(io::ErrorKind::TimedOut.into()),
                SessionEvent::Closed => return Ok(0),
                SessionEvent::Output(Stream::Stdout, bytes) => self.unread = bytes,
                SessionEvent::Output(Stream::Stderr, bytes) => self.stderr_excerpt.extend(
                    bytes
                        .iter()
                        .take(MAX_STDERR_BYTES - self.stderr_excerpt.len()),
                ),
            }
        }
        (&mut self.unread).reader().read(buffer)
    }
}

impl Write for Session {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let input = self.input.as_ref().ok_or(io::ErrorKind::BrokenPipe)?;
        let sent = self.runtime.block_on(async {
            timeout(IDLE_TIMEOUT, input.send(Bytes::copy_from_slice(bytes))).await
        });
        match sent {
            Ok(Ok(())) => Ok(bytes.len()),
            _ => Err(io::ErrorKind::BrokenPipe.into()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.exit.abort();
    }
}
