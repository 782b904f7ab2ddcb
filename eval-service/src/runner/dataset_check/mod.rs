//! `dataset check`: finding the tasks that cannot be passed or cannot be failed, before an
//! experiment pays for them.

mod sets;
mod task;

pub use self::sets::{CheckRequest, CheckResult, check_dataset};
