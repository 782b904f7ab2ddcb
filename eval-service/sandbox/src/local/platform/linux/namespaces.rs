//! A root of its own for a supervisor: the readable paths, read-only, and the slot's areas.

use std::{
    ffi::CString,
    fs, io,
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use rustix::{
    mount::{
        MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_bind_recursive, mount_change,
        unmount,
    },
    process::{
        Pid, Signal, WaitOptions, getgid, getuid, pivot_root, set_parent_process_death_signal,
        waitpid,
    },
    thread::{UnshareFlags, unshare_unsafe},
};

use super::exposure::{DEVICES, Exposure};
use crate::{
    interface::Area,
    local::protocol::{Ready, get_mount_point},
};

/// The id that root is mapped to inside. Any id but 0 loses its capabilities on exec, and this one
/// has a name.
const NOBODY: u32 = 65534;

/// Returns in a new process, the first of its PID namespace. When it dies, all the others do.
pub fn enter_namespaces(directory: &Path, exposure: &Exposure) -> Result<Ready> {
    let uid = getuid().as_raw();
    let gid = getgid().as_raw();
    unshare_namespaces().context("make namespaces")?;
    let map_id = |id| if id == 0 { NOBODY } else { id };
    fs::write("/proc/self/setgroups", "deny").context("map the groups")?;
    fs::write("/proc/self/uid_map", format!("{} {uid} 1", map_id(uid))).context("map the user")?;
    fs::write("/proc/self/gid_map", format!("{} {gid} 1", map_id(gid))).context("map the group")?;
    become_init()?;
    mount_change(
        "/",
        MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
    )
    .context("make mounts private")?;

    let root = Root(directory.join("root"));
    root.mount_tmpfs("/").context("mount the root")?;
    for area in Area::ALL {
        root.bind_path(&directory.join(area.name()), get_mount_point(area))
            .context("mount an area")?;
    }
    root.mount_devices(directory).context("mount /dev")?;
    root.mount_proc(uid == 0).context("mount /proc")?;
    let tmp_mounts = root
        .mount_exposure(exposure)
        .context("mount a readable path")?;
    make_read_only(&root.0, false)?;

    std::env::set_current_dir(&root.0)?;
    pivot_root(".", ".").context("change the root")?;
    unmount(".", UnmountFlags::DETACH)?;
    std::env::set_current_dir("/")?;
    Ok(Ready { tmp_mounts })
}

#[expect(unsafe_code)]
fn unshare_namespaces() -> rustix::io::Result<()> {
    // SAFETY: the hazard is unsharing the file table between threads. This does not, and there is
    // one thread.
    unsafe {
        unshare_unsafe(
            UnshareFlags::NEWUSER
                | UnshareFlags::NEWNS
                | UnshareFlags::NEWPID
                | UnshareFlags::NEWIPC,
        )
    }
}

/// Only a child can be in the new PID namespace. The parent just waits for it.
#[expect(unsafe_code)]
fn become_init() -> io::Result<()> {
    // SAFETY: a supervisor has a single thread, so the child can safely continue after the fork.
    let child = unsafe { libc::fork() };
    if child < 0 {
        return Err(io::Error::last_os_error());
    }
    if let Some(child) = Pid::from_raw(child) {
        let _ = rustix::io::retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()));
        std::process::exit(0);
    }
    Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
}

/// The directory that will become `/`.
struct Root(PathBuf);

impl Root {
    fn resolve_path(&self, inner: impl AsRef<Path>) -> PathBuf {
        self.0
            .join(inner.as_ref().strip_prefix("/").unwrap_or(inner.as_ref()))
    }

    fn mount_tmpfs(&self, inner: impl AsRef<Path>) -> io::Result<()> {
        fs::create_dir_all(self.resolve_path(&inner))?;
        Ok(mount(
            "tmpfs",
            self.resolve_path(inner),
            "tmpfs",
            MountFlags::NOSUID | MountFlags::NODEV,
            c"mode=755",
        )?)
    }

    fn bind_path(&self, source: &Path, inner: impl AsRef<Path>) -> io::Result<PathBuf> {
        let target = self.resolve_path(inner);
        if source.is_dir() {
            fs::create_dir_all(&target)?;
        } else if !target.exists() {
            fs::create_dir_all(target.parent().unwrap_or(&self.0))?;
            fs::File::create(&target)?;
        }
        mount_bind_recursive(source, &target)?;
        Ok(target)
    }

