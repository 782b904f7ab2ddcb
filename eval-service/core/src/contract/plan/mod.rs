//! `dataseek.plan/1`: what an experiment runs.

mod checks;
mod document;

pub use self::{
    checks::{find_duplicates, parse_plan},
    document::{PlanDocument, SCHEMA_NAME, UnitSummary},
};
