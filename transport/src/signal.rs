//! Termination signals.

use std::{io, ops::Deref};

use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

/// A cancellation token that SIGTERM or SIGINT cancels. Dropping it stops the listener task.
pub struct TerminationToken {
    token: CancellationToken,
    _listener: JoinSet<()>,
}

impl Deref for TerminationToken {
    type Target = CancellationToken;

    fn deref(&self) -> &CancellationToken {
        &self.token
    }
}

/// Installs the handlers for SIGTERM and SIGINT.
pub fn listen_for_termination() -> io::Result<TerminationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let token = CancellationToken::new();
    let listener_token = token.clone();
    let mut listener = JoinSet::new();
    listener.spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        listener_token.cancel();
    });

    Ok(TerminationToken {
        token,
        _listener: listener,
    })
}