    fn create_link(
        &self,
        inner: impl AsRef<Path>,
        link_target: impl AsRef<Path>,
    ) -> io::Result<()> {
        let link = self.resolve_path(inner);
        fs::create_dir_all(link.parent().unwrap_or(&self.0))?;
        symlink(link_target, link)
    }

    fn mount_devices(&self, directory: &Path) -> io::Result<()> {
        for device in DEVICES
            .iter()
            .map(Path::new)
            .filter(|device| device.exists())
        {
            // Read-only stops chmod on the machine's own node; writing to a device still works.
            make_read_only(&self.bind_path(device, device)?, false)?;
        }
        self.bind_path(&directory.join(Area::Tmp.name()), "/dev/shm")?;
        fs::create_dir(self.resolve_path("/dev/pts"))?;
        mount(
            "devpts",
            self.resolve_path("/dev/pts"),
            "devpts",
            MountFlags::NOSUID | MountFlags::NOEXEC,
            c"newinstance,ptmxmode=0666",
        )?;
        let links = [
            ("ptmx", "pts/ptmx"),
            ("fd", "/proc/self/fd"),
            ("stdin", "fd/0"),
            ("stdout", "fd/1"),
            ("stderr", "fd/2"),
        ];
        for (name, link_target) in links {
            self.create_link(Path::new("/dev").join(name), link_target)?;
        }
        Ok(())
    }

    fn mount_proc(&self, is_root: bool) -> io::Result<()> {
        fs::create_dir(self.resolve_path("/proc"))?;
        mount(
            "proc",
            self.resolve_path("/proc"),
            "proc",
            MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC,
            None,
        )?;
        // The kernel lets the real root write these, in whatever namespace.
        for path in ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus"] {
            let source = self.resolve_path(path);
            if is_root && source.exists() {
                make_read_only(&self.bind_path(&source, path)?, true)?;
            }
        }
        Ok(())
    }

    /// Returns the names in `/tmp` on which something is now mounted.
    fn mount_exposure(&self, exposure: &Exposure) -> Result<Vec<PathBuf>> {
        let paths = || {
            exposure
                .readable
                .iter()
                .chain(exposure.links.iter().map(|(link, _)| link))
        };
        for area in Area::ALL.map(|area| PathBuf::from(get_mount_point(area))) {
            let overlaps = |path: &PathBuf| {
                area.starts_with(path) || (area != Path::new("/tmp") && path.starts_with(&area))
            };
            ensure!(
                !paths().any(overlaps),
                "a readable path overlaps the sandbox's own {}",
                area.display()
            );
        }
        // /tmp can be written, so the directories that lead to a readable path in it get a mount
        // that cannot.
        let mut tmp_mounts: Vec<PathBuf> = paths()
            .filter_map(|path| Some(path.strip_prefix("/tmp").ok()?.iter().next()?.into()))
            .collect();
        tmp_mounts.sort();
        tmp_mounts.dedup();
        let parent_directories: Vec<PathBuf> = tmp_mounts
            .iter()
            .map(|name| Path::new("/tmp").join(name))
            .filter(|parent| !paths().any(|path| path == parent))
            .collect();
        for parent in &parent_directories {
            self.mount_tmpfs(parent)?;
        }
        for (link, link_target) in &exposure.links {
            self.create_link(link, link_target)?;
        }
        for path in &exposure.readable {
            make_read_only(&self.bind_path(path, path)?, true)?;
        }
        for path in &exposure.hidden {
            if path.is_dir() {
                self.mount_tmpfs(path)?
            } else {
                mount_bind_recursive("/dev/null", self.resolve_path(path))?
            }
            make_read_only(&self.resolve_path(path), false)?;
        }
        for parent in &parent_directories {
            make_read_only(&self.resolve_path(parent), false)?;
        }
        Ok(tmp_mounts)
    }
}

#[expect(unsafe_code)]
fn make_read_only(mount: &Path, recursive: bool) -> io::Result<()> {
    let path = CString::new(mount.as_os_str().as_bytes())?;
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let flags = if recursive { libc::AT_RECURSIVE } else { 0 };
    // SAFETY: both pointers are valid during the call, and the size is that of the structure.
    let status = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            path.as_ptr(),
            flags,
            &raw const attributes,
            size_of_val(&attributes),
        )
    };
    if status == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}
