//! The environment variables, such as API keys, that a condition names in `env.keys`.

use std::env;

use dsh_eval_core::{
    contract::condition::Condition,
    error::{Error, Result},
    model::harness::HarnessDefinition,
    reason::Reason,
};

/// The service sets these variables itself.
const RESERVED_NAMES: [&str; 3] = ["PATH", "HOME", "TMPDIR"];
const RESERVED_PREFIX: &str = "DSH_EVAL_";

/// A condition's variables with their values. The values are secret, so it is not `Debug`.
pub struct Keys(Vec<(String, String)>);

/// The variable that holds a condition's API key.
#[derive(Clone, Copy)]
pub struct ApiKey<'a> {
    pub name: &'a str,
    pub value: &'a str,
}

impl Keys {
    /// Reads the variables that `condition` names from the service's environment.
    pub fn from_environment(
        condition_id: &str,
        condition: &Condition,
        harness: &HarnessDefinition,
    ) -> Result<Self> {
        // A condition may list the variable of its home directory, which the service always sets.
        let home_variables = [
            harness.program_spec().map(|spec| spec.home_variable),
            condition
                .unit
                .as_ref()
                .map(|unit| unit.scoped_home.var.as_str()),
        ];
        let mut variables = Vec::new();
        for name in &condition.env.keys {
            if !home_variables.contains(&Some(name)) {
                variables.push((name.clone(), read_variable(condition_id, name)?));
            }
        }
        Ok(Self(variables))
    }

    /// The names and values, in the form that a sandbox and a scrubber take.
    pub fn as_pairs(&self) -> &[(String, String)] {
        &self.0
    }

    /// The first variable whose name marks it as an API key.
    pub fn find_api_key(&self) -> Option<ApiKey<'_>> {
        self.iter().find(|key| is_api_key_name(key.name))
    }

    /// The API key, or else the first variable. `openai-chat` has no other use for a variable.
    pub fn find_bearer_token(&self) -> Option<&str> {
        let key = self.find_api_key().or_else(|| self.iter().next())?;
        Some(key.value)
    }

    fn iter(&self) -> impl Iterator<Item = ApiKey<'_>> {
        self.0.iter().map(|(name, value)| ApiKey { name, value })
    }
}

/// Whether the name of an environment variable marks it as an API key.
pub fn is_api_key_name(name: &str) -> bool {
    name.contains("KEY")
}

fn read_variable(condition_id: &str, name: &str) -> Result<String> {
    let is_reserved = name.starts_with(RESERVED_PREFIX) || RESERVED_NAMES.contains(&name);
    if is_reserved || name.is_empty() || name.contains(['=', '\0']) {
        let message = format!("condition {condition_id}: env.keys may not name {name:?}");
        return Err(Error::failed_precondition(Reason::EnvKeyReserved, message));
    }
    env::var(name).map_err(|_| {
        let message = format!(
            "condition {condition_id} needs {name}, which is not set where the service runs: \
             set it and restart the service"
        );
        Error::failed_precondition(Reason::EnvKeyUnset, message)
    })
}
