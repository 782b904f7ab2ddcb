//! The invocation of a custom program, which receives its settings in arguments and variables.

use dsh_eval_core::model::subject::Subject;
use serde_json::json;

use super::round::Round;
use crate::harness::{
    content::{Content, MCP_FILE, SKILLS_DIRECTORY},
    drivers::{Invocation, get_endpoint},
};

/// The file in a custom program's home directory that holds its instructions.
pub const INSTRUCTIONS_FILE: &str = "AGENTS.md";

/// A setting that replaces `{name}` in the program's arguments.
struct Placeholder<'a> {
    name: &'static str,
    value: &'a str,
}

/// Builds the invocation of one round. `home` is the home directory's path inside the sandbox.
pub fn build_invocation(
    subject: &Subject,
    content: &Content,
    round: &Round,
    home: &str,
) -> Invocation {
    let condition = &subject.condition;
    let rep = round.rep.to_string();
    let placeholders = [
        ("model", condition.model()),
        ("effort", &condition.reasoning.effort),
        ("stage", round.stage),
        ("item", round.item),
        ("rep", &rep),
    ]
    .map(|(name, value)| Placeholder { name, value });

    let mut invocation = Invocation::default();
    for argument in &subject.harness.command[1..] {
        invocation
            .arguments
            .push(fill_placeholders(argument, &placeholders));
    }
    for Placeholder { name, value } in placeholders {
        invocation.set_variable(&format!("DSH_EVAL_{}", name.to_uppercase()), Some(value));
    }
    invocation.set_variable("DSH_EVAL_ENDPOINT", get_endpoint(condition));
    if condition.permissions != "unrestricted" {
        invocation.set_variable("DSH_EVAL_PERMISSIONS", Some(&condition.permissions));
    }
    invocation.set_variable("DSH_EVAL_PRESET", condition.preset.as_ref());

    let get_home_path = |name: &str| Some(format!("{home}/{name}"));
    if content.instructions.is_some() {
        invocation.set_variable("DSH_EVAL_INSTRUCTIONS", get_home_path(INSTRUCTIONS_FILE));
    }
    if !content.skills.is_empty() {
        invocation.set_variable("DSH_EVAL_SKILLS", get_home_path(SKILLS_DIRECTORY));
    }
    if !content.servers.is_empty() {
        invocation.set_variable("DSH_EVAL_MCP_CONFIG", get_home_path(MCP_FILE));
        invocation.add_file(MCP_FILE, json!({"mcpServers": content.servers}).to_string());
    }
    invocation
}

/// Replaces placeholders in a single pass, so that a value is never read as another placeholder.
fn fill_placeholders(argument: &str, placeholders: &[Placeholder]) -> String {
    let mut segments = argument.split('{');
    let mut filled = segments.next().unwrap_or_default().to_owned();
    for segment in segments {
        if let Some((name, rest)) = segment.split_once('}')
            && let Some(placeholder) = placeholders.iter().find(|entry| entry.name == name)
        {
            filled.extend([placeholder.value, rest]);
        } else {
            filled.extend(["{", segment]);
        }
    }
    filled
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_defined_placeholders_are_filled_and_only_once() {
        let placeholders =
            [("model", "{rep}"), ("rep", "2")].map(|(name, value)| Placeholder { name, value });
        let filled = fill_placeholders("{model}:{{rep}} ${HOME} {", &placeholders);
        assert_eq!(filled, "{rep}:{2} ${HOME} {");
    }
}
