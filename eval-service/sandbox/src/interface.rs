//! The interface that every kind of sandbox implements.

use std::{io, path::PathBuf};

use dsh_eval_core::{error::Result, files::entry::Sink, model::unit};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::{
    command::{Command, Exit, Stream},
    labels::Labels,
};

/// It begins with empty areas, and dropping it destroys it.
pub trait Sandbox: Send {
    /// An area's path, as programs inside see it.
    fn get_area_path(&self, area: Area) -> String;
    /// Its container's name, if it is one. Programs and PATH are then the image's.
    fn get_container_name(&self) -> Option<&str> {
        None
    }
    /// Streams files into an area. No link is followed.
    fn upload_files(
        &mut self,
        area: Area,
        source: &mut dyn FnMut(Sink) -> Result<()>,
    ) -> Result<()>;
    /// Streams out everything at and below a path in an area (`""` for all). No link is followed.
    fn download_files(&mut self, area: Area, path: &str, sink: Sink) -> Result<()>;
    /// Runs a program. When it returns, no process is left in the sandbox.
    fn run_command(
        &mut self,
        command: &Command,
        output: &mut dyn FnMut(Stream, &[u8]) -> io::Result<()>,
    ) -> Result<Exit>;
    /// Creates a directory that only a program which is told its path can find. Returns its path
    /// within the scratch area.
    fn create_secret_directory(&mut self) -> Result<String>;
    /// Whether nothing has been done since then that could have revealed that path.
    fn is_secret_directory_hidden(&mut self) -> Result<bool>;
    /// Ends every process in the sandbox, and waits until they are gone.
    fn kill_all(&mut self) -> Result<()>;
}

pub struct SandboxSpec<'a> {
    /// The run, the cell and the role that it is for.
    pub labels: Labels,
    pub view: &'a View,
    /// The keys that its commands will be given, for an engine that has a safer way to pass them.
    pub keys: &'a [(String, String)],
    /// Cancels the wait for a free container.
    pub stop: &'a CancellationToken,
}

/// What a sandbox sees of the machine, beyond the system directories.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub read: Vec<PathBuf>,
    /// Hidden even when they are inside a readable path.
    pub hide: Vec<PathBuf>,
    /// If set, the sandbox is this container, and sees nothing of the machine. A local
    /// supervisor, which receives the serialized view, never has one.
    #[serde(skip)]
    pub unit: Option<unit::Unit>,
}

/// The writable directories of a sandbox.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Area {
    Workspace,
    Home,
    Tmp,
    /// A probe's own files.
    Scratch,
}

impl Area {
    pub const ALL: [Area; 4] = [Area::Workspace, Area::Home, Area::Tmp, Area::Scratch];

    pub fn name(self) -> &'static str {
        match self {
            Area::Workspace => "workspace",
            Area::Home => "home",
            Area::Tmp => "tmp",
            Area::Scratch => "scratch",
        }
    }
}
