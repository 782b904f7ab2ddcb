//! The service's side of one supervisor and its directory.

use std::{
    fs, io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{self, Child, Stdio},
    time::{Duration, Instant},
};

use anyhow::anyhow;
use dsh_eval_core::{
    error::{Error, Result},
    files::quota::WorkspaceQuota,
    model::confinement::Confinement,
    text,
};
use rustix::io::ioctl_fionbio;

use super::{
    files, mirror,
    pipes::Pipes,
    platform,
    protocol::{self, Ready, Request, Setup, get_mount_point},
    supervisor,
};
use crate::{
    command::{Command, Exit, Stream},
    interface::{Area, View},
};

const MIRROR_INTERVAL: Duration = Duration::from_millis(200);
/// How long a supervisor may take to respond when it has nothing to wait for.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Slot {
    pub view: View,
    confinement: Confinement,
    directory: PathBuf,
    tmp_mounts: Vec<PathBuf>,
    supervisor: Child,
    socket: UnixStream,
    /// Whether a program has been started whose `Exit` has not been received.
    is_running: bool,
}

fn convert_socket_error(error: io::Error) -> Error {
    anyhow!("the sandbox's supervisor is gone ({})", error.kind()).into()
}

impl Slot {
    pub fn new(parent: &Path, confinement: Confinement, view: &View) -> Result<Self> {
        let directory = parent.join(text::generate_random_text(text::BASE36, 12));
        for area in Area::ALL {
            fs::create_dir_all(directory.join(area.name()))?;
        }
        let (socket, child_socket) = UnixStream::pair()?;
        socket.set_read_timeout(Some(RESPONSE_TIMEOUT))?;
        let mut command = process::Command::new(platform::get_executable_path()?);
        command
            .arg0(supervisor::PROGRAM_NAME)
            .env_clear()
            .stdin(OwnedFd::from(child_socket))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let supervisor = command.spawn()?;
        drop(command);
        let mut slot = Self {
            view: view.clone(),
            confinement,
            directory: directory.clone(),
            tmp_mounts: Vec::new(),
            supervisor,
            socket,
            is_running: false,
        };
        protocol::send_message(
            &slot.socket,
            &Setup {
                confinement,
                directory,
                view: view.clone(),
            },
            &[],
        )
        .map_err(convert_socket_error)?;
        let (ready, _) = protocol::receive_message::<Result<Ready, String>>(&slot.socket)
            .map_err(convert_socket_error)?;
        slot.tmp_mounts = ready
            .map_err(|error| anyhow!("set up the sandbox: {error}"))?
            .tmp_mounts;
        Ok(slot)
    }

    /// An area's directory, as the service sees it.
    pub fn get_area_directory(&self, area: Area) -> PathBuf {
        self.directory.join(area.name())
    }

    pub fn inner_path(&self, area: Area) -> String {
        match self.confinement {
            Confinement::Namespaces => get_mount_point(area),
            _ => self.get_area_directory(area).to_string_lossy().into_owned(),
        }
    }

    pub fn run_command(
        &mut self,
        command: &Command,
        output: &mut dyn FnMut(Stream, &[u8]) -> io::Result<()>,
    ) -> Result<Exit> {
        let home = self.get_area_directory(Area::Home);
        let synchronize = || {
            if let Some(files) = command.mirror {
                mirror::synchronize_files(&home, files);
            }
            Instant::now() + MIRROR_INTERVAL
        };
        let mut next_sync = synchronize();
        let mut pipes = self.spawn_program(command)?;
        let mut disk = DiskMonitor::new();
        let exit = loop {
            if pipes.transfer_bytes(&self.socket, output)? {
                break self.read_exit()?;
            }
            if Instant::now() >= next_sync {
                next_sync = synchronize();
            }
            let interruption = command
                .find_interruption()
                .or_else(|| pipes.check_limit())
                .or_else(|| disk.check_limit(&self.directory));
            if let Some(exit) = interruption {
                self.kill_all()?;
                break exit;
            }
        };
        pipes.drain_output(output)?;
        synchronize();
        Ok(pipes.check_limit().unwrap_or(exit))
    }

    pub fn kill_all(&mut self) -> Result<()> {
        if self.is_running {
            protocol::send_message(&self.socket, &Request::Kill, &[])
                .map_err(convert_socket_error)?;
            self.read_exit()?;
        }
        Ok(())
    }

    /// Resets a slot in which no program is running.
    pub fn clear_areas(&mut self) -> Result<()> {
        for area in Area::ALL {
            files::clear_directory(
                &self.get_area_directory(area),
                if area == Area::Tmp {
                    &self.tmp_mounts
                } else {
                    &[]
                },
            )?;
        }
        Ok(())
    }

    fn spawn_program<'a>(&mut self, command: &Command<'a>) -> Result<Pipes<'a>> {
        let (child_stdin, stdin) = io::pipe()?;
        let (stdout, child_stdout) = io::pipe()?;
        let (stderr, child_stderr) = io::pipe()?;
        for fd in [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()] {
            ioctl_fionbio(fd, true).map_err(io::Error::from)?;
        }
        let pipes = Pipes::new(stdin, stdout, stderr, command.stdin);

        let request = Request::Spawn {
            argv: command.argv.clone(),
            env: command.env.clone(),
            cwd: command.cwd.clone(),
        };
        let child_fds = [
            child_stdin.as_fd(),
            child_stdout.as_fd(),
            child_stderr.as_fd(),
        ];
        self.is_running = true;
        protocol::send_message(&self.socket, &request, &child_fds).map_err(convert_socket_error)?;
        Ok(pipes)
    }

    fn read_exit(&mut self) -> Result<Exit> {
        let (exit, _) = protocol::receive_message(&self.socket).map_err(convert_socket_error)?;
        self.is_running = false;
        Ok(exit)
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        if self.is_running {
            let _ = self.supervisor.kill();
            platform::kill_orphans(&self.directory);
        }
        let _ = self.supervisor.wait();
        if let Err(error) = files::remove_directory(&self.directory) {
            tracing::warn!(
                "a sandbox's directory could not be removed: {}",
                error.kind()
            );
        }
    }
}

/// Measures a slot periodically, so that a runaway program cannot fill the disk.
struct DiskMonitor {
    next: Instant,
}

impl DiskMonitor {
    const INTERVAL: Duration = Duration::from_secs(1);

    fn new() -> Self {
        Self {
            next: Instant::now() + Self::INTERVAL,
        }
    }

    fn check_limit(&mut self, directory: &Path) -> Option<Exit> {
        let started = Instant::now();
        if started < self.next {
            return None;
        }
        let result = Area::ALL.iter().try_for_each(|area| {
            files::measure_directory(&directory.join(area.name()), &mut WorkspaceQuota::default())
        });
        // Measuring a large tree takes at most a twentieth of the time.
        self.next = Instant::now() + Self::INTERVAL.max(started.elapsed() * 20);
        result.err().map(|error| Exit::OverCap(error.to_string()))
    }
}
