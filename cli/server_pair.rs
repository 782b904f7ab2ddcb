//! Runs eval-service and tool-gateway as child processes.

use std::{env, path::Path, process::Stdio};

use anyhow::{Context, Result};
use dsh_eval_transport::token::{Role, TokenSource};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::program::Program;

/// The settings with which a [`ServerPair`] starts.
pub struct PairOptions<'a> {
    pub home: &'a Path,
    pub service_address: &'a str,
    pub gateway_address: &'a str,
    /// Whether the servers inherit no setting or key from the environment, and log nothing. It is
    /// meant for a temporary home.
    pub is_isolated: bool,
}

/// A running service and its gateway. Dropping it kills both.
pub struct ServerPair {
    pub service: ServerProcess,
    pub gateway: ServerProcess,
}

impl ServerPair {
    /// Starts both servers, and waits until they listen.
    pub async fn start(options: PairOptions<'_>) -> Result<Self> {
        let service = start_service(&options).await?;
        let gateway = start_gateway(&options, &service.url).await?;
        Ok(Self { service, gateway })
    }

    /// Waits until either server exits.
    pub async fn wait_for_exit(&mut self) {
        tokio::select! {
            _ = self.service.child.wait() => {}
            _ = self.gateway.child.wait() => {}
        }
    }

    /// Sends SIGTERM to both servers, and waits until they exit.
    pub async fn shut_down(self) {
        tokio::join!(self.gateway.shut_down(), self.service.shut_down());
    }
}

/// One running server.
pub struct ServerProcess {
    pub url: String,
    child: Child,
}

impl ServerProcess {
    /// Spawns `command`, and reads the server's URL from the first line of its stdout.
    async fn start(program: Program, mut command: Command) -> Result<Self> {
        let name = program.name();
        let mut child = command.spawn().with_context(|| format!("start {name}"))?;

        let stdout = child.stdout.take().context("stdout is not piped")?;
        let first_line = BufReader::new(stdout).lines().next_line().await?;
        let url = first_line
            .as_deref()
            .and_then(|line| line.strip_prefix("listening on "))
            .with_context(|| format!("{name} did not start"))?;
        Ok(Self {
            url: url.to_owned(),
            child,
        })
    }

    async fn shut_down(mut self) {
        if let Some(pid) = self.child.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process(pid, Signal::TERM);
        }
        let _ = self.child.wait().await;
    }
}

async fn start_service(options: &PairOptions<'_>) -> Result<ServerProcess> {
    let mut command = create_command(Program::Service, options)?;
    command.arg("--home").arg(options.home);
    command.args(["--listen", options.service_address]);
    ServerProcess::start(Program::Service, command).await
}

async fn start_gateway(options: &PairOptions<'_>, service_url: &str) -> Result<ServerProcess> {
    let agent_token = if options.is_isolated {
        TokenSource::Home(Role::Agent, options.home.join(Role::Agent.file_name()))
    } else {
        TokenSource::from_environment(Role::Agent, options.home)
    };

    // The gateway must not inherit the operator token or any API key.
    let mut command = create_command(Program::Gateway, options)?;
    command.env_clear();
    inherit_variable(&mut command, "DSH_EVAL_LOG_FORMAT");
    command.env(Role::Agent.variable_name(), agent_token.read_token()?);

    command.args(["--service", service_url]);
    command.args(["--listen", options.gateway_address]);
    ServerProcess::start(Program::Gateway, command).await
}

/// Creates a command that runs the current executable as `program`.
fn create_command(program: Program, options: &PairOptions) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command
        .arg0(program.name())
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .kill_on_drop(true);

    if options.is_isolated {
        command.env_clear().stderr(Stdio::null());
        inherit_variable(&mut command, "PATH");
    }
    Ok(command)
}

fn inherit_variable(command: &mut Command, name: &str) {
    if let Some(value) = env::var_os(name) {
        command.env(name, value);
    }
}
