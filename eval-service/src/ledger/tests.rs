//! The ledger's rules, tested on a real store.

use std::assert_matches;

use dsh_eval_core::{
    error::Result,
    model::{
        attempt::RetryCategory,
        cell::{Cell, Outcome},
        cell_state::CellState,
        job::JobState,
        observed::{NoteKind, Observation, RoundSummary},
        run::ClosureExit,
    },
    reason::Reason,
};
use serde_json::{Value, json};

use super::{
    closure,
    fixture::{RUN_ID, TestRun, create_cell_ref},
    note::OrchestratorNote,
    operations, tickets,
    transaction::ORCHESTRATOR_NAMESPACE,
};

#[track_caller]
fn assert_refused<T>(result: Result<T>, expected: Reason) {
    assert_eq!(result.err().map(|error| error.reason()), Some(expected));
}

fn transition_first_cell(run: &TestRun, target: CellState) -> Result<(bool, Cell)> {
    operations::transition_cell(&run.store, create_cell_ref(0), target, "")
}

fn annotate_first_cell(run: &TestRun, namespace: &str, payload: &Value) -> Result<bool> {
    let payload_text = payload.to_string();
    operations::annotate_cell(
        &run.store,
        create_cell_ref(0),
        namespace.into(),
        &payload_text,
    )
}

fn retry_first_cell(run: &TestRun) {
    let retried = run.change_cell(0, |transaction, _, _| {
        transaction.open_next_attempt("flaky", RetryCategory::Operator)
    });
    retried.unwrap();
}

fn close_test_run(run: &TestRun, exit: ClosureExit, reason: &str) -> Result<()> {
    closure::close_run(&run.store, RUN_ID, exit, reason, "test")?;
    Ok(())
}

#[test]
fn transition_follows_declared_edges_and_is_idempotent() {
    let run = TestRun::new(1);
    let skipping = transition_first_cell(&run, CellState::Answered);
    assert_refused(skipping, Reason::EdgeUndeclared);

    let first = transition_first_cell(&run, CellState::WorkspaceReady);
    assert_matches!(first, Ok((true, _)));
    let repeated = transition_first_cell(&run, CellState::WorkspaceReady);
    assert_matches!(repeated, Ok((false, _)));

    assert_eq!(run.get_cell(0).state, CellState::WorkspaceReady);
    assert_eq!(run.list_attempts(0)[0].history.len(), 1);
}

#[test]
fn release_guard_requires_a_verdict() {
    let run = TestRun::new(1);
    run.advance_cell(0, CellState::Archived);
    let unguarded = transition_first_cell(&run, CellState::Releasable);
    assert_refused(unguarded, Reason::GuardFailed);

    let released = run.change_cell(0, |transaction, spec, _| transaction.try_release(spec));
    assert!(!released.unwrap());
    let last_note = run.get_cell(0).summary.last_annotation.unwrap();
    assert_eq!(last_note.kind.as_deref(), Some("finalize-refused"));

    run.add_verdict(0, "script", true).unwrap();
    transition_first_cell(&run, CellState::Releasable).unwrap();
    let (_, cell) = transition_first_cell(&run, CellState::Released).unwrap();
    assert_eq!(cell.outcome, Some(Outcome::Completed));
    assert_eq!(cell.score, Some(1.0));
}

#[test]
fn open_cell_of_a_live_run_cannot_be_changed_from_outside() {
    let run = TestRun::new(1);
    run.set_job_state(JobState::Running);
    let result = transition_first_cell(&run, CellState::WorkspaceReady);
    assert_refused(result, Reason::AlreadyRunning);
}

#[test]
fn subject_failure_scores_zero_and_infrastructure_fault_is_missing() {
    let run = TestRun::new(2);
    let end_cell =
        |index, outcome| operations::fail_cell(&run.store, create_cell_ref(index), outcome, "x");

    assert_eq!(end_cell(0, Outcome::Timeout).unwrap().score, Some(0.0));
    assert_eq!(end_cell(1, Outcome::Infrastructure).unwrap().score, None);
    assert_refused(end_cell(0, Outcome::Failed), Reason::CellEnded);
}

#[test]
fn repeated_annotation_is_counted_once() {
    let run = TestRun::new(1);
    let round = json!({"kind": "delegation", "usage": {"inputTokens": 7}});
    assert!(annotate_first_cell(&run, ORCHESTRATOR_NAMESPACE, &round).unwrap());
    assert!(!annotate_first_cell(&run, ORCHESTRATOR_NAMESPACE, &round).unwrap());
    assert!(annotate_first_cell(&run, "other", &round).unwrap());

    let summary = run.get_cell(0).summary;
    assert_eq!(summary.annotations[ORCHESTRATOR_NAMESPACE], 1);
    assert_eq!(summary.spent.tokens, Some(7.0));
}

#[test]
fn typed_note_and_external_annotation_store_the_same_data() {
    let run = TestRun::new(2);
    let payload = json!({"kind": "delegation", "childSessionId": "s", "durationMs": 250});
    annotate_first_cell(&run, ORCHESTRATOR_NAMESPACE, &payload).unwrap();

    let round = RoundSummary {
        session_id: Some("s".into()),
        duration_ms: Some(250.0),
        ..RoundSummary::default()
    };
    let fields = json!({"childSessionId": "s", "durationMs": 250});
    let note = OrchestratorNote::new(NoteKind::RoundCompleted, fields)
        .with_observation(Observation::Round(round));
    assert_eq!(note.payload.to_string(), payload.to_string());
    run.change_cell(1, |transaction, _, _| transaction.add_note(note))
        .unwrap();

    for index in [0, 1] {
        let summary = run.get_cell(index).summary;
        assert_eq!(summary.session.as_deref(), Some("s"));
        assert_eq!(summary.spent.seconds, Some(0.25));
    }
}

