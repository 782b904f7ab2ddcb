//! The wall clock.

use jiff::Timestamp;

/// Milliseconds since the Unix epoch.
pub type Millis = i64;

pub fn get_current_time() -> Millis {
    Timestamp::now().as_millisecond()
}

/// A time in UTC, in `strftime` notation.
pub fn format_time(time: Millis, pattern: &str) -> String {
    Timestamp::from_millisecond(time)
        .unwrap_or_default()
        .strftime(pattern)
        .to_string()
}

pub fn format_iso(time: Millis) -> String {
    format_time(time, "%Y-%m-%dT%H:%M:%S%.3fZ")
}
