//! Unix systems other than Linux: no confinement, and a program's process group is all that is
//! ended.

use std::{
    io,
    path::{Path, PathBuf},
    process::Command,
};

use dsh_eval_core::model::confinement::Confinement;

use crate::local::protocol::{Ready, Setup};

pub struct Jail;

impl Jail {
    pub fn new(setup: &Setup) -> anyhow::Result<(Self, Ready)> {
        anyhow::ensure!(setup.confinement == Confinement::None, "it needs Linux");
        Ok((Self, Ready::default()))
    }

    pub fn restrict_command(&self, _: &mut Command) {}

    pub fn kill_children(&self) {}
}

pub fn get_executable_path() -> io::Result<PathBuf> {
    std::env::current_exe()
}

pub fn protect_process_memory() -> io::Result<()> {
    Ok(())
}

pub fn kill_orphans(_: &Path) {}
