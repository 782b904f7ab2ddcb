//! Dataset repositories, created with the real git.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::SystemTime,
};

use walkdir::WalkDir;

use super::process::format_output;

/// A probe whose criterion `C` passes if the subject wrote `right` to the file `answer`.
pub const PROBE: &str = concat!(
    r#"for last; do :; done
if [ "$(cat "$2/answer" 2>/dev/null)" = right ]; then pass=true; else pass=false; fi
printf '{"schema":"dataseek.verdict/1","criterion":"C","pass":%s,"evidence":"HIDDEN-EVIDENCE"}'"#,
    r#" $pass >"$last""#
);

const DATASET_DESCRIPTOR: &str =
    r#"{"id": "s", "layers": [{"name": "visible"}, {"name": "verify"}, {"name": "grading"}]}"#;

const GIT_SETTINGS: [&str; 4] = [
    "user.name=test",
    "user.email=test@localhost",
    "gc.auto=0",
    "maintenance.auto=false",
];

/// A git repository with a working tree.
pub struct Repo {
    pub path: PathBuf,
}

impl Repo {
    /// Creates a repository without commits, on the branch `main`.
    pub fn new_empty(path: PathBuf) -> Self {
        fs::create_dir_all(&path).unwrap();
        let repo = Self { path };
        repo.run_git(&["init", "-q", "-b", "main"]);
        repo
    }

    /// Creates a repository that holds the set `s`: tasks `t0`, `t1`, …, the free-form stage
    /// `solve`, and [`PROBE`]. `extra_files` add to the set's files or replace them.
    pub fn with_dataset(path: PathBuf, task_count: usize, extra_files: &[(&str, &str)]) -> Self {
        let repo = Self::new_empty(path);
        repo.write_set_file("dataset.json", DATASET_DESCRIPTOR);
        repo.write_set_file("manifest.yml", "stages: [{id: solve}]");
        repo.write_set_file("verify/probes/check.sh", PROBE);
        for index in 0..task_count {
            repo.write_set_file(
                &format!("items/t{index}/visible/task.md"),
                format!("Task {index}\n"),
            );
        }
        repo.commit_files(extra_files);
        repo
    }

    /// Writes a file of the set `s` without committing it.
    pub fn write_set_file(&self, relative_path: &str, content: impl AsRef<[u8]>) {
        let path = self.path.join("datasets/s").join(relative_path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Writes `files` into the set `s`, commits the working tree, and returns the commit id.
    pub fn commit_files(&self, files: &[(&str, &str)]) -> String {
        for (relative_path, content) in files {
            self.write_set_file(relative_path, content);
        }
        self.run_git(&["add", "-A"]);
        self.run_git(&["commit", "-q", "--allow-empty", "-m", "change"]);
        self.run_git(&["rev-parse", "HEAD"])
    }

    /// Runs a git command that must succeed, and returns its trimmed stdout.
    pub fn run_git(&self, arguments: &[&str]) -> String {
        let mut command = Command::new("git");
        command
            .env_clear()
            .env("PATH", std::env::var("PATH").unwrap())
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .current_dir(&self.path);
        for setting in GIT_SETTINGS {
            command.args(["-c", setting]);
        }

        let output = command.args(arguments).output().unwrap();
        assert!(
            output.status.success(),
            "git {arguments:?}: {}",
            format_output(&output)
        );
        String::from_utf8_lossy(&output.stdout).trim().into()
    }
}

/// The state of one file or directory. A directory's `content` is empty.
#[derive(Debug, PartialEq)]
pub struct EntrySnapshot {
    pub content: Vec<u8>,
    pub modified_time: SystemTime,
}

/// Records `root` and every file and directory below it.
pub fn snapshot_directory(root: &Path) -> BTreeMap<PathBuf, EntrySnapshot> {
    let mut snapshots = BTreeMap::new();
    for entry in WalkDir::new(root) {
        let entry = entry.unwrap();
        let snapshot = EntrySnapshot {
            content: fs::read(entry.path()).unwrap_or_default(),
            modified_time: entry.metadata().unwrap().modified().unwrap(),
        };
        snapshots.insert(entry.path().into(), snapshot);
    }
    snapshots
}

/// Copies the content of each regular file below `source`, without its permissions.
pub fn copy_directory(source: &Path, destination: &Path) {
    for entry in WalkDir::new(source) {
        let entry = entry.unwrap();
        if entry.file_type().is_file() {
            let target = destination.join(entry.path().strip_prefix(source).unwrap());
            fs::create_dir_all(target.parent().unwrap()).unwrap();
            fs::write(target, fs::read(entry.path()).unwrap()).unwrap();
        }
    }
}
