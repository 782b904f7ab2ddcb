use std::{
    collections::HashSet,
    fs,
    time::{Duration, SystemTime},
};

use dsh_eval_core::{files::blob::Blob, reason::Reason};

use crate::store::{blob_storage::MAX_INLINE_BYTES, blobs::BlobBatch, testing::TestStore};

const FILE_BYTES: usize = MAX_INLINE_BYTES as usize + 1;

fn assert_damaged(fixture: &TestStore, blob: &Blob) {
    let error = fixture.store.read_blob(blob).unwrap_err();
    assert_eq!(error.reason(), Reason::ArchiveDamaged);
}

#[test]
fn size_decides_between_a_row_and_a_file() {
    let fixture = TestStore::new();
    for (size, expects_file) in [(0, false), (FILE_BYTES - 1, false), (FILE_BYTES, true)] {
        let content = vec![7; size];
        let blob = fixture.insert_blob(&content);

        let has_row = fixture
            .query_strings("SELECT sha FROM blobs")
            .contains(&blob.sha);
        assert_eq!(has_row, !expects_file);
        assert_eq!(
            fixture.home.blob_directory().join(&blob.sha).exists(),
            expects_file
        );
        assert!(fixture.store.read_blob(&blob).unwrap() == content);
    }
}

#[test]
fn modified_or_missing_row_is_damage() {
    let fixture = TestStore::new();
    let blob = fixture.insert_blob(b"content");
    for sql in ["UPDATE blobs SET content = x'00'", "DELETE FROM blobs"] {
        fixture
            .store
            .write(move |db| db.execute_sql(sql, []))
            .unwrap();
        assert_damaged(&fixture, &blob);
    }
}

#[test]
fn modified_or_missing_file_is_damage_even_after_verification() {
    let fixture = TestStore::new();
    let blob = fixture.insert_blob(&vec![7; FILE_BYTES]);
    let path = fixture.home.blob_directory().join(&blob.sha);
    fixture.store.read_blob(&blob).unwrap();

    fs::write(&path, b"truncated").unwrap();
    assert_damaged(&fixture, &blob);
    fs::remove_file(&path).unwrap();
    assert_damaged(&fixture, &blob);
}

#[test]
fn batch_is_readable_after_flush() {
    let fixture = TestStore::new();
    let mut blob_batch = BlobBatch::new(&fixture.store);
    let blob = blob_batch.add_content(b"content".as_slice()).unwrap();
    assert_damaged(&fixture, &blob);

    blob_batch.flush().unwrap();
    assert_eq!(fixture.store.read_blob(&blob).unwrap(), b"content");
}

#[test]
fn deletion_retains_a_file_written_after_the_cutoff() {
    let fixture = TestStore::new();
    let cutoff = SystemTime::now() - Duration::from_secs(60);
    let blob = fixture.insert_blob(&vec![7; FILE_BYTES]);

    let candidates = HashSet::from([blob.clone()]);
    fixture
        .store
        .delete_unreferenced_blobs(candidates, cutoff)
        .unwrap();
    fixture.store.read_blob(&blob).unwrap();
}
