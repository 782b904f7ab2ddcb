//! `dsh-eval lab`

use anyhow::Result;
use dsh_eval_proto::v1::CreateLabLinkRequest;
use serde_json::json;

use crate::client::Session;

/// Prints a new sign-in link.
pub async fn print_link(session: &Session) -> Result<()> {
    session.require_person()?;
    let link = create_link(session).await?;
    session.output.print_result(&json!({"lab": link}), &link);
    Ok(())
}

/// Creates a link that signs one browser in to the lab, once.
pub async fn create_link(session: &Session) -> Result<String> {
    Ok(session.call_method(CreateLabLinkRequest {}).await?.url)
}
