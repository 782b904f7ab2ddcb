//! Designs an experiment: the library of conditions, drafts and their review. It starts no run.

pub mod analysis;
mod blockers;
mod declaration;
pub mod draft;
mod draft_arguments;
mod draft_plan;
pub mod edit;
pub mod library;
mod new_condition;
mod pin;
pub mod plan_cache;
mod plan_file;
pub mod planner;
pub mod provision;
pub mod requests;
pub mod review;
mod settings;
pub mod visibility;
