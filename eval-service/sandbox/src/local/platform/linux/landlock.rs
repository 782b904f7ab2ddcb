//! Landlock rulesets.

use std::{
    fs, io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    Scope, path_beneath_rules,
};

use super::exposure::{DEVICES, Exposure};
use crate::interface::Area;

/// Linux 6.2. Before it, a confined program could still truncate any file.
const MIN_ABI: ABI = ABI::V3;
/// The first that also governs connecting to a Unix socket by its path.
const PREFERRED_ABI: ABI = ABI::V9;

/// Rules that allow reading what is exposed, and writing the slot's areas.
pub fn build_file_ruleset(directory: &Path, exposure: &Exposure) -> Result<OwnedFd> {
    let mut readable = vec![PathBuf::from("/proc")];
    for path in &exposure.readable {
        allow_except_hidden(path, &exposure.hidden, &mut readable);
    }
    let areas = Area::ALL.map(|area| directory.join(area.name()));
    let devices = DEVICES.iter().chain(&["/dev/ptmx"]);
    let ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(MIN_ABI))
        .context("this kernel has no Landlock, or one older than Linux 6.2's")?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(PREFERRED_ABI))?
        .scope(Scope::from_all(PREFERRED_ABI))?
        .create()?
        .add_rules(path_beneath_rules(
            readable,
            AccessFs::from_read(PREFERRED_ABI),
        ))?
        .add_rules(path_beneath_rules(areas, AccessFs::from_all(PREFERRED_ABI)))?
        .add_rules(path_beneath_rules(
            devices,
            AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::IoctlDev | AccessFs::Truncate,
        ))?;
    Option::from(ruleset).context("Landlock is switched off")
}

/// Landlock can only allow, so a directory with something hidden in it is allowed entry by entry.
fn allow_except_hidden(path: &Path, hidden: &[PathBuf], allowed: &mut Vec<PathBuf>) {
    if !hidden.iter().any(|secret| secret.starts_with(path)) {
        allowed.push(path.to_owned());
    } else if !hidden.iter().any(|secret| secret == path) {
        let entries = fs::read_dir(path)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        for entry in entries.filter(|entry| !entry.is_symlink()) {
            allow_except_hidden(&entry, hidden, allowed);
        }
    }
}

/// The ruleset must stay open for as long as the command may be spawned.
#[expect(unsafe_code)]
pub fn apply_before_exec(ruleset: &OwnedFd, command: &mut Command) {
    let ruleset = ruleset.as_raw_fd();
    // SAFETY: the closure makes one system call, with no pointer, and allocates nothing.
    unsafe {
        command.pre_exec(move || {
            match libc::syscall(libc::SYS_landlock_restrict_self, ruleset, 0) {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            }
        });
    }
}

/// Abstract sockets belong to the network, which sandboxes share with the machine. With no file
/// rule, a harness can still make a sandbox of its own inside. Older kernels enforce nothing.
pub fn scope_abstract_sockets() -> Result<()> {
    Ruleset::default()
        .scope(Scope::AbstractUnixSocket)?
        .create()?
        .restrict_self()?;
    Ok(())
}
