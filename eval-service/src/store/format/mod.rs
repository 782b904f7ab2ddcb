//! The JSON that the store and bundles hold, as types apart from the live model.
//!
//! The serde attributes here are the format: a key, a default or an omission changes only together
//! with a migration. Each type converts from a reference to its live type, borrowing the strings,
//! and into its live type, moving them. The second conversion names every live field, so a new
//! live field does not compile until this module says how it is stored.
//!
//! Published `dataseek.*` documents and enums of plain words are used as they are. A cell state is
//! stored as its name.

mod attempt;
mod cell;
mod convert;
mod encode;
mod evidence;
mod experiment;
mod files;
mod library;
mod machine;
mod observations;
mod references;
mod run;
mod run_spec;
mod stage;
mod task_snapshot;

pub use self::{
    attempt::{
        StoredAttempt, StoredAttemptExcerpt, StoredCheckpoint, StoredRetry, StoredSubmission,
        StoredTransition,
    },
    cell::StoredCellSummary,
    convert::convert_each,
    encode::{encode_attempt, encode_files, hash_harness_definition},
    evidence::StoredEvidence,
    experiment::{StoredDiagnostic, StoredExperiment, StoredPin, StoredPlanOrigin},
    files::StoredFileEntry,
    library::{StoredHarnessDefinition, StoredRegistration},
    machine::StoredMachine,
    references::BlobReferences,
    run::{StoredClosure, StoredRunMeta},
    run_spec::StoredRunSpec,
    stage::StoredStage,
    task_snapshot::{StoredCriterion, StoredTaskSnapshot},
};
