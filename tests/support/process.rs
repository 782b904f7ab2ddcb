//! The programs under test, and child processes that end with their test.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    sync::atomic::{AtomicU16, Ordering},
};

use rustix::process::{Pid, Signal, kill_process};

/// Path of the `dsh-eval` executable.
pub const CLI: &str = env!("CARGO_BIN_EXE_dsh-eval");
/// Path of the `eval-service` executable.
pub const SERVICE: &str = env!("CARGO_BIN_EXE_eval-service");
/// Path of the `tool-gateway` executable.
pub const GATEWAY: &str = env!("CARGO_BIN_EXE_tool-gateway");

/// A server process. Dropping it sends SIGKILL.
pub struct Server {
    pub url: String,
    pub child: Child,
}

impl Server {
    /// Spawns `command` with its stderr appended to `log_path`, and waits for it to print its URL.
    pub fn start(command: &mut Command, log_path: &Path) -> Self {
        let log_file = File::options()
            .create(true)
            .append(true)
            .open(log_path)
            .unwrap();
        let child = command
            .stdout(Stdio::piped())
            .stderr(log_file)
            .spawn()
            .unwrap();
        let mut server = Self {
            url: String::new(),
            child,
        };

        let mut first_line = String::new();
        BufReader::new(server.child.stdout.as_mut().unwrap())
            .read_line(&mut first_line)
            .unwrap();
        let Some(url) = first_line.trim().strip_prefix("listening on ") else {
            let log = fs::read_to_string(log_path).unwrap();
            panic!("the server did not start: {log}");
        };
        server.url = url.into();
        server
    }

    pub fn send_signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Returns a finished process's stdout followed by its stderr.
pub fn format_output(output: &Output) -> String {
    format!(
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    )
}

/// Splits a command line at whitespace. There is no quoting.
pub fn split_arguments(command_line: &str) -> Vec<&str> {
    command_line.split_whitespace().collect()
}

/// Returns the path in an environment variable that CI sets. Panics if `variable` is unset.
pub fn get_required_path(variable: &str) -> PathBuf {
    std::env::var_os(variable)
        .unwrap_or_else(|| panic!("{variable} is not set: run this test through .ci/run"))
        .into()
}

/// Returns a port below the ephemeral range, so that it stays free while its server is down.
pub fn find_free_port() -> u16 {
    static NEXT_OFFSET: AtomicU16 = AtomicU16::new(0);
    let first_port = 10_000 + (std::process::id() % 100) as u16 * 200;
    loop {
        let port = first_port + NEXT_OFFSET.fetch_add(1, Ordering::Relaxed);
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// Returns a long duration for `sleep` that no other test uses, so that it identifies a process.
pub fn create_unique_sleep_duration() -> String {
    format!("{}{}", std::process::id() % 1000 + 1, find_free_port())
}

/// Counts the `sleep` processes whose argument is `sleep_duration`.
pub fn count_sleep_processes(sleep_duration: &str) -> usize {
    let listing = Command::new("ps")
        .args(["-A", "-ww", "-o", "args="])
        .output()
        .unwrap();
    String::from_utf8_lossy(&listing.stdout)
        .lines()
        .filter(|line| line.starts_with("sleep"))
        .filter(|line| line.split(' ').any(|argument| argument == sleep_duration))
        .count()
}

/// Lists the children of every thread of `parent`.
#[cfg(target_os = "linux")]
pub fn list_child_processes(parent: &Child) -> Vec<Pid> {
    let mut child_pids = Vec::new();
    let threads = fs::read_dir(format!("/proc/{}/task", parent.id())).unwrap();
    for thread in threads.flatten() {
        // The thread may have exited since the listing.
        let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        for pid in children.split_whitespace() {
            child_pids.push(Pid::from_raw(pid.parse().unwrap()).unwrap());
        }
    }
    child_pids
}
