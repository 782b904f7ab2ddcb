//! A harness's program: its location, its environment and its version.

use std::{
    io,
    path::PathBuf,
    time::{Duration, Instant},
};

use dsh_eval_core::{
    builtin::Version,
    error::{Error, Result},
    files::scrub::Scrubber,
    model::harness::HarnessDefinition,
    reason::Reason,
    text::truncate_text,
};
use dsh_eval_sandbox::{
    Area, Command, Exit, Role, Sandbox, SandboxSpec, View,
    programs::{self, SEARCH_PATH},
};
use tokio_util::sync::CancellationToken;

use super::{host::Host, transcript::Transcript};

const VERSION_TIMEOUT: Duration = Duration::from_secs(60);

/// A harness's program, and the part of the machine that it can read.
pub struct Program {
    /// Empty for a harness that has no program.
    pub path: PathBuf,
    pub view: View,
}

impl Program {
    /// Locates the program of `harness`, and adds the paths that it needs to `base_view`.
    pub fn from_harness(harness: &HarnessDefinition, base_view: &View) -> Result<Self> {
        let mut view = base_view.clone();
        let Some(name) = harness.command.first() else {
            return Ok(Self {
                path: PathBuf::new(),
                view,
            });
        };
        // In a container, the image's `PATH` resolves the name.
        if view.unit.is_some() {
            return Ok(Self {
                path: name.into(),
                view,
            });
        }

        let Some(path) = programs::locate_program(name) else {
            let message = format!(
                "the program of harness {} is not installed, not executable, or not on the \
                 service's PATH; `dsh-eval harness check` says more",
                harness.name
            );
            return Err(Error::failed_precondition(Reason::ProgramMissing, message));
        };
        view.read.extend_from_slice(&harness.read);
        view.read.extend(programs::list_installation_paths(&path));
        Ok(Self { path, view })
    }

    /// The environment that every run of this program has.
    pub fn build_environment(
        &self,
        harness: &HarnessDefinition,
        sandbox: &dyn Sandbox,
    ) -> Vec<(String, String)> {
        let mut environment = build_base_environment(sandbox);
        let Some(spec) = harness.program_spec() else {
            return environment;
        };
        if let Some((_, search_path)) = environment.iter_mut().find(|(name, _)| name == "PATH") {
            *search_path = programs::build_search_path(&self.path);
        }
        environment.push((spec.home_variable.into(), sandbox.get_area_path(Area::Home)));
        for &(name, value) in spec.environment {
            environment.push((name.into(), value.into()));
        }
        environment
    }

    /// The command line that starts this program with `arguments`.
    pub fn build_argv(&self, arguments: &[String]) -> Vec<String> {
        let mut argv = vec![self.path.to_string_lossy().into_owned()];
        argv.extend_from_slice(arguments);
        argv
    }

    /// Runs a built-in program with `--version` in a sandbox. For any other harness, returns the
    /// version in its definition.
    pub fn query_version(
        &self,
        host: &Host,
        harness: &HarnessDefinition,
        stop: &CancellationToken,
    ) -> Result<Option<String>> {
        if harness.program_spec().is_none() {
            return Ok(harness.version.clone());
        }

        let mut sandbox = host.sandboxes.create_sandbox(&SandboxSpec {
            labels: Role::Version.into(),
            view: &self.view,
            keys: &[],
            stop,
        })?;
        let mut argv = self.build_argv(&harness.command[1..]);
        argv.push("--version".into());
        let command = Command {
            argv,
            env: self.build_environment(harness, sandbox.as_ref()),
            cwd: sandbox.get_area_path(Area::Workspace),
            stdin: &[],
            deadline: Instant::now() + VERSION_TIMEOUT,
            stop,
            mirror: None,
        };
        let readable_paths = self.view.read.iter().map(PathBuf::as_path);
        let scrubber = Scrubber::new(&[], readable_paths.chain([host.home.root()]));
        let transcript =
            Transcript::record_command(host, sandbox.as_mut(), &command, &scrubber, &mut |_| {})?;

        let stdout = host.store.blobs.open_staged(&transcript.stdout)?;
        let stdout = io::read_to_string(stdout).unwrap_or_default();
        let version = stdout
            .split_whitespace()
            .find(|token| token.starts_with(|first: char| first.is_ascii_digit()));
        if let Some(version) = version
            && transcript.exit == Exit::Code(0)
        {
            return Ok(Some(truncate_text(version, 100)));
        }
        let message = format!(
            "asked for its version in a sandbox, {} {}. If it needs to read more, list that under \
             `read` in its definition",
            harness.name,
            transcript.describe_exit(host)
        );
        Err(Error::failed_precondition(Reason::ProgramBlocked, message))
    }
}

/// The environment that every command in a sandbox has.
pub fn build_base_environment(sandbox: &dyn Sandbox) -> Vec<(String, String)> {
    let mut environment = Vec::new();
    // A container uses the `PATH` of its image.
    if sandbox.get_container_name().is_none() {
        environment.push(("PATH".into(), SEARCH_PATH.clone()));
    }
    environment.push(("HOME".into(), sandbox.get_area_path(Area::Home)));
    environment.push(("TMPDIR".into(), sandbox.get_area_path(Area::Tmp)));
    environment
}

/// Refuses a `version` that is older than the driver of `harness` supports.
/// A version that is absent or cannot be parsed is accepted.
pub fn require_supported_version(harness: &HarnessDefinition, version: Option<&str>) -> Result<()> {
    if let Some(spec) = harness.program_spec()
        && let Some(minimum) = spec.min_version
        && let Some(version) = version
        && Version::from_prefix(version).is_some_and(|parsed| parsed < minimum)
    {
        let message = format!(
            "harness {} has version {version}, which is too old to run as a subject: upgrade {} \
             to {}.{} or later, then run `dsh-eval conditions provision ID` for each of its \
             conditions",
            harness.name, spec.executable, minimum.major, minimum.minor
        );
        return Err(Error::failed_precondition(Reason::VersionMismatch, message));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use dsh_eval_core::builtin::BuiltIn;

    use super::*;

    #[test]
    fn only_dsh_before_0_2_is_refused() {
        let cases = [
            (BuiltIn::Dsh, Some("0.0.9"), false),
            (BuiltIn::Dsh, Some("0.1.5-rc.1"), false),
            (BuiltIn::Dsh, Some("0.2.0-rc.1"), true),
            (BuiltIn::Dsh, Some("0.10.0"), true),
            (BuiltIn::Dsh, Some("1.0"), true),
            (BuiltIn::Dsh, Some("nightly"), true),
            (BuiltIn::Dsh, None, true),
            (BuiltIn::Codex, Some("0.1.5"), true),
        ];
        for (builtin, version, is_supported) in cases {
            let harness = HarnessDefinition::from_builtin(builtin);
            let result = require_supported_version(&harness, version);
            assert_eq!(result.is_ok(), is_supported, "{builtin:?} {version:?}");
            if let Err(error) = result {
                assert!(error.to_string().contains("upgrade dsh to 0.2 or later"));
            }
        }
    }
}
