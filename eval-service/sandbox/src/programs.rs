//! Finding programs on the service's machine.

use std::{
    env, fs,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
    sync::LazyLock,
};

use dsh_eval_core::model::snapshot::SetCommands;
use rustix::fs::{Access, access};

/// The `PATH` that subjects and probes get: the service's own.
pub static SEARCH_PATH: LazyLock<String> =
    LazyLock::new(|| env::var("PATH").unwrap_or_else(|_| "/usr/local/bin:/usr/bin:/bin".into()));

/// The executable that `name` stands for. Relative entries of `search_path` are ignored.
pub fn find_in_path(name: &str, search_path: &str) -> Option<PathBuf> {
    if name.contains('/') {
        return Some(name.into());
    }
    let directories = env::split_paths(search_path).filter(|directory| directory.is_absolute());
    let search_path = env::join_paths(directories).ok()?;
    which::which_in_global(name, Some(search_path))
        .ok()?
        .find(|path| path.is_absolute())
}

pub fn is_executable(path: &Path) -> bool {
    path.is_file() && access(path, Access::EXEC_OK).is_ok()
}

/// Searches the service's `PATH`, then the directories where installers put a user's programs.
pub fn locate_program(name: &str) -> Option<PathBuf> {
    let program = find_in_path(name, &SEARCH_PATH).or_else(|| find_in_user_directories(name))?;
    is_executable(&program).then_some(program)
}

fn find_in_user_directories(name: &str) -> Option<PathBuf> {
    let home = env::home_dir()?;
    let node_versions = fs::read_dir(home.join(".nvm/versions/node"))
        .into_iter()
        .flatten()
        .flatten();
    let mut directories: Vec<PathBuf> = node_versions
        .map(|version| version.path().join("bin"))
        .collect();
    directories.sort();
    directories.reverse();
    directories.extend(
        [".local/bin", ".npm-global/bin", ".bun/bin", ".volta/bin"].map(|path| home.join(path)),
    );
    directories
        .into_iter()
        .map(|directory| directory.join(name))
        .find(|path| is_executable(path))
}

/// The `PATH` for a program. Its own directory comes first if the service's lacks it, since its
/// interpreter lies there too.
pub fn build_search_path(program: &Path) -> String {
    match program
        .parent()
        .filter(|directory| !env::split_paths(&*SEARCH_PATH).any(|entry| entry == *directory))
    {
        Some(directory) => format!("{}:{}", directory.display(), *SEARCH_PATH),
        None => SEARCH_PATH.clone(),
    }
}

/// What a program needs to read in order to start: itself, its package and its interpreter.
pub fn list_installation_paths(program: &Path) -> Vec<PathBuf> {
    let real_path = program.canonicalize().unwrap_or_else(|_| program.into());
    let packages = real_path
        .ancestors()
        .filter(|directory| directory.ends_with("node_modules"))
        .last();
    let version_manager = program
        .parent()
        .filter(|directory| directory.ends_with("shims"))
        .and_then(Path::parent);
    let mut needed: Vec<PathBuf> = [Some(program), packages, version_manager]
        .into_iter()
        .flatten()
        .map(Path::to_owned)
        .collect();
    needed.extend(
        find_interpreter(program)
            .iter()
            .flat_map(|interpreter| list_runtime_paths(interpreter)),
    );
    needed
}

/// An interpreter with its libraries, and the virtual environment that it may belong to.
pub fn list_runtime_paths(interpreter: &Path) -> Vec<PathBuf> {
    fn get_prefix(program: &Path) -> Option<&Path> {
        program
            .parent()
            .filter(|directory| directory.ends_with("bin"))?
            .parent()
    }
    let real_path = interpreter
        .canonicalize()
        .unwrap_or_else(|_| interpreter.into());
    let environment = get_prefix(interpreter)
        .filter(|prefix| prefix.join("pyvenv.cfg").is_file())
        .map(Path::to_owned);
    // Conda's programs read their certificates and settings from all over their environment.
    let list_prefix_paths = |prefix: &Path| {
        if prefix.join("conda-meta").is_dir() {
            vec![prefix.to_owned()]
        } else {
            vec![prefix.join("bin"), prefix.join("lib")]
        }
    };
    let libraries = get_prefix(&real_path)
        .into_iter()
        .flat_map(list_prefix_paths);
    [interpreter.to_owned()]
        .into_iter()
        .chain(environment)
        .chain(libraries)
        .collect()
}

fn find_interpreter(script: &Path) -> Option<PathBuf> {
    let mut first_line = String::new();
    BufReader::new(fs::File::open(script).ok()?.take(512))
        .read_line(&mut first_line)
        .ok()?;
    let mut tokens = first_line.strip_prefix("#!")?.split_whitespace();
    let interpreter = tokens.next()?;
    if interpreter.ends_with("/env") {
        find_in_path(
            tokens.find(|token| !token.starts_with('-'))?,
            &build_search_path(script),
        )
    } else {
        Some(interpreter.into())
    }
}

/// What the programs that a set's commands call need to read, wherever those are installed.
pub fn find_command_tools(commands: &SetCommands) -> Vec<PathBuf> {
    let calls = commands
        .setup
        .iter()
        .chain(&commands.test)
        .flat_map(|command| command.split([';', '&', '|', '\n']));
    let names = calls.filter_map(|call| call.split_whitespace().find(|token| !token.contains('=')));
    let programs = names
        .filter(|name| !name.contains('/'))
        .filter_map(locate_program);
    programs
        .flat_map(|program| {
            [
                list_installation_paths(&program),
                list_runtime_paths(&program),
            ]
        })
        .flatten()
        .collect()
}
