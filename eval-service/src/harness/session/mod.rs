//! Runs a subject in its sandbox, for one or more rounds of one session.

mod custom;
mod events;
mod outcome;
mod readiness;
mod round;
mod subject_session;

pub use readiness::check_readiness;
pub use round::Round;
pub use subject_session::SubjectSession;
