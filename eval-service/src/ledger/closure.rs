//! Closing a run, after which its cells and scores no longer change.

use dsh_eval_core::{
    clock,
    error::{Error, Result},
    limits::MAX_PROSE_BYTES,
    model::{
        counts::CellCounts,
        run::{Closure, ClosureExit, Run},
    },
    reason::Reason,
    text::trim_non_blank,
};

use crate::store::Store;

/// Closes the run that `run_name` resolves to. Returns its id and the stored closure.
pub fn close_run(
    store: &Store,
    run_name: &str,
    exit: ClosureExit,
    reason: &str,
    author: &str,
) -> Result<(String, Closure)> {
    if reason.len() > MAX_PROSE_BYTES {
        return Err(Error::over_limit(format!(
            "the reason is longer than the limit of {MAX_PROSE_BYTES} bytes"
        )));
    }

    let run_name = run_name.to_owned();
    let closure = Closure {
        exit,
        reason: trim_non_blank(reason).map(str::to_owned),
        at: clock::get_current_time(),
        by: author.into(),
    };
    store.write(move |db| {
        let run = db.resolve_run(&run_name)?;
        require_closable(&run, &db.get_run_counts(run.key)?, &closure)?;
        db.close_run(run.key, &closure)?;
        Ok((run.id, closure))
    })
}

/// The refusal for an `exit` argument that is not a [`ClosureExit`].
pub fn create_unknown_exit_error() -> Error {
    Error::invalid_argument(
        Reason::UnknownExit,
        "`exit` must be final, flagged, unreviewed or void",
    )
}

fn require_closable(run: &Run, counts: &CellCounts, closure: &Closure) -> Result<()> {
    let run_id = &run.id;
    if run.is_void() {
        return Err(Error::failed_precondition(
            Reason::AlreadyVoid,
            format!("{run_id} was voided, and no closure can follow that"),
        ));
    }

    let is_flagged_or_void = matches!(closure.exit, ClosureExit::Flagged | ClosureExit::Void);
    if is_flagged_or_void && closure.reason.is_none() {
        return Err(Error::invalid_argument(
            Reason::ReasonRequired,
            "closing a run as flagged or void needs a reason",
        ));
    }

    if run.is_live() {
        return Err(Error::failed_precondition(
            Reason::AlreadyRunning,
            format!("{run_id} is running: wait for it to end, or cancel it"),
        ));
    }

    let open_count = counts.total() - counts.done;
    if open_count > 0 && closure.exit != ClosureExit::Void {
        return Err(Error::failed_precondition(
            Reason::RunUnfinished,
            format!(
                "{run_id} has {open_count} cells that have not ended: finish or cancel them first"
            ),
        ));
    }

    if run.is_cancelled() && !is_flagged_or_void {
        return Err(Error::failed_precondition(
            Reason::RunUnfinished,
            format!("{run_id} was cancelled: resume it, or close it as flagged or void"),
        ));
    }
    Ok(())
}
