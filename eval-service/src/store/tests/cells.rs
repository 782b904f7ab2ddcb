use dsh_eval_core::model::{
    cell::{Bucket, Outcome},
    key::RunKey,
};

use crate::store::{cells::ScoreFilter, testing::TestStore};

/// Creates a run of 12 cells. Every third is completed, and every sixth has a score.
fn create_run(fixture: &TestStore) -> RunKey {
    let run = fixture.begin_run("new");
    for before in fixture.insert_cells(run).into_iter().step_by(3) {
        let mut after = before.clone();
        after.outcome = Some(Outcome::Completed);
        if after.index.is_multiple_of(6) {
            after.score = Some(1.0);
        }
        fixture
            .store
            .write(move |db| db.update_cell(&before, &after, 1))
            .unwrap();
    }
    run
}

#[test]
fn pages_list_each_matching_cell_once_in_index_order() {
    let fixture = TestStore::from_fixture();
    let run = create_run(&fixture);
    for (bucket, condition, expected) in [
        (None, None, Vec::from_iter(0..12)),
        (None, Some("b"), vec![2, 3, 6, 7, 10, 11]),
        (Some(Bucket::Done), None, vec![0, 3, 6, 9]),
        (Some(Bucket::Ready), Some("a"), vec![1, 4, 5, 8]),
        (Some(Bucket::Active), None, vec![]),
    ] {
        let mut indexes: Vec<u32> = Vec::new();
        for _ in 0..5 {
            let start = indexes.last().map_or(0, |index| index + 1);
            let page = fixture
                .store
                .read(|db| db.list_cells(run, start..u32::MAX, bucket, condition, 3))
                .unwrap();
            assert!(page.len() <= 3);
            indexes.extend(page.iter().map(|cell| cell.index));
        }
        assert_eq!(indexes, expected, "{bucket:?} {condition:?}");
    }
}

#[test]
fn cells_are_found_by_coordinates_and_by_outcome() {
    let fixture = TestStore::from_fixture();
    let run = create_run(&fixture);
    let result = fixture.store.read(|db| {
        assert_eq!(db.find_cell_index_range(run, "t1", None)?, Some(4..8));
        assert_eq!(db.find_cell_index_range(run, "", None)?, None);
        assert_eq!(
            db.find_cell_by_coordinates(run, "t1", "b", 2)?
                .unwrap()
                .index,
            7
        );
        assert!(db.find_cell_by_coordinates(run, "t1", "b", 3)?.is_none());

        for (filter, expected) in [
            (ScoreFilter::Any, vec![0, 3, 6, 9]),
            (ScoreFilter::Missing, vec![3, 9]),
        ] {
            let outcomes = [Outcome::Halted, Outcome::Completed];
            assert_eq!(
                db.list_cell_indexes_by_outcome(run, &outcomes, filter)?,
                expected
            );
        }
        Ok(())
    });
    result.unwrap();
}
