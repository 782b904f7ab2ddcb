//! Creating the evolve loop's refusals.

use anyhow::Result;

use crate::registry::Refusal;

const MAX_IDENTIFIER_BYTES: usize = 100;

/// Returns a [`Refusal`] inside an `anyhow` error.
pub fn create_refusal(reason: &str, message: impl Into<String>) -> anyhow::Error {
    Refusal::new(reason, message).into()
}

/// Refuses an `identifier` that is unsafe in a path, in source code or in a shell command. `label`
/// names the parameter in the message.
pub fn validate_identifier(label: &str, identifier: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    if (1..=MAX_IDENTIFIER_BYTES).contains(&identifier.len())
        && identifier.bytes().all(is_allowed)
        && !identifier.starts_with(['-', '.'])
    {
        return Ok(());
    }

    let message = format!(
        "{label} is {identifier:.100?}, and must be up to {MAX_IDENTIFIER_BYTES} letters, digits, \
         '_', '-' or '.', not beginning with the last two"
    );
    Err(create_refusal("ARGUMENT_INVALID", message))
}
