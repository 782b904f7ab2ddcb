//! Read models: every query that the tools, the command line and the lab's pages display.

pub mod analyses;
pub mod answers;
pub mod attempts;
pub mod audit;
pub mod cell_messages;
pub mod cells;
mod condition_diff;
pub mod conditions;
pub mod datasets;
pub mod design;
pub mod detail;
mod experiment_rows;
pub mod experiments;
pub mod files;
pub mod grid;
pub mod groups;
pub mod operation_messages;
mod plan_messages;
pub mod plans;
mod progress;
pub mod report_messages;
pub mod results;
pub mod run_messages;
pub mod status;
pub mod task_search;
pub mod tickets;
pub mod verdicts;
