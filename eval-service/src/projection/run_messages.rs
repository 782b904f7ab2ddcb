//! The parts of a run as proto messages.

use std::collections::BTreeMap;

use dsh_eval_core::{
    clock,
    model::{
        cell::Bucket,
        counts::CellCounts,
        run::{Closure, ClosureExit, ConditionSummary, Run},
    },
    text::truncate_text,
};
use dsh_eval_proto::v1 as proto;

const MAX_REASON_BYTES: usize = 1000;

/// A run's closure, with its reason truncated.
pub fn to_closure_message(closure: &Closure) -> proto::Closure {
    let exit = match closure.exit {
        ClosureExit::Final => proto::ClosureExit::Final,
        ClosureExit::Flagged => proto::ClosureExit::Flagged,
        ClosureExit::Unreviewed => proto::ClosureExit::Unreviewed,
        ClosureExit::Void => proto::ClosureExit::Void,
    };
    proto::Closure {
        exit: exit.into(),
        reason: closure
            .reason
            .as_deref()
            .map(|reason| truncate_text(reason, MAX_REASON_BYTES)),
        at: clock::format_iso(closure.at),
        by: Some(closure.by.clone()),
    }
}

pub(super) fn to_state_message(run: &Run) -> proto::RunState {
    match run.closure {
        Some(_) => proto::RunState::Closed,
        None => proto::RunState::Active,
    }
}

/// The cell count of each non-empty bucket, by name.
pub(super) fn to_bucket_counts(counts: &CellCounts) -> BTreeMap<String, u32> {
    let mut bucket_counts = BTreeMap::new();
    for bucket in [Bucket::Ready, Bucket::Active, Bucket::Done] {
        let count = counts.count_in_bucket(bucket);
        if count > 0 {
            bucket_counts.insert(<&str>::from(bucket).to_owned(), count);
        }
    }
    bucket_counts
}

pub(super) fn to_run_condition_message(condition: &ConditionSummary) -> proto::RunCondition {
    proto::RunCondition {
        id: condition.id.clone(),
        sha: Some(condition.sha.clone()),
        harness: Some(condition.harness.clone()),
        model: Some(condition.model.clone()),
    }
}
