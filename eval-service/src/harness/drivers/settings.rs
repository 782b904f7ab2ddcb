//! The settings of a condition. Each is `None` if the condition leaves it to the harness.

use dsh_eval_core::contract::condition::{Condition, DEFAULT};

pub fn get_model(condition: &Condition) -> Option<&str> {
    filter_default(condition.model())
}

pub fn get_effort(condition: &Condition) -> Option<&str> {
    filter_default(&condition.reasoning.effort)
}

/// The endpoint as a URL. A bare host name means HTTPS.
pub fn get_endpoint(condition: &Condition) -> Option<String> {
    let endpoint = filter_default(condition.endpoint())?;
    if endpoint.contains("://") {
        Some(endpoint.into())
    } else {
        Some(format!("https://{endpoint}"))
    }
}

fn filter_default(value: &str) -> Option<&str> {
    (value != DEFAULT).then_some(value)
}
