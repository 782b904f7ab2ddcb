//! Which real paths of the machine a sandbox may read.

use std::{
    fs,
    path::{Component, Path, PathBuf},
};

use walkdir::{WalkDir, os::unix::MetadataExt};

use crate::interface::View;

const SYSTEM: [&str; 12] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/etc",
    "/etc/resolv.conf",
    "/nix/store",
    "/sys/devices/system/cpu",
    "/sys/fs/cgroup",
];
/// As many as the kernel follows.
const MAX_LINKS: usize = 40;
pub const DEVICES: [&str; 6] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
];

#[derive(Default)]
pub struct Exposure {
    /// Real paths, none inside another.
    pub readable: Vec<PathBuf>,
    /// Real paths inside the readable ones, none inside another.
    pub hidden: Vec<PathBuf>,
    /// The links, outside the readable paths, through which those were named: each with its target.
    pub links: Vec<(PathBuf, PathBuf)>,
}

impl Exposure {
    pub fn from_view(view: &View) -> Self {
        let mut links = Vec::new();
        let requested = SYSTEM
            .iter()
            .map(Path::new)
            .chain(view.read.iter().map(PathBuf::as_path));
        let mut readable = remove_nested_paths(
            requested
                .filter_map(|path| resolve_links(path, &mut links))
                .collect(),
        );
        let mut hidden: Vec<PathBuf> = view
            .hide
            .iter()
            .filter_map(|path| path.canonicalize().ok())
            .collect();
        if rustix::process::getuid().is_root() {
            hidden.extend(list_root_only_paths());
        }
        readable.retain(|path| !is_inside(path, &hidden));
        hidden.retain(|path| is_inside(path, &readable));
        links.retain(|(link, _)| !is_inside(link, &readable));
        links.sort();
        links.dedup();
        Self {
            readable,
            hidden: remove_nested_paths(hidden),
            links,
        }
    }
}

fn is_inside(path: &Path, directories: &[PathBuf]) -> bool {
    directories
        .iter()
        .any(|directory| path.starts_with(directory))
}

fn remove_nested_paths(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    paths.sort();
    paths.dedup_by(|later, earlier| later.starts_with(earlier));
    paths
}

/// A sandbox of a root service keeps root's file access, so what others may not read is hidden.
fn list_root_only_paths() -> impl Iterator<Item = PathBuf> {
    let entries = WalkDir::new("/etc")
        .into_iter()
        .flatten()
        .filter(|entry| !entry.path_is_symlink());
    entries
        .filter(|entry| {
            entry
                .metadata()
                .is_ok_and(|metadata| metadata.mode() & 0o004 == 0)
        })
        .map(walkdir::DirEntry::into_path)
}

/// The real path behind a name, noting each link on the way.
fn resolve_links(path: &Path, links: &mut Vec<(PathBuf, PathBuf)>) -> Option<PathBuf> {
    let mut rest = path.to_owned();
    let mut real = PathBuf::new();
    let mut followed = 0;
    while let Some(component) = rest.components().next() {
        let after: PathBuf = rest.components().skip(1).collect();
        if component == Component::ParentDir {
            real.pop();
        } else {
            real.push(component);
        }
        rest = match fs::read_link(&real) {
            Ok(target) if followed < MAX_LINKS => {
                followed += 1;
                links.push((real.clone(), target.clone()));
                real.pop();
                target.join(after)
            }
            _ => after,
        };
    }
    real.canonicalize().ok()
}
