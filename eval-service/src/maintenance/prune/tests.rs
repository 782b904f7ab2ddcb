use dsh_eval_core::{clock::Millis, model::key::RunKey};

use crate::{
    maintenance::prune::{PruneMode, prune_store},
    store::testing::{CLOSED_RUN, TestStore},
};

const OPEN_RUN: RunKey = RunKey(2);

#[test]
fn prune_frees_exactly_the_unreferenced_blobs() {
    let fixture = TestStore::from_fixture();
    let shared = fixture.insert_blob(b"shared with an open run");
    let exclusive = fixture.insert_blob(b"only in a closed run");
    fixture.put_transcripts(CLOSED_RUN, 9, &[&shared, &exclusive]);
    fixture.put_transcripts(OPEN_RUN, 0, &[&shared]);
    let initial_blobs = fixture.list_existing_blobs();
    assert_eq!(initial_blobs, fixture.search_records_for_hashes());

    let too_early = prune_store(&fixture.store, 0, PruneMode::Delete).unwrap();
    assert!(too_early.runs.is_empty());
    let estimate = prune_store(&fixture.store, Millis::MAX, PruneMode::DryRun).unwrap();
    assert_eq!(fixture.list_existing_blobs(), initial_blobs);

    let result = prune_store(&fixture.store, Millis::MAX, PruneMode::Delete).unwrap();
    assert_eq!(result.runs, estimate.runs);
    assert!((400_000..estimate.bytes).contains(&result.bytes));

    let remaining = fixture.list_existing_blobs();
    assert!(remaining.contains(&shared.sha));
    assert!(!remaining.contains(&exclusive.sha));
    assert_eq!(remaining, fixture.search_records_for_hashes());
    assert_eq!(
        remaining,
        fixture.query_strings("SELECT sha FROM blob_references")
    );
}

#[test]
fn prune_retains_the_blobs_of_a_damaged_attempt() {
    let fixture = TestStore::from_modified_fixture(
        "UPDATE attempts SET record = substr(record, 2) WHERE idx = 0;
         UPDATE runs SET closure = '{' WHERE closure IS NULL;",
    );
    let sql = "SELECT record FROM attempts WHERE idx = 0";
    let damaged_record = fixture.query_strings(sql).pop_first().unwrap();
    let mut expected = fixture.list_existing_blobs();
    expected.retain(|sha| damaged_record.contains(sha));
    assert!(expected.len() >= 4);

    let result = prune_store(&fixture.store, Millis::MAX, PruneMode::Delete).unwrap();
    assert_eq!(result.runs.len(), 1);
    assert!(fixture.list_existing_blobs().is_superset(&expected));
}
