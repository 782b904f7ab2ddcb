//! The service's ends of a running program's stdin, stdout and stderr.

use std::{
    io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write},
    os::unix::net::UnixStream,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::retry_on_intr,
};

use crate::command::{Exit, Stream, check_output_limit};

/// How often a running program's deadline and stop token are checked.
const POLL_INTERVAL: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000_000,
};

pub(super) struct Pipes<'a> {
    stdin: Option<PipeWriter>,
    unsent: &'a [u8],
    outputs: Vec<(Stream, PipeReader)>,
    output_bytes: u64,
}

impl<'a> Pipes<'a> {
    /// The pipes must be non-blocking. As much of `input` as fits is written at once.
    pub fn new(stdin: PipeWriter, stdout: PipeReader, stderr: PipeReader, input: &'a [u8]) -> Self {
        let outputs = vec![(Stream::Stdout, stdout), (Stream::Stderr, stderr)];
        let mut pipes = Self {
            stdin: Some(stdin),
            unsent: input,
            outputs,
            output_bytes: 0,
        };
        pipes.write_input();
        pipes
    }

    /// Moves bytes for at most one poll interval. Returns whether the supervisor has sent a
    /// message.
    pub fn transfer_bytes(
        &mut self,
        socket: &UnixStream,
        output: &mut dyn FnMut(Stream, &[u8]) -> io::Result<()>,
    ) -> io::Result<bool> {
        let mut poll_fds = vec![PollFd::new(socket, PollFlags::IN)];
        poll_fds.extend(
            self.outputs
                .iter()
                .map(|(_, pipe)| PollFd::new(pipe, PollFlags::IN)),
        );
        poll_fds.extend(
            self.stdin
                .iter()
                .map(|pipe| PollFd::new(pipe, PollFlags::OUT)),
        );
        retry_on_intr(|| poll(&mut poll_fds, Some(&POLL_INTERVAL)))?;
        let has_message = !poll_fds[0].revents().is_empty();
        self.write_input();
        self.read_once(output)?;
        Ok(has_message)
    }

    fn write_input(&mut self) {
        let Some(stdin) = &mut self.stdin else { return };
        match stdin.write(self.unsent) {
            Ok(sent) => self.unsent = &self.unsent[sent..],
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            // A program may end without reading its prompt.
            Err(_) => self.unsent = &[],
        }
        if self.unsent.is_empty() {
            self.stdin = None;
        }
    }

    /// Reads from each open pipe once, and returns whether any bytes arrived.
    fn read_once(
        &mut self,
        output: &mut dyn FnMut(Stream, &[u8]) -> io::Result<()>,
    ) -> io::Result<bool> {
        let mut buffer = [0; 16 << 10];
        let previous_bytes = self.output_bytes;
        for index in (0..self.outputs.len()).rev() {
            let (stream, pipe) = &mut self.outputs[index];
            match pipe.read(&mut buffer) {
                Ok(0) => drop(self.outputs.remove(index)),
                Ok(length) => {
                    self.output_bytes += length as u64;
                    output(*stream, &buffer[..length])?;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        Ok(self.output_bytes > previous_bytes)
    }

    pub fn drain_output(
        &mut self,
        output: &mut dyn FnMut(Stream, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        while self.check_limit().is_none() && self.read_once(output)? {}
        Ok(())
    }

    pub fn check_limit(&self) -> Option<Exit> {
        check_output_limit(self.output_bytes)
    }
}
