//! Finding and ending processes.

use std::{
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, getpid, kill_process, kill_process_group};

/// How often the search for orphans is repeated while it still finds some.
const MAX_SWEEPS: usize = 200;

/// From the first process of a PID namespace, signals every other.
pub fn kill_rest_of_namespace() {
    if getpid().is_init() {
        // Group 1 is passed to the kernel as -1, which means all.
        let _ = kill_process_group(Pid::INIT, Signal::KILL);
    }
}

pub fn kill_children() {
    let own_pid = getpid().as_raw_nonzero().to_string();
    // The name in parentheses may hold anything; after it come the state and the parent.
    let is_child = |stat: Vec<u8>| {
        String::from_utf8_lossy(&stat)
            .rsplit_once(") ")
            .and_then(|(_, rest)| rest.split(' ').nth(1))
            == Some(&own_pid)
    };
    kill_matching(|process| fs::read(process.join("stat")).is_ok_and(is_child));
}

/// Ends what outlived a slot's supervisor, which can happen only without namespaces. Such a process
/// is identified by the slot's directory, whose name is random, in its environment or working
/// directory.
pub fn kill_orphans(directory: &Path) {
    let prefixes = ["HOME", "TMPDIR"].map(|name| {
        [
            name.as_bytes(),
            b"=",
            directory.as_os_str().as_bytes(),
            b"/",
        ]
        .concat()
    });
    let has_slot_variable = |environment: Vec<u8>| {
        environment
            .split(|byte| *byte == 0)
            .any(|setting| prefixes.iter().any(|prefix| setting.starts_with(prefix)))
    };
    // A person's own shell may be working in the directory, and is spared.
    let has_slot_directory = |process: &Path| {
        fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd.starts_with(directory))
            && is_confined(process)
    };
    for _ in 0..MAX_SWEEPS {
        if kill_matching(|process| {
            fs::read(process.join("environ")).is_ok_and(has_slot_variable)
                || has_slot_directory(process)
        }) == 0
        {
            return;
        }
        thread::sleep(Duration::from_millis(5));
    }
}

fn is_confined(process: &Path) -> bool {
    fs::read_to_string(process.join("status")).is_ok_and(|status| status.contains("NoNewPrivs:\t1"))
}

fn kill_matching(is_target: impl Fn(&Path) -> bool) -> usize {
    let parse_process = |directory: PathBuf| {
        Some((
            Pid::from_raw(directory.file_name()?.to_str()?.parse().ok()?)?,
            directory,
        ))
    };
    let processes = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| parse_process(entry.path()));
    processes
        .filter(|(pid, directory)| is_target(directory) && kill_process(*pid, Signal::KILL).is_ok())
        .count()
}
