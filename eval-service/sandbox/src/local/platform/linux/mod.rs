//! Confinement on Linux: namespaces where they are allowed, else Landlock.

mod exposure;
mod landlock;
mod namespaces;
mod processes;

use std::{io, os::fd::OwnedFd, path::PathBuf, process::Command};

use anyhow::Result;
use dsh_eval_core::model::confinement::Confinement;
use rustix::{
    process::{DumpableBehavior, getpid, set_child_subreaper, set_dumpable_behavior},
    thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs},
};

use self::exposure::Exposure;
use crate::local::protocol::{Ready, Setup};

pub use self::processes::kill_orphans;

/// The supervisor's own confinement, and what it adds for each child.
pub enum Jail {
    /// The supervisor is the first process of its own PID namespace.
    Namespaces,
    /// Each child gets this ruleset. The supervisor stays outside it, and so out of their reach.
    Landlock(OwnedFd),
    None,
}

impl Jail {
    pub fn new(setup: &Setup) -> Result<(Self, Ready)> {
        let exposure = || Exposure::from_view(&setup.view);
        let (jail, ready) = match setup.confinement {
            Confinement::Namespaces => {
                let ready = namespaces::enter_namespaces(&setup.directory, &exposure())?;
                landlock::scope_abstract_sockets()?;
                (Self::Namespaces, ready)
            }
            Confinement::Landlock => (
                Self::Landlock(landlock::build_file_ruleset(&setup.directory, &exposure())?),
                Ready::default(),
            ),
            Confinement::Container => anyhow::bail!("a supervisor makes no container"),
            Confinement::None => (Self::None, Ready::default()),
        };
        set_child_subreaper(Some(getpid()))?;
        protect_process_memory()?;
        if !matches!(jail, Self::None) {
            set_no_new_privs(true)?;
            let none = CapabilitySet::empty();
            set_capabilities(
                None,
                CapabilitySets {
                    effective: none,
                    permitted: none,
                    inheritable: none,
                },
            )?;
        }
        Ok((jail, ready))
    }

    pub fn restrict_command(&self, command: &mut Command) {
        if let Self::Landlock(ruleset) = self {
            landlock::apply_before_exec(ruleset, command);
        }
    }

    pub fn kill_children(&self) {
        match self {
            Self::Namespaces => processes::kill_rest_of_namespace(),
            _ => processes::kill_children(),
        }
    }
}

/// The running executable, even after an upgrade has replaced its file.
pub fn get_executable_path() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

/// Denies other processes of this user access to this process's memory, environment and files.
pub fn protect_process_memory() -> io::Result<()> {
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}
