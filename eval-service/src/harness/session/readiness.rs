//! The readiness check: one small round with the real model.

use std::time::Duration;

use dsh_eval_core::error::Result;
use dsh_eval_sandbox::Role;
use tokio_util::sync::CancellationToken;

use super::{round::Round, subject_session::SubjectSession};
use crate::harness::{host::Host, launcher::Launcher, report::RoundReport};

const STAGE: &str = "readiness";
const PROMPT: &[u8] = b"Reply with the single word READY. Use no tools and change no files.\n";
const TIMEOUT: Duration = Duration::from_secs(420);
const MAX_TURNS: u32 = 10;

/// Runs the readiness round of `launcher`'s subject in a new sandbox.
pub fn check_readiness(
    host: &Host,
    launcher: &Launcher,
    role: Role,
    stop: &CancellationToken,
) -> Result<RoundReport> {
    let mut session = SubjectSession::open(host, launcher, role.into(), stop)?;
    session.run_round(&Round {
        stage: STAGE,
        item: STAGE,
        rep: 1,
        prompt: PROMPT,
        timeout: TIMEOUT,
        max_turns: MAX_TURNS,
        stop,
    })
}
