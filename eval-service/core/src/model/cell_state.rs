//! The states of a cell, and their names in the ledger.

use std::fmt;

use crate::dataset::manifest::Stage;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CellState {
    Pending,
    WorkspaceReady,
    /// The subject is working on the stage at this position of the manifest, from 1.
    Stage(usize),
    /// Every stage is complete, and scoring is still to come. Its name in the ledger is `judged`.
    Answered,
    Halted,
    Archived,
    Releasable,
    Released,
    /// A state that only an imported run's state machine declares, or an unknown name from a
    /// caller.
    Other(String),
}

impl CellState {
    pub fn from_stage(stage: &Stage) -> Self {
        Self::Stage(stage.position)
    }

    /// Whether the subject has finished and its answer is stored.
    pub fn is_answered(&self) -> bool {
        matches!(
            self,
            Self::Answered | Self::Halted | Self::Archived | Self::Releasable | Self::Released
        )
    }
}

impl fmt::Display for CellState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self {
            Self::Pending => "pending",
            Self::WorkspaceReady => "ws-ready",
            Self::Stage(position) => return write!(formatter, "stage-{position}"),
            Self::Answered => "judged",
            Self::Halted => "halted",
            Self::Archived => "archived",
            Self::Releasable => "releasable",
            Self::Released => "released",
            Self::Other(name) => name,
        };
        formatter.write_str(name)
    }
}

impl From<&str> for CellState {
    fn from(name: &str) -> Self {
        match name {
            "pending" => Self::Pending,
            "ws-ready" => Self::WorkspaceReady,
            "judged" => Self::Answered,
            "halted" => Self::Halted,
            "archived" => Self::Archived,
            "releasable" => Self::Releasable,
            "released" => Self::Released,
            _ => parse_stage_position(name).map_or_else(|| Self::Other(name.into()), Self::Stage),
        }
    }
}

impl From<String> for CellState {
    fn from(name: String) -> Self {
        name.as_str().into()
    }
}

impl From<CellState> for String {
    fn from(state: CellState) -> Self {
        state.to_string()
    }
}

/// Accepts only the canonical spelling, so that a name such as `stage-01` is written back
/// unchanged.
fn parse_stage_position(name: &str) -> Option<usize> {
    let digits = name.strip_prefix("stage-")?;
    if digits.starts_with(['0', '+']) {
        return None;
    }
    digits.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_round_trips() {
        for name in [
            "pending",
            "ws-ready",
            "stage-12",
            "judged",
            "halted",
            "archived",
            "releasable",
            "released",
            "stage-01",
            "stage-+1",
            "custom",
            "",
        ] {
            assert_eq!(CellState::from(name).to_string(), name);
        }
        assert_eq!(CellState::from("stage-12"), CellState::Stage(12));
        assert_eq!(CellState::from("judged"), CellState::Answered);
    }
}