#[test]
fn change_over_a_limit_is_rolled_back() {
    let run = TestRun::new(1);
    for index in 0..32 {
        annotate_first_cell(&run, &format!("namespace-{index}"), &json!({})).unwrap();
    }

    let result = annotate_first_cell(&run, "namespace-32", &json!({}));
    assert_refused(result, Reason::LimitExceeded);
    let cell = run.get_cell(0);
    let annotations = run
        .store
        .read(|db| db.list_annotations(&cell, 100))
        .unwrap();
    assert_eq!(annotations.len(), 32);
}

#[test]
fn retry_keeps_the_old_attempt_and_clears_the_score() {
    let run = TestRun::new(1);
    run.complete_cell(0);
    retry_first_cell(&run);

    let cell = run.get_cell(0);
    assert_eq!(cell.attempt, 2);
    assert_eq!(cell.state, CellState::Pending);
    assert_eq!(cell.outcome, None);
    assert_eq!(cell.score, None);

    let attempts = run.list_attempts(0);
    assert_eq!(attempts[0].evidence.verdicts.len(), 1);
    assert!(attempts[1].evidence.verdicts.is_empty());
    assert_eq!(attempts[1].retry.as_ref().unwrap().reason, "flaky");

    let counts = run.store.read(|db| db.get_run_counts(cell.run)).unwrap();
    assert_eq!([counts.ready, counts.done, counts.scored], [1, 0, 0]);
}

#[test]
fn new_verdict_replaces_the_old_one_and_rescores_the_cell() {
    let run = TestRun::new(1);
    run.complete_cell(0);

    assert!(run.add_verdict(0, "script", false).unwrap());
    assert_eq!(run.get_cell(0).score, Some(0.0));

    // Reverting adds an annotation although its payload is a duplicate. Repeating does not.
    assert!(run.add_verdict(0, "script", true).unwrap());
    assert!(!run.add_verdict(0, "script", true).unwrap());
    let cell = run.get_cell(0);
    assert_eq!(cell.score, Some(1.0));
    assert_eq!(cell.summary.annotations["script"], 3);
    assert_eq!(run.list_attempts(0)[0].evidence.verdicts.len(), 1);
}

#[test]
fn verdict_outside_a_verdict_namespace_is_refused() {
    let run = TestRun::new(1);
    assert_refused(run.add_verdict(0, "notes", true), Reason::VerdictInvalid);
}

#[test]
fn human_verdict_overrides_the_script_and_a_retry_invalidates_its_ticket() {
    let run = TestRun::new(1);
    run.complete_cell(0);
    let stored_run = run.get_run();
    let search = run
        .store
        .read(|db| tickets::find_next_ticket(db, &stored_run, "", ""));
    let tickets::TicketSearch::Ticket(ticket) = search.unwrap() else {
        panic!("the answered cell has no ticket");
    };
    let reject_criterion = |criterion: &str| {
        let verdict = tickets::GradedCriterion {
            criterion: criterion.into(),
            pass: false,
            evidence: "observed".into(),
        };
        let request = tickets::GradeRequest {
            run: RUN_ID.into(),
            ticket: ticket.clone(),
            grader: String::new(),
            verdicts: vec![verdict],
        };
        tickets::grade_ticket(&run.store, request)
    };

    assert_refused(reject_criterion("undeclared"), Reason::VerdictInvalid);
    reject_criterion("C").unwrap();
    assert_eq!(run.get_cell(0).score, Some(0.0));

    retry_first_cell(&run);
    run.complete_cell(0);
    assert_refused(reject_criterion("C"), Reason::TicketUnknown);
}

#[test]
fn closing_requires_ended_cells_and_freezes_scores() {
    let run = TestRun::new(1);
    let unfinished = close_test_run(&run, ClosureExit::Final, "");
    assert_refused(unfinished, Reason::RunUnfinished);

    run.complete_cell(0);
    run.set_job_state(JobState::Running);
    let running = close_test_run(&run, ClosureExit::Final, "");
    assert_refused(running, Reason::AlreadyRunning);

    run.set_job_state(JobState::Killed);
    let cancelled = close_test_run(&run, ClosureExit::Final, "");
    assert_refused(cancelled, Reason::RunUnfinished);

    run.set_job_state(JobState::Completed);
    close_test_run(&run, ClosureExit::Final, "").unwrap();
    assert_refused(run.add_verdict(0, "script", false), Reason::RunClosed);
}

#[test]
fn voiding_requires_a_reason_and_is_irreversible() {
    let run = TestRun::new(1);
    let without_reason = close_test_run(&run, ClosureExit::Void, " ");
    assert_refused(without_reason, Reason::ReasonRequired);

    close_test_run(&run, ClosureExit::Void, "wrong dataset").unwrap();
    let after_void = close_test_run(&run, ClosureExit::Flagged, "reason");
    assert_refused(after_void, Reason::AlreadyVoid);
}
