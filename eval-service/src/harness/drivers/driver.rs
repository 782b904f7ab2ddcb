//! The interface that each driver implements.

use std::collections::BTreeMap;

use dsh_eval_core::{contract::condition::Condition, error::Result};
use serde_json::Value;

use crate::harness::{content::McpServer, keys::ApiKey, report::HarnessEvents};

/// Translates between a round and one built-in program.
pub trait Driver: Sync {
    /// Describes a setting of `condition` that this program cannot apply.
    fn find_unsupported_setting(&self, _condition: &Condition) -> Option<String> {
        None
    }

    /// Builds the arguments, environment and configuration files of one round.
    fn build_invocation(&self, context: &InvocationContext) -> Result<Invocation>;

    /// Records one JSON line of stdout in `events`.
    fn read_event(&self, event: &Value, events: &mut HarnessEvents);

    /// Records the token usage in one JSON line of a log. A log covers all rounds of a session.
    fn read_log_line(&self, _line: &Value, _events: &mut HarnessEvents) {}

    /// Whether `stderr` attributes a failure that stdout does not explain to the infrastructure.
    fn is_infrastructure_fault(&self, _stderr: &str) -> bool {
        false
    }
}

/// The inputs from which a driver builds an [`Invocation`].
pub struct InvocationContext<'a> {
    pub condition: &'a Condition,
    /// The harness's home directory, as a path inside the sandbox.
    pub home: &'a str,
    /// Returns the content of a file of the scoped home, by its relative path.
    pub read_home_file: &'a dyn Fn(&str) -> Option<&'a [u8]>,
    pub servers: &'a BTreeMap<String, McpServer>,
    /// The session to resume.
    pub session_id: Option<&'a str>,
    pub api_key: Option<ApiKey<'a>>,
    pub is_confined: bool,
}

/// How to start a program for one round. The prompt is always passed on stdin.
#[derive(Default)]
pub struct Invocation {
    pub arguments: Vec<String>,
    pub environment: Vec<(String, String)>,
    pub files: Vec<ConfigFile>,
}

/// A generated file in the home directory. It replaces the scoped home's file of that name.
pub struct ConfigFile {
    pub name: &'static str,
    pub content: String,
}

impl Invocation {
    pub fn add_arguments(&mut self, arguments: &[&str]) {
        self.arguments
            .extend(arguments.iter().map(|&argument| argument.into()));
    }

    /// Adds `flag=value` as one argument, so that a value with a leading dash is not a flag.
    pub fn add_option(&mut self, flag: &str, value: Option<&str>) {
        if let Some(value) = value {
            self.arguments.push(format!("{flag}={value}"));
        }
    }

    /// Sets the environment variable `name`, unless `value` is `None`.
    pub fn set_variable(&mut self, name: &str, value: Option<impl Into<String>>) {
        if let Some(value) = value {
            self.environment.push((name.into(), value.into()));
        }
    }

    pub fn add_file(&mut self, name: &'static str, content: String) {
        self.files.push(ConfigFile { name, content });
    }
}

/// Copies a JSON string. Returns `None` for any other type.
pub fn get_string(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}
