use std::sync::{Arc, mpsc};

use dsh_eval_core::{
    error::{Error, Result},
    reason::Reason,
};

use crate::store::{Db, PendingWrite, Store, testing::TestStore};

fn insert_value(db: &Db, value: i64) -> Result<()> {
    let sql = "INSERT INTO audit (at, via, verb, subject, trace_id) VALUES (?, '', '', '', '')";
    db.execute_sql(sql, [value])?;
    Ok(())
}

fn list_values(store: &Store) -> Result<Vec<i64>> {
    store.read(|db| db.query_column("SELECT at FROM audit ORDER BY key", []))
}

/// Submits a change that inserts 0 and blocks until the returned sender is dropped. The changes
/// that are submitted meanwhile join its batch.
fn block_writer(store: &Store) -> (mpsc::Sender<()>, PendingWrite<()>) {
    let (sender, receiver) = mpsc::channel();
    let pending = store.submit_write(move |db| {
        let _ = receiver.recv();
        insert_value(db, 0)
    });
    (sender, pending)
}

#[test]
fn queued_changes_share_one_commit() {
    let fixture = TestStore::new();
    let observer = Db::open(&fixture.home.database_path()).unwrap();
    let (blocker, first) = block_writer(&fixture.store);
    let second = fixture.store.submit_write(move |db| {
        let sql = "SELECT count(*) FROM audit";
        let applied_count: u32 = db.query_value(sql, [])?;
        let committed_count: u32 = observer.query_value(sql, [])?;
        Ok((applied_count, committed_count))
    });
    drop(blocker);

    first.wait().unwrap();
    assert_eq!(second.wait().unwrap(), (1, 0));
    assert_eq!(list_values(&fixture.store).unwrap(), [0]);
}

#[test]
fn failed_or_panicking_change_does_not_affect_its_batch() {
    let fixture = TestStore::new();
    let (blocker, first) = block_writer(&fixture.store);
    let refused = fixture.store.submit_write::<()>(|db| {
        insert_value(db, 1)?;
        Err(Error::over_limit("refused"))
    });
    let panicked = fixture.store.submit_write::<()>(|db| {
        insert_value(db, 2)?;
        panic!("expected by the test");
    });
    let last = fixture.store.submit_write(|db| insert_value(db, 3));
    drop(blocker);

    first.wait().unwrap();
    assert_eq!(refused.wait().unwrap_err().reason(), Reason::LimitExceeded);
    assert_eq!(panicked.wait().unwrap_err().reason(), Reason::Internal);
    last.wait().unwrap();
    assert_eq!(list_values(&fixture.store).unwrap(), [0, 3]);
}

#[test]
fn failed_commit_fails_every_change_of_its_batch() {
    let fixture = TestStore::new();
    let (blocker, first) = block_writer(&fixture.store);
    let second = fixture.store.submit_write(|db| {
        db.execute_sql("PRAGMA defer_foreign_keys = ON", [])?;
        db.execute_sql("INSERT INTO plans VALUES (99, x'00')", [])
    });
    drop(blocker);

    assert!(first.wait().is_err());
    assert!(second.wait().is_err());
    fixture.store.write(|db| insert_value(db, 1)).unwrap();
    assert_eq!(list_values(&fixture.store).unwrap(), [1]);
}

#[test]
fn drop_commits_queued_changes_in_submission_order() {
    let fixture = TestStore::new();
    for value in 0..1000 {
        drop(
            fixture
                .store
                .submit_write(move |db| insert_value(db, value)),
        );
    }
    drop(fixture.store);

    let store = Store::open(&fixture.home).unwrap();
    assert_eq!(list_values(&store).unwrap(), Vec::from_iter(0..1000));
}

#[test]
fn change_can_drop_the_last_reference_to_the_store() {
    let fixture = TestStore::new();
    let store = Arc::new(fixture.store);
    let (blocker, _first) = block_writer(&store);
    let last_reference = Arc::clone(&store);
    let pending = store.submit_write(move |_| {
        drop(last_reference);
        Ok(())
    });
    drop(store);
    drop(blocker);

    pending.wait().unwrap();
}
