//! Experiments, runs, cells and attempts, and the rules by which they change.

pub mod annotation;
pub mod attempt;
pub mod audit;
pub mod cell;
pub mod cell_state;
pub mod confinement;
pub mod counts;
pub mod experiment;
pub mod harness;
pub mod job;
pub mod key;
pub mod machine;
pub mod matrix;
pub mod observed;
pub mod registration;
pub mod run;
mod running_order;
pub mod served_model;
pub mod snapshot;
pub mod status;
pub mod stream;
pub mod subject;
pub mod token_usage;
pub mod unit;
pub mod workspace;
