//! Redacting keys and local paths from stored content.
//!
//! Each is replaced by a marker of the same length. So sizes hold while a file streams, and the
//! copy that a probe tests can be made exact again.

use std::{
    io::{self, Read},
    path::Path,
    sync::Arc,
};

use aho_corasick::{AhoCorasick, MatchKind};
use parking_lot::RwLock;

use crate::contract::hash::hash_bytes;

/// A shorter value is too common in ordinary text to be replaced, and too short to be a key.
const MIN_VALUE_BYTES: usize = 8;
const CHUNK_BYTES: u64 = 64 << 10;
/// No value is added past this total, so that a subject cannot grow the search without bound.
const MAX_TOTAL_BYTES: usize = 1 << 20;

pub struct Scrubber(RwLock<Secrets>);

struct Secrets {
    values: Vec<String>,
    /// One for each value.
    markers: Vec<String>,
    /// From values to markers. `None` while there is no value.
    redaction: Option<Arc<Replacer>>,
    /// From markers to values.
    restoration: Option<Arc<Replacer>>,
}

struct Replacer {
    finder: AhoCorasick,
    replacements: Vec<String>,
}

impl Scrubber {
    pub fn no_op() -> &'static Self {
        static NONE: Scrubber = Scrubber::new_empty();
        &NONE
    }

    pub fn new<'a>(keys: &[(String, String)], paths: impl Iterator<Item = &'a Path>) -> Self {
        let paths = paths
            .filter_map(Path::to_str)
            .map(|path| (path.into(), path.into()));
        let scrubber = Self::new_empty();
        scrubber.add_secrets(&keys.iter().cloned().chain(paths).collect::<Vec<_>>());
        scrubber
    }

    /// Adds values to redact. Each pair is a name and its value.
    pub fn add_secrets(&self, secrets: &[(String, String)]) {
        let mut state = self.0.write();
        let previous_count = state.values.len();
        for (name, value) in secrets {
            let total_bytes: usize = state.values.iter().map(String::len).sum();
            if value.len() >= MIN_VALUE_BYTES
                && total_bytes < MAX_TOTAL_BYTES
                && !state.values.contains(value)
            {
                state.values.push(value.clone());
                state.markers.push(create_marker(name, value.len()));
            }
        }
        if state.values.len() > previous_count {
            state.redaction = Some(Arc::new(Replacer::new(&state.values, &state.markers)));
            state.restoration = Some(Arc::new(Replacer::new(&state.markers, &state.values)));
        }
    }

    pub fn redact_reader<R: Read>(&self, inner: R) -> ReplacingReader<R> {
        ReplacingReader::new(self.0.read().redaction.clone(), inner)
    }

    pub fn restore_reader<R: Read>(&self, inner: R) -> ReplacingReader<R> {
        ReplacingReader::new(self.0.read().restoration.clone(), inner)
    }

    const fn new_empty() -> Self {
        Self(RwLock::new(Secrets {
            values: Vec::new(),
            markers: Vec::new(),
            redaction: None,
            restoration: None,
        }))
    }
}

impl Replacer {
    fn new(from: &[String], to: &[String]) -> Self {
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(from);
        Self {
            finder: finder.expect("the values are far below the automaton's limits"),
            replacements: to.to_vec(),
        }
    }
}

/// The marker derives from `name`, so it discloses only the length of the value.
fn create_marker(name: &str, length: usize) -> String {
    let label = if length >= 16 { "redacted:" } else { "#" };
    format!(
        "{:*<width$}]",
        format!("[{label}{:.5}", hash_bytes(name)),
        width = length - 1
    )
}

pub struct ReplacingReader<R> {
    replacer: Option<Arc<Replacer>>,
    inner: R,
    buffer: Vec<u8>,
    /// The part of the buffer that is final and has not been read.
    ready: std::ops::Range<usize>,
    at_end: bool,
}

impl<R: Read> ReplacingReader<R> {
    fn new(replacer: Option<Arc<Replacer>>, inner: R) -> Self {
        Self {
            replacer,
            inner,
            buffer: Vec::new(),
            ready: 0..0,
            at_end: false,
        }
    }

    fn refill_buffer(&mut self, replacer: &Replacer) -> io::Result<()> {
        self.buffer.drain(..self.ready.end);
        self.at_end = (self
            .inner
            .by_ref()
            .take(CHUNK_BYTES)
            .read_to_end(&mut self.buffer)? as u64)
            < CHUNK_BYTES;
        // A match that starts in the tail may continue in the next chunk, so the tail is held back.
        let mut end = self.buffer.len().saturating_sub(if self.at_end {
            0
        } else {
            replacer.finder.max_pattern_len() - 1
        });
        let matches: Vec<_> = replacer
            .finder
            .find_iter(&self.buffer)
            .take_while(|occurrence| occurrence.start() < end)
            .collect();
        for occurrence in matches {
            self.buffer[occurrence.range()]
                .copy_from_slice(replacer.replacements[occurrence.pattern()].as_bytes());
            end = end.max(occurrence.end());
        }
        self.ready = 0..end;
        Ok(())
    }
}

impl<R: Read> Read for ReplacingReader<R> {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        let Some(replacer) = self.replacer.clone() else {
            return self.inner.read(output);
        };
        while self.ready.is_empty() && !self.at_end {
            self.refill_buffer(&replacer)?;
        }
        let length = (&self.buffer[self.ready.clone()]).read(output)?;
        self.ready.start += length;
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(2),
            cases: 48,
            ..ProptestConfig::default()
        })]

        #[test]
        fn keys_are_redacted_and_restored_at_any_chunk_offset(
            before_chunk_end in 0u64..60,
            gap in 0usize..3,
        ) {
            let keys = [
                ("URL", "https://host"),
                ("SIGNED", "https://host/?key=hunter2hunter2"),
                ("SHORT", "on"),
            ]
            .map(|(name, value)| (name.into(), value.into()));
            let scrubber = Scrubber::new(&keys, std::iter::empty());
            let padding = ".".repeat((CHUNK_BYTES - before_chunk_end) as usize);
            let text = format!("{padding}{}{}{} on", keys[1].1, ".".repeat(gap), keys[0].1);

            let hidden = io::read_to_string(scrubber.redact_reader(text.as_bytes())).unwrap();
            prop_assert!(!hidden.contains("host") && !hidden.contains("hunter2"));
            prop_assert!(hidden.ends_with(" on"));
            prop_assert_eq!(io::read_to_string(scrubber.restore_reader(hidden.as_bytes())).unwrap(), text);
        }
    }
}
