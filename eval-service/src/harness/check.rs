//! Checks whether a harness can start on this machine, and prepares its login.

use std::{collections::BTreeMap, fs};

use dsh_eval_core::{
    contract::ids::is_scope,
    error::{Error, Result},
    model::{confinement::Confinement, harness::HarnessDefinition},
    reason::Reason,
    text::quote_text,
};
use dsh_eval_sandbox::{View, programs};
use tokio_util::sync::CancellationToken;

use super::{
    definition,
    host::Host,
    program::{Program, require_supported_version},
};

/// Whether one harness can start on this machine.
#[derive(Default)]
pub struct HarnessStatus {
    pub name: String,
    /// The path of its program. Empty if it has none, or if it is not installed.
    pub program: String,
    pub version: Option<String>,
    /// Why it cannot start.
    pub errors: Vec<String>,
    /// Advice that does not prevent a start.
    pub notes: Vec<String>,
}

/// The command that logs a harness in. The operator's terminal runs it, not the service.
#[derive(Debug)]
pub struct LoginCommand {
    /// The program and its arguments.
    pub command: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// The scoped home, which receives the login files.
    pub directory: String,
}

/// Checks the harnesses in `names`, or all harnesses if `names` is empty.
pub fn check_harnesses(host: &Host, view: &View, names: &[String]) -> Result<Vec<HarnessStatus>> {
    let harnesses = host.store.read(|db| {
        if names.is_empty() {
            return definition::list_harnesses(db);
        }
        names
            .iter()
            .map(|name| definition::require_harness(db, name))
            .collect()
    })?;
    let statuses = harnesses
        .iter()
        .map(|harness| check_harness(host, view, harness))
        .collect();
    host.sandboxes.local().release_idle_slots();
    Ok(statuses)
}

/// Whether `harness` would start a sandbox of its own, which `confinement` does not permit.
/// Codex uses bubblewrap, which cannot start under Landlock or in a container.
pub fn needs_nested_sandbox(
    harness: &HarnessDefinition,
    permissions: &str,
    confinement: Confinement,
) -> bool {
    let starts_sandbox = harness
        .program_spec()
        .and_then(|spec| spec.unsandboxed_permissions)
        .is_some_and(|unsandboxed| permissions != unsandboxed);
    starts_sandbox && matches!(confinement, Confinement::Landlock | Confinement::Container)
}

/// Creates the scoped home of the harness `name`, and returns the command that logs in there.
pub fn prepare_login(
    host: &Host,
    view: &View,
    name: &str,
    scope: Option<&str>,
) -> Result<LoginCommand> {
    let harness = host
        .store
        .read(|db| definition::require_harness(db, name))?;
    if let Some(scope) = scope
        && !is_scope(scope)
    {
        let message = format!(
            "the scope {} may hold only a-z, 0-9 and '-'",
            quote_text(scope)
        );
        return Err(Error::invalid_argument(Reason::ScopeName, message));
    }
    if harness.login.is_empty() {
        let message = format!("{name} has no login: give its conditions an API key with --env");
        return Err(Error::failed_precondition(Reason::NoLogin, message));
    }

    let program = Program::from_harness(&harness, view)?;
    let scoped_home = host.home.get_scoped_home(name, scope);
    fs::create_dir_all(&scoped_home)?;
    let directory = scoped_home.display().to_string();

    let spec = harness.program_spec();
    let home_variable = spec.map_or("HOME", |spec| spec.home_variable);
    let mut environment = BTreeMap::from([
        ("PATH".into(), programs::build_search_path(&program.path)),
        (home_variable.into(), directory.clone()),
    ]);
    for &(name, value) in spec.map_or_default(|spec| spec.environment) {
        environment.insert(name.into(), value.into());
    }
    Ok(LoginCommand {
        command: program.build_argv(&harness.login),
        environment,
        directory,
    })
}

fn check_harness(host: &Host, view: &View, harness: &HarnessDefinition) -> HarnessStatus {
    let mut status = HarnessStatus {
        name: harness.name.clone(),
        ..HarnessStatus::default()
    };
    match Program::from_harness(harness, view) {
        Ok(program) => {
            status.program = program.path.display().to_string();
            match program.query_version(host, harness, &CancellationToken::new()) {
                Ok(version) => status.version = version,
                Err(error) => status.errors.push(error.to_string()),
            }
        }
        Err(_) => status.errors.push(format!(
            "{} is not on the service's PATH, nor under ~/.nvm or ~/.local/bin: install it, or \
             give its path as `command` in a definition",
            harness.command[0]
        )),
    }
    if let Err(error) = require_supported_version(harness, status.version.as_deref()) {
        status.errors.push(error.to_string());
    }
    status.errors.extend(check_read_paths(harness, view));

    let scoped_home = host.home.get_scoped_home(&harness.name, None);
    let is_logged_in = harness
        .logins
        .iter()
        .any(|file| scoped_home.join(file).exists());
    if !harness.logins.is_empty() && !is_logged_in {
        status.notes.push(format!(
            "not logged in: run `dsh-eval harness login {}`, or give its conditions an API key \
             with --env",
            harness.name
        ));
    }
    status
}

/// Returns an error message for each path in `harness.read` that a sandbox could not read.
fn check_read_paths(harness: &HarnessDefinition, view: &View) -> Vec<String> {
    let mut errors = Vec::new();
    for path in &harness.read {
        if !path.exists() {
            errors.push(format!("{} does not exist", path.display()));
        }
    }
    for path in &harness.read {
        if let Ok(real_path) = path.canonicalize()
            && view.hide.iter().any(|hidden| real_path.starts_with(hidden))
        {
            errors.push(format!(
                "{} lies in the home or a dataset, which no subject may read",
                path.display()
            ));
        }
    }
    errors
}
