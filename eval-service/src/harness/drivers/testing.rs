//! Fixtures and assertions for the drivers' unit tests.

use std::collections::BTreeMap;

use dsh_eval_core::contract::condition::{self, Condition};
use serde_json::Value;

use super::driver::{Driver, Invocation, InvocationContext};
use crate::harness::{
    keys::ApiKey,
    report::{HarnessEvents, RoundOutcome},
};

/// An event stream, with what a driver must conclude from it.
pub struct StreamCase {
    /// JSON values, separated by white space.
    pub stream: &'static str,
    pub outcome: Option<RoundOutcome>,
    pub turn_count: u32,
    pub answer: Option<&'static str>,
}

/// Builds the invocation for model `m1` at `https://models.test`, with effort `high`.
pub fn build_invocation(
    driver: &dyn Driver,
    permissions: &str,
    session_id: Option<&str>,
) -> Invocation {
    let mut condition: Condition =
        serde_json::from_value(condition::create_default_declaration("test")).unwrap();
    condition.model.declared = Some("m1".into());
    condition.model.endpoint = Some("models.test".into());
    condition.reasoning.effort = "high".into();
    condition.permissions = permissions.into();

    let context = InvocationContext {
        condition: &condition,
        home: "/home",
        read_home_file: &|_| None,
        servers: &BTreeMap::new(),
        session_id,
        api_key: Some(ApiKey {
            name: "OPENAI_API_KEY",
            value: "secret",
        }),
        is_confined: true,
    };
    driver.build_invocation(&context).unwrap()
}

/// Formats the environment of `invocation` as `NAME=value` entries.
pub fn format_environment(invocation: &Invocation) -> Vec<String> {
    let variables = invocation.environment.iter();
    variables
        .map(|(name, value)| format!("{name}={value}"))
        .collect()
}

/// Passes each case's stream to `driver`, and compares the result.
pub fn check_streams(driver: &dyn Driver, cases: &[StreamCase]) {
    for case in cases {
        let mut events = HarnessEvents::default();
        for event in serde_json::Deserializer::from_str(case.stream).into_iter::<Value>() {
            driver.read_event(&event.unwrap(), &mut events);
        }
        assert_eq!(events.outcome, case.outcome, "{}", case.stream);
        assert_eq!(events.turns, case.turn_count, "{}", case.stream);
        assert_eq!(events.answer.as_deref(), case.answer, "{}", case.stream);
    }
}
