//! The `dsh-eval` command: a gRPC client that never opens the store.

mod arguments;
mod backup;
mod cell;
mod cells;
mod conditions;
mod dataset;
mod demo;
mod dispatch;
mod draft;
mod exit_code;
mod experiments;
mod harness;
mod host;
mod lab;
mod list;
mod maintenance;
mod paging;
mod report;
mod review;
mod run;
mod show;
mod status;
mod transfer;
mod up;
mod validate;

pub use self::dispatch::{Cli, run_command};
