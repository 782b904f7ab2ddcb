//! Everything that one subject needs from this machine: its program, keys, home and content.

use std::path::{Path, PathBuf};

use dsh_eval_core::{
    error::{Error, Result},
    files::{directory, entry::EntryBody, scrub::Scrubber},
    model::{harness::HarnessDefinition, subject::Subject},
    reason::Reason,
};
use dsh_eval_sandbox::{
    View,
    programs::{self, SEARCH_PATH},
};
use tokio_util::sync::CancellationToken;

use super::{
    content::{Content, McpServer},
    definition,
    home_hash::hash_home,
    host::Host,
    keys::Keys,
    program::{Program, require_supported_version},
};

/// A scoped home is copied into every cell, so it must stay small.
const MAX_HOME_BYTES: u64 = 256 << 20;
/// Paths in these directories reveal nothing about the machine, so they are not scrubbed.
const SYSTEM_DIRECTORIES: [&str; 3] = ["/usr", "/bin", "/lib"];

/// A subject that is ready to run. All of its cells in one job share it.
pub struct Launcher {
    pub subject: Subject,
    /// Removes the subject's keys and this machine's paths from output.
    pub scrubber: Scrubber,
    pub content: Content,
    pub(super) program: Program,
    pub(super) keys: Keys,
    pub(super) scoped_home: PathBuf,
    /// The scoped home at the start of the job. It may hold secrets, so it is never stored.
    pub(super) home_files: Vec<HomeFile>,
}

/// A file of a scoped home.
pub(super) struct HomeFile {
    /// Relative to the home directory.
    pub path: PathBuf,
    pub executable: bool,
    pub content: Vec<u8>,
}

impl Launcher {
    /// Prepares `subject`. Refuses if its home or its program has changed since it was locked.
    pub fn new(
        host: &Host,
        subject: &Subject,
        view: &View,
        stop: &CancellationToken,
    ) -> Result<Self> {
        let Subject {
            id,
            condition,
            harness,
            ..
        } = subject;
        let mut program = Program::from_harness(harness, view)?;
        if let Some(unit) = &mut program.view.unit
            && let Some(declared_unit) = &condition.unit
        {
            unit.home.clone_from(&declared_unit.scoped_home.container);
        }

        let scoped_home = host
            .home
            .get_scoped_home(&harness.name, condition.scope.as_deref());
        require_unchanged_home(subject, &scoped_home)?;
        let version = program.query_version(host, harness, stop)?;
        require_supported_version(harness, version.as_deref())?;
        require_unchanged_program(subject, version)?;

        let keys = Keys::from_environment(id, condition, harness)?;
        let content = Content::load(&host.store, id, condition, keys.as_pairs())?;
        for server in content.servers.values() {
            allow_server_paths(&mut program.view, server);
        }
        Ok(Self {
            subject: subject.clone(),
            scrubber: create_scrubber(host, &program.view, &keys),
            home_files: read_home_files(&scoped_home, harness)?,
            content,
            program,
            keys,
            scoped_home,
        })
    }

    /// The content of the scoped home's file at the relative `path`.
    pub(super) fn find_home_file(&self, path: &str) -> Option<&[u8]> {
        let file = self.home_files.iter().find(|file| file.path == *path)?;
        Some(&file.content)
    }
}

fn require_unchanged_home(subject: &Subject, scoped_home: &Path) -> Result<()> {
    let sha = hash_home(scoped_home).ok().map(|hash| hash.sha);
    if sha != subject.condition.home.sha {
        let change = format!("the home of {} has changed", subject.harness.name);
        return Err(create_change_error(
            Reason::HomeChanged,
            &change,
            &subject.id,
        ));
    }
    Ok(())
}

fn require_unchanged_program(subject: &Subject, version: Option<String>) -> Result<()> {
    let harness = &subject.harness;
    if let Some(version) = version
        && subject.condition.harness.version.as_ref() != Some(&version)
    {
        let change = format!("{} has become version {version}", harness.name);
        return Err(create_change_error(
            Reason::VersionMismatch,
            &change,
            &subject.id,
        ));
    }
    if definition::hash_program(harness) != subject.program_hash {
        let message = format!(
            "the program of harness {} has been edited since the run was approved: undo that, or \
             start a new run",
            harness.name
        );
        return Err(Error::failed_precondition(Reason::ProgramChanged, message));
    }
    Ok(())
}

fn create_change_error(reason: Reason, change: &str, condition_id: &str) -> Error {
    let message = format!(
        "{change} since condition {condition_id} was provisioned: undo that, or run \
         `dsh-eval conditions provision {condition_id}` and start a new run"
    );
    Error::failed_precondition(reason, message)
}

/// Makes the command of `server`, and the scripts among its arguments, readable in `view`.
fn allow_server_paths(view: &mut View, server: &McpServer) {
    let command = server.command.as_deref().and_then(programs::locate_program);
    if let Some(command) = &command {
        view.read.extend(programs::list_runtime_paths(command));
    }
    let scripts = server
        .args
        .iter()
        .map(PathBuf::from)
        .filter(|path| path.is_absolute() && path.is_file());
    for file in scripts.chain(command) {
        view.read.extend(programs::list_installation_paths(&file));
    }
}

fn create_scrubber(host: &Host, view: &View, keys: &Keys) -> Scrubber {
    let is_system_path = |path: &Path| {
        SYSTEM_DIRECTORIES
            .iter()
            .any(|directory| path.starts_with(directory))
    };
    let local_paths = view
        .read
        .iter()
        .map(PathBuf::as_path)
        .chain(SEARCH_PATH.split(':').map(Path::new))
        .filter(|path| !is_system_path(path))
        .chain([host.home.root()]);
    Scrubber::new(keys.as_pairs(), local_paths)
}

fn read_home_files(scoped_home: &Path, harness: &HarnessDefinition) -> Result<Vec<HomeFile>> {
    let mut files = Vec::new();
    let mut total_bytes = 0;
    directory::read_directory(scoped_home, "", &mut |entry| {
        let EntryBody::File(file) = entry.body else {
            return Ok(());
        };
        // Login files are synchronized separately. The tokens in old logs would be counted again.
        let is_login = harness.logins.iter().any(|login| entry.path == login);
        let is_old_log = harness.builtin.is_some() && entry.path.starts_with("sessions");
        if is_login || is_old_log {
            return Ok(());
        }
        if total_bytes + file.size > MAX_HOME_BYTES {
            return Err(Error::over_limit(format!(
                "the home of {} is larger than the limit of {} MiB",
                harness.name,
                MAX_HOME_BYTES >> 20
            )));
        }

        let mut content = Vec::new();
        total_bytes += file.content.read_to_end(&mut content)? as u64;
        files.push(HomeFile {
            path: entry.path.into(),
            executable: file.executable,
            content,
        });
        Ok(())
    })?;
    Ok(files)
}
