//! The supervisor: a small process that confines itself, starts programs and outlives all their
//! children.

use std::{
    fs::File,
    io::{self, Read},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Command, ExitCode},
};

use anyhow::{Context, Result};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::{Errno, retry_on_intr},
    process::{Pid, WaitOptions, kill_process_group, setsid, wait},
};

use super::{
    platform::Jail,
    protocol::{self, Ready, Request, Setup},
};
use crate::{command::Exit, programs};

/// The name under which this executable runs as a supervisor.
pub const PROGRAM_NAME: &str = "dsh-eval-supervisor";

/// Serves the socket on stdin until the service closes it or dies.
pub fn main() -> ExitCode {
    if serve_requests().is_ok() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

fn serve_requests() -> Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    // Leave the terminal: a Ctrl-C meant for the service must not look like a subject's failure.
    setsid()?;
    let (setup, _) = protocol::receive_message::<Setup>(&socket)?;
    let (jail, ready) = match Jail::new(&setup) {
        Ok(entered) => entered,
        Err(error) => {
            return Ok(protocol::send_message(
                &socket,
                &Err::<Ready, _>(format!("{error:#}")),
                &[],
            )?);
        }
    };
    let (child_ended, signal_writer) = UnixStream::pair()?;
    signal_hook::low_level::pipe::register(signal_hook::consts::SIGCHLD, signal_writer)?;
    protocol::send_message(&socket, &Ok::<_, String>(ready), &[])?;
    loop {
        let (Request::Spawn { argv, env, cwd }, stdio) = protocol::receive_message(&socket)? else {
            continue;
        };
        let exit = match spawn_child(&jail, &argv, &env, &cwd, stdio) {
            Ok(child) => {
                let exit = wait_for_child(child, &socket, &child_ended);
                kill_descendants(&jail, child);
                exit?
            }
            Err(error) => Exit::NotStarted(format!("{error:#}")),
        };
        protocol::send_message(&socket, &exit, &[])?;
    }
}

fn spawn_child(
    jail: &Jail,
    argv: &[String],
    env: &[(String, String)],
    cwd: &str,
    stdio: Vec<OwnedFd>,
) -> Result<Pid> {
    let (name, arguments) = argv.split_first().context("the command is empty")?;
    let [stdin, stdout, stderr] = <[OwnedFd; 3]>::try_from(stdio)
        .ok()
        .context("its pipes did not arrive")?;
    // With a bare name and a PATH of its own, the standard library would fork instead of vfork.
    let search_path = env
        .iter()
        .find(|(key, _)| key == "PATH")
        .map_or("", |(_, path)| path);
    let program = programs::find_in_path(name, search_path)
        .context("it is in no readable directory of PATH")?;
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env_clear()
        .envs(env.iter().cloned())
        .current_dir(cwd);
    command
        .stdin(stdin)
        .stdout(stdout)
        .stderr(stderr)
        .process_group(0);
    jail.restrict_command(&mut command);
    Ok(Pid::from_child(&command.spawn()?))
}

/// Waits until the child ends, or the service requests its termination.
fn wait_for_child(
    child: Pid,
    socket: &UnixStream,
    mut child_ended: &UnixStream,
) -> io::Result<Exit> {
    loop {
        let mut poll_fds = [
            PollFd::new(socket, PollFlags::IN),
            PollFd::new(child_ended, PollFlags::IN),
        ];
        retry_on_intr(|| poll(&mut poll_fds, None))?;
        if !poll_fds[0].revents().is_empty() {
            return protocol::receive_message::<Request>(socket).map(|_| Exit::Stopped);
        }
        let _signals = child_ended.read(&mut [0; 64])?;
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if pid == child {
                return Ok(status.exit_status().map_or_else(
                    || Exit::Signal(status.terminating_signal().unwrap_or(0)),
                    Exit::Code,
                ));
            }
        }
    }
}

/// Kills and reaps until no child is left. Orphans become the supervisor's children, so none
/// escapes.
fn kill_descendants(jail: &Jail, leader: Pid) {
    let _ = kill_process_group(leader, rustix::process::Signal::KILL);
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) | Err(Errno::INTR) => {}
            Ok(None) => {
                jail.kill_children();
                let _ = wait(WaitOptions::empty());
            }
            Err(_) => return,
        }
    }
}
