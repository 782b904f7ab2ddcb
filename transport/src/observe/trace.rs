//! Trace ids, propagated as in W3C Trace Context.

use std::fmt;

use axum::http::HeaderMap;

/// The header that carries a trace id.
pub const TRACE_HEADER: &str = "traceparent";

const TRACE_ID_DIGITS: usize = 32;

/// The id under which both servers log one call.
#[derive(Clone, Copy)]
pub struct TraceId(u128);

impl TraceId {
    /// Starts a new trace.
    pub fn new_random() -> Self {
        Self(rand::random())
    }

    /// Takes the id from a `traceparent` value, or starts a new trace if the value is invalid.
    pub fn from_traceparent(traceparent: &str) -> Self {
        let digits = traceparent.split('-').nth(1).unwrap_or_default();
        match u128::from_str_radix(digits, 16) {
            Ok(id) if id != 0 && digits.len() == TRACE_ID_DIGITS => Self(id),
            _ => Self::new_random(),
        }
    }

    /// Takes the id from the `traceparent` header, or starts a new trace.
    pub fn from_headers(headers: &HeaderMap) -> Self {
        match headers.get(TRACE_HEADER) {
            Some(value) => Self::from_traceparent(value.to_str().unwrap_or_default()),
            None => Self::new_random(),
        }
    }

    /// Returns a `traceparent` value for an outgoing request.
    pub fn to_traceparent(self) -> String {
        // A span id of zero is invalid.
        let span_id = rand::random::<u64>() | 1;
        format!("00-{self}-{span_id:016x}-01")
    }
}

impl fmt::Display for TraceId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:0TRACE_ID_DIGITS$x}", self.0)
    }
}
