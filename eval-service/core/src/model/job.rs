//! The state of the service's work on a run.

use strum::{EnumString, IntoStaticStr};

/// The service's execution of a run. It is stored, so a restart changes no status.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub state: JobState,
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum JobState {
    Running,
    /// A person cancelled, and the open cells have not all been ended yet.
    Stopping,
    Paused,
    Completed,
    /// A person cancelled it, and every cell has ended.
    Killed,
    /// The start was refused, so no run was created.
    Failed,
}

impl From<JobState> for Job {
    fn from(state: JobState) -> Self {
        Self {
            state,
            detail: None,
        }
    }
}

impl JobState {
    pub fn is_live(self) -> bool {
        matches!(self, Self::Running | Self::Stopping)
    }
}
