//! What executing one attempt produced, before it is stored.

use dsh_eval_core::model::{attempt::StageOutput, cell::Outcome};

use crate::{
    ledger::note::OrchestratorNote,
    store::{blobs::StagedBlob, workspace::CapturedWorkspace},
};

/// The rounds, the workspace and the end of one attempt.
pub struct AttemptResult {
    pub rounds: Vec<RoundResult>,
    /// `None` after a fault or a stop.
    pub workspace: Option<CapturedWorkspace>,
    pub container_name: Option<String>,
    pub end: AttemptEnd,
}

/// What one stage's round produced.
pub struct RoundResult {
    pub notes: Vec<OrchestratorNote>,
    /// By artifact path.
    pub transcripts: Vec<(String, StagedBlob)>,
    /// It has a target state only if the stage's output was accepted.
    pub output: StageOutput,
    /// The files of `output`, by path.
    pub files: Vec<(String, StagedBlob)>,
    pub token_count: u64,
}

/// How an attempt ended.
pub enum AttemptEnd {
    Answered,
    /// The subject's own failure, which scores 0.
    SubjectFailure {
        outcome: Outcome,
        detail: String,
    },
    /// An infrastructure fault.
    Fault {
        kind: FaultKind,
        cause: String,
    },
    /// The job's stop token was cancelled.
    Stopped,
}

/// Where an attempt's infrastructure fault arose.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FaultKind {
    /// The harness reported it, for example a provider error.
    Round,
    /// The same, while another cell refreshed the login that this one was using.
    LoginChanged,
    /// A transient error of a sandbox that had been started.
    SandboxLost,
    /// The sandbox could not be started within the backoff, or the error is permanent.
    NotRunnable,
}
