//! General-purpose assertions.

use std::{
    thread,
    time::{Duration, Instant},
};

const WAIT_TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Polls `condition` until it is true. Panics with `description` on timeout.
#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    while !condition() {
        assert!(
            Instant::now() < deadline,
            "timed out after {WAIT_TIMEOUT:?} waiting until: {description}"
        );
        thread::sleep(POLL_INTERVAL);
    }
}

/// Asserts that `text` contains each of `expected_substrings`.
#[track_caller]
pub fn assert_contains_all(text: &str, expected_substrings: &[&str]) {
    for expected in expected_substrings {
        assert!(text.contains(expected), "expected {expected:?} in: {text}");
    }
}
