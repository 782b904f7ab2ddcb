use std::collections::BTreeSet;

use dsh_eval_core::{
    files::blob::{Blob, FileMode, StoredFile},
    model::{
        key::RunKey,
        snapshot::{TaskSnapshot, TestCommand},
    },
};

use crate::store::testing::{CLOSED_RUN, TestStore};

fn create_blob(number: u32) -> Blob {
    Blob {
        sha: format!("{number:064x}"),
        size: 1,
    }
}

fn create_file(number: u32) -> StoredFile {
    StoredFile {
        path: format!("src/{number}"),
        blob: create_blob(number),
        mode: FileMode::Plain,
    }
}

fn list_references(fixture: &TestStore) -> BTreeSet<String> {
    fixture.query_strings("SELECT owner || ' ' || sha FROM blob_references")
}

fn assert_references_are_current(fixture: &TestStore) {
    let referenced = fixture.query_strings("SELECT sha FROM blob_references");
    assert_eq!(referenced, fixture.search_records_for_hashes());
}

fn count_changed_rows(fixture: &TestStore) -> u64 {
    fixture
        .store
        .write(|db| Ok(db.connection.total_changes()))
        .unwrap()
}

#[test]
fn every_kind_of_record_lists_its_blobs() {
    let fixture = TestStore::from_fixture();
    let snapshot = TaskSnapshot {
        visible: vec![create_file(1)],
        materialization: create_blob(2),
        verify: vec![create_file(3)],
        test: Some(TestCommand {
            command: "true".into(),
            timeout_seconds: 1,
            files: vec![create_file(4)],
            removed: Vec::new(),
        }),
        rubric: Some(create_blob(5)),
        ..TaskSnapshot::default()
    };
    let run = fixture.begin_run("new");
    fixture
        .store
        .write(move |db| db.insert_task_snapshot(run, "task", &snapshot))
        .unwrap();
    fixture.put_transcripts(run, 0, &[&create_blob(6)]);
    for number in [7, 8] {
        fixture
            .store
            .write(move |db| db.put_content("name", &[create_file(number)]))
            .unwrap();
        assert_references_are_current(&fixture);
    }
}

#[test]
fn rewriting_an_attempt_writes_only_the_changed_references() {
    let fixture = TestStore::from_fixture();
    let [retained, removed, added] = [1, 2, 3].map(create_blob);
    fixture.put_transcripts(CLOSED_RUN, 0, &[&retained, &removed]);
    let initial_count = count_changed_rows(&fixture);

    // Only the record changes.
    fixture.put_transcripts(CLOSED_RUN, 0, &[&retained, &removed]);
    assert_eq!(count_changed_rows(&fixture), initial_count + 1);

    // The record changes again, one reference is deleted, and one is inserted.
    fixture.put_transcripts(CLOSED_RUN, 0, &[&retained, &added]);
    assert_eq!(count_changed_rows(&fixture), initial_count + 4);
    assert_references_are_current(&fixture);
}

#[test]
fn tasks_of_one_run_share_references() {
    let fixture = TestStore::from_fixture();
    let run = fixture.begin_run("new");
    let initial_count = list_references(&fixture).len();
    for task in ["first", "second"] {
        let snapshot = TaskSnapshot {
            visible: (0..30_000).map(create_file).collect(),
            ..TaskSnapshot::default()
        };
        fixture
            .store
            .write(move |db| db.insert_task_snapshot(run, task, &snapshot))
            .unwrap();
    }
    assert_eq!(list_references(&fixture).len(), initial_count + 30_000);
}

#[test]
fn discarding_a_run_deletes_only_its_references() {
    let fixture = TestStore::from_fixture();
    // The decimal keys of these runs start with that of the discarded run.
    for other_run in [RunKey(30), RunKey(31)] {
        fixture.put_transcripts(other_run, 0, &[&create_blob(1)]);
    }
    let expected = list_references(&fixture);

    let run = fixture.begin_run("new");
    assert_eq!(run, RunKey(3));
    fixture.put_transcripts(run, 0, &[&create_blob(2)]);
    for run in [run, CLOSED_RUN] {
        fixture
            .store
            .write(move |db| db.discard_unpublished_run(run))
            .unwrap();
    }
    assert_eq!(list_references(&fixture), expected);
}
