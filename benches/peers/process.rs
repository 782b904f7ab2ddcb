//! Runs a peer's program.

use std::{
    env, fs,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

pub const SYSTEM_DIRECTORIES: [&str; 2] = ["/usr/bin", "/bin"];

const TELEMETRY_OFF_VARIABLES: [(&str, &str); 4] = [
    ("DO_NOT_TRACK", "1"),
    ("HARBOR_TELEMETRY", "0"),
    ("MLFLOW_DISABLE_TELEMETRY", "true"),
    ("MLFLOW_MODEL_CATALOG_URI", ""),
];
const POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_POLL_COUNT: u32 = 12_000;

/// A peer's program, with a clean environment. Dropping it kills its process group.
pub struct PeerProcess {
    pub child: Child,
    /// Its working directory and `HOME`.
    pub directory: TempDir,
}

impl PeerProcess {
    /// Its `PATH` is the directory of `program`, then `search_directories`.
    /// Each element of `files` is a path in its working directory, and that file's content.
    pub fn spawn_program(
        program: &str,
        arguments: &[&str],
        search_directories: &[&str],
        files: &[(&str, &str)],
    ) -> Self {
        let directory = tempfile::tempdir().unwrap();
        for (relative_path, content) in files {
            let path = directory.path().join(relative_path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }

        let mut search_path = vec![Path::new(program).parent().unwrap()];
        search_path.extend(search_directories.iter().map(Path::new));
        let child = Command::new(program)
            .args(arguments)
            .env_clear()
            .envs(TELEMETRY_OFF_VARIABLES)
            .env("PATH", env::join_paths(search_path).unwrap())
            .env("HOME", directory.path())
            .current_dir(&directory)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .unwrap();
        Self { child, directory }
    }
}

impl Drop for PeerProcess {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let _ = self.child.wait();
    }
}

/// Calls `get_value` until it returns a value.
pub fn poll_for_value<T>(description: &str, mut get_value: impl FnMut() -> Option<T>) -> T {
    for _ in 0..MAX_POLL_COUNT {
        if let Some(value) = get_value() {
            return value;
        }
        thread::sleep(POLL_INTERVAL);
    }
    panic!("timed out after {MAX_POLL_COUNT} polls waiting until {description}")
}
