//! `dsh-eval up`

use std::{env, net::SocketAddr, path::Path, time::Duration};

use anyhow::{Result, ensure};
use dsh_eval_transport::{
    server::listen_for_termination,
    token::{Role, TokenSource},
};
use serde_json::json;
use tokio::time::timeout;

use super::{host, lab};
use crate::{
    client::Session,
    server_pair::{PairOptions, ServerPair},
    terminal::OutputFormat,
};

/// How long to wait for a termination signal after a server has exited. Ctrl-C reaches the servers
/// too, and one of them can exit before this process receives the signal.
const SIGNAL_GRACE_PERIOD: Duration = Duration::from_millis(100);

/// The arguments of `dsh-eval up`.
#[derive(clap::Args)]
pub struct UpOptions {
    /// The service's address [default: that of DSH_EVAL_URL, or 127.0.0.1:3180]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// The gateway's address [default: that of DSH_EVAL_GATEWAY_URL, or 127.0.0.1:3181]
    #[arg(long, value_name = "ADDR")]
    gateway_listen: Option<String>,
}

/// Runs both servers until a termination signal arrives or one of them exits.
pub async fn run_servers(home: &Path, options: UpOptions, output: OutputFormat) -> Result<()> {
    let termination = listen_for_termination()?;
    let service_address = options
        .listen
        .or_else(|| read_loopback_address("DSH_EVAL_URL"));
    let gateway_address = options
        .gateway_listen
        .or_else(|| read_loopback_address("DSH_EVAL_GATEWAY_URL"));

    // Scripts treat the first line on stdout as the sign that both servers are up.
    let mut servers = ServerPair::start(PairOptions {
        home,
        service_address: service_address.as_deref().unwrap_or("127.0.0.1:3180"),
        gateway_address: gateway_address.as_deref().unwrap_or("127.0.0.1:3181"),
        is_isolated: false,
    })
    .await?;
    print_connection_details(home, &servers, output).await?;

    tokio::select! {
        () = termination.cancelled() => {}
        () = servers.wait_for_exit() => {}
    }
    let was_signalled = timeout(SIGNAL_GRACE_PERIOD, termination.cancelled())
        .await
        .is_ok();
    servers.shut_down().await;

    ensure!(
        was_signalled,
        "one of the servers ended, so the other was stopped"
    );
    Ok(())
}

/// Returns the address in the URL that `variable` holds, if it is plain HTTP on loopback.
fn read_loopback_address(variable: &str) -> Option<String> {
    let url = env::var(variable).ok()?;
    let authority = url.strip_prefix("http://")?.trim_end_matches('/');
    let address: SocketAddr = authority.parse().ok()?;
    if !address.ip().is_loopback() {
        return None;
    }
    Some(address.to_string())
}

async fn print_connection_details(
    home: &Path,
    servers: &ServerPair,
    output: OutputFormat,
) -> Result<()> {
    let service_url = &servers.service.url;
    let gateway_url = &servers.gateway.url;
    let session = Session::new(
        service_url,
        |role| TokenSource::from_environment(role, home),
        output,
    );
    let lab_link = lab::create_link(&session).await?;

    let settings = host::build_mcp_settings(home, service_url)?;
    let token_description = match host::find_token_file(Role::Agent, home)? {
        Some(path) => format!("the content of {}", path.display()),
        None => format!("the value of {}", Role::Agent.variable_name()),
    };

    let home = home.display().to_string();
    let json = json!({
        "lab": lab_link,
        "service": service_url,
        "gateway": gateway_url,
        "home": home,
        "settings": settings,
    });
    let text = format!(
        "Lab      {lab_link}\n         (it signs you in once; `dsh-eval lab` prints another)\n\
         Service  {service_url}\n\
         Gateway  {gateway_url}\n\
         Home     {home}\n\n\
         Paste this into your agent host's MCP settings:\n\n\
         {settings:#}\n\n\
         Or connect over HTTP to {gateway_url}/mcp, with {token_description} as the bearer token.\n\
         `dsh-eval host` has settings for DeepSeek Harness and Codex. Ctrl-C stops both servers."
    );
    output.print_result(&json, &text);
    Ok(())
}
