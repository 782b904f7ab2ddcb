//! The evolve loop: signals → analysis → abstract → stage → validate → mount → score → solidify or
//! rollback.
//!
//! [`Controller`] is independent of any host: the tools and the command line both call it. Its
//! methods block on file I/O, and a refusal is a [`Refusal`] inside the `anyhow` error. Validation
//! starts the current program again under the name [`crate::script::child::PROGRAM_NAME`].

mod candidate;
pub(crate) mod cli;
mod controller;
mod measure;
mod refusal;
mod retained;
mod score;
mod signals;
mod state;
mod storage;
mod template;
mod trial;

pub use self::{
    candidate::{Candidate, Manifest},
    controller::{Controller, ROOT_VARIABLE, Status},
    measure::CallRecord,
    retained::{Loadout, LoadoutEntry},
    score::{ReportedMetrics, Score},
    signals::{Analysis, Point, Signal},
    state::{RetainedPlugin, Trial},
    trial::{Confirmation, Draft, Solidified, Validation},
};
pub(crate) use self::{measure::OWNER_PREFIX, refusal::validate_identifier, storage::now_millis};
pub use crate::registry::Refusal;
