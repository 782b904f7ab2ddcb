//! Blocks subjects at a known point, so that a test does not depend on timing.

use std::{fs, path::PathBuf, process::Command};

use super::assertions::wait_until;

const WAIT_SCRIPT: &str = r#"directory=${0%/*}
cell_id=$DSH_EVAL_ITEM-$DSH_EVAL_MODEL-rep$DSH_EVAL_REP
until [ -e "$directory/open" ] || [ -e "$directory/open-$cell_id" ]; do sleep 0.05; done"#;

/// A barrier made of files. It starts closed, and a subject that runs [`Self::wait_command`]
/// blocks until it is opened. The subject's harness must list the directory under `read`.
pub struct Gate {
    directory: PathBuf,
}

impl Gate {
    pub fn new(directory: PathBuf) -> Self {
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join("wait.sh"), WAIT_SCRIPT).unwrap();
        Self { directory }
    }

    /// The shell command that blocks while the gate is closed.
    pub fn wait_command(&self) -> String {
        format!("sh '{}/wait.sh' || exit 1", self.directory.display())
    }

    /// Releases every subject, now and later.
    pub fn open_for_all(&self) {
        fs::write(self.directory.join("open"), "").unwrap();
    }

    /// Releases one cell. Its condition's id must equal the condition's model name.
    pub fn open_for_cell(&self, cell_id: &str) {
        fs::write(self.directory.join(format!("open-{cell_id}")), "").unwrap();
    }

    /// Waits until exactly `expected_count` subjects are blocked.
    #[track_caller]
    pub fn wait_for_subjects(&self, expected_count: usize) {
        let description = format!("{expected_count} subjects are blocked at the gate");
        wait_until(&description, || {
            self.count_blocked_subjects() == expected_count
        });
    }

    fn count_blocked_subjects(&self) -> usize {
        let command_line = format!(" sh {}/wait.sh", self.directory.display());
        let listing = Command::new("ps")
            .args(["-A", "-ww", "-o", "pid=", "-o", "ppid=", "-o", "args="])
            .output()
            .unwrap();

        let mut process_ids = Vec::new();
        let mut parent_ids = Vec::new();
        let listing = String::from_utf8_lossy_owned(listing.stdout);
        for line in listing.lines().filter(|line| line.ends_with(&command_line)) {
            let mut fields = line.split_whitespace();
            process_ids.push(fields.next().unwrap());
            parent_ids.push(fields.next().unwrap());
        }
        // Between fork and exec, the script's `sleep` has the same command line as its parent.
        parent_ids.retain(|parent_id| !process_ids.contains(parent_id));
        parent_ids.len()
    }
}
