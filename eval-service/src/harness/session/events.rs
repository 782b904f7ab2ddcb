//! Splits a built-in program's stdout and logs into JSON lines for its driver.

use std::{
    io::{BufRead, BufReader, Read},
    mem,
};

use dsh_eval_core::{error::Result, files::entry::EntryBody, model::token_usage::TokenUsage};
use dsh_eval_sandbox::{Area, Sandbox};

use crate::harness::{drivers::Driver, report::HarnessEvents};

/// A longer line of stdout or of a log is ignored, as is a line that is not JSON.
const MAX_LINE_BYTES: usize = 32 << 20;

/// Parses stdout incrementally.
pub struct EventParser<'a> {
    pub events: HarnessEvents,
    driver: &'a dyn Driver,
    incomplete_line: Vec<u8>,
}

impl<'a> EventParser<'a> {
    pub fn new(driver: &'a dyn Driver) -> Self {
        Self {
            events: HarnessEvents::default(),
            driver,
            incomplete_line: Vec::new(),
        }
    }

    /// Passes each line that `chunk` completes to the driver.
    pub fn parse_chunk(&mut self, chunk: &[u8]) {
        for segment in chunk.split_inclusive(|byte| *byte == b'\n') {
            if self.incomplete_line.len() < MAX_LINE_BYTES {
                self.incomplete_line.extend_from_slice(segment);
            }
            if segment.ends_with(b"\n") {
                let line = mem::take(&mut self.incomplete_line);
                if let Ok(event) = serde_json::from_slice(&line) {
                    self.driver.read_event(&event, &mut self.events);
                }
            }
        }
    }
}

/// Sums the token usage in all logs whose name contains `log_name`. The logs cover every round so
/// far, including subagents and a round that was interrupted.
pub fn read_logged_usage(
    sandbox: &mut dyn Sandbox,
    driver: &dyn Driver,
    log_name: &str,
) -> Result<Option<TokenUsage>> {
    let mut total = HarnessEvents::default();
    sandbox.download_files(Area::Home, "sessions", &mut |entry| {
        let file_name = entry.path.file_name().unwrap_or_default();
        if let EntryBody::File(file) = entry.body
            && file_name.to_string_lossy().contains(log_name)
        {
            total.add_usage(read_log_usage(driver, file.content)?);
        }
        Ok(())
    })?;
    Ok(total.usage)
}

fn read_log_usage(driver: &dyn Driver, log: impl Read) -> Result<Option<TokenUsage>> {
    let mut events = HarnessEvents::default();
    let mut reader = BufReader::new(log);
    loop {
        let mut line = Vec::new();
        let mut limited_reader = reader.by_ref().take(MAX_LINE_BYTES as u64);
        if limited_reader.read_until(b'\n', &mut line)? == 0 {
            return Ok(events.usage);
        }
        if let Ok(line) = serde_json::from_slice(&line) {
            driver.read_log_line(&line, &mut events);
        }
    }
}
