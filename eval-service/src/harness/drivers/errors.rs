//! Classifies the errors that a model's provider returns.

use dsh_eval_core::text::truncate_text;
use serde_json::Value;

use crate::harness::report::RoundOutcome;

const CONTEXT_OVERFLOW_PHRASES: [&str; 5] = [
    "context window",
    "context length",
    "context_length",
    "context_overflow",
    "prompt is too long",
];
/// These mark a rate limit or a server error, even in a message that mentions the context.
const TRANSIENT_ERROR_PHRASES: [&str; 5] = ["429", "rate limit", "status 5", "http 5", "error: 5"];

/// A context overflow is the subject's failure. Any other API error is an infrastructure fault.
pub fn classify_api_error(message: String) -> RoundOutcome {
    if is_context_overflow(&message) {
        RoundOutcome::Failed(message)
    } else {
        RoundOutcome::Fault(message)
    }
}

/// Whether `message` says that the prompt exceeds the model's context window.
pub fn is_context_overflow(message: &str) -> bool {
    let message = message.to_lowercase();
    let contains_any = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    contains_any(&CONTEXT_OVERFLOW_PHRASES) && !contains_any(&TRANSIENT_ERROR_PHRASES)
}

/// Formats a program's error message so that it can follow the words "the subject".
pub fn format_reported_error(message: &Value) -> String {
    let message = message.as_str().unwrap_or("an error");
    format!("reported: {}", truncate_text(message, 200))
}
