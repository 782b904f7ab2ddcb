//! The runner: it starts approved runs and drives their cells through the ledger.
//!
//! `approval` creates a run. `scheduler` gives it a job, whose workers each process one cell at a
//! time (`worker`): `execution` runs the subject, `recording` stores its answer, and `grading`
//! scores it with `probing` and `judging`. `settlement` stores how the job ended.

pub mod approval;
mod attempt_result;
mod cell_context;
pub mod claim;
pub mod control;
pub mod dataset_check;
mod execution;
mod faults;
mod grading;
mod job_context;
mod job_control;
mod judging;
mod probing;
mod recording;
mod registry;
pub mod reopen;
mod resources;
mod scheduler;
mod settlement;
mod setup;
mod slots;
mod stage_output;
pub mod state;
mod worker;
