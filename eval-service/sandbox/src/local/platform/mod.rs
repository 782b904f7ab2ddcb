//! What confinement needs from the operating system.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod portable;

#[cfg(target_os = "linux")]
pub use self::linux::{Jail, get_executable_path, kill_orphans, protect_process_memory};
#[cfg(not(target_os = "linux"))]
pub use self::portable::{Jail, get_executable_path, kill_orphans, protect_process_memory};
