//! Tool dispatch: the tower stack that every top-level tool call passes through, whichever
//! protocol it arrived by.

mod dispatcher;
mod observe;
mod reload;
mod stack;
mod telemetry;

pub use self::dispatcher::{Dispatcher, HostOutcome};
