//! Which blobs each stored record references.
//!
//! A prune deletes a blob that no record lists here. The patterns name every field, so that a new
//! field of these records does not compile until it is listed or ignored.

use std::collections::BTreeSet;

use super::{
    attempt::StoredAttempt,
    files::{StoredBlob, StoredFileEntry},
    run_spec::StoredRunSpec,
    task_snapshot::{StoredTaskSnapshot, StoredTestCommand},
};

/// A stored record that references blobs.
pub trait BlobReferences {
    /// Returns the SHA-256 of each referenced blob.
    fn list_blob_hashes(&self) -> BTreeSet<&str>;
}

impl BlobReferences for StoredAttempt<'_> {
    fn list_blob_hashes(&self) -> BTreeSet<&str> {
        let Self {
            artifacts,
            workspace,
            number: _,
            state: _,
            opened_at: _,
            retry: _,
            history: _,
            checkpoints: _,
            submission: _,
            evidence: _,
            observations: _,
            is_pruned: _,
        } = self;

        let artifact_blobs = artifacts.iter().map(|artifact| &artifact.blob);
        let archive = workspace.as_ref().map(|workspace| &workspace.archive);
        collect_hashes(artifact_blobs.chain(archive))
    }
}

impl BlobReferences for StoredRunSpec<'_> {
    fn list_blob_hashes(&self) -> BTreeSet<&str> {
        // A subject names its instructions and skills by a row of `contents`, which owns the blobs.
        let Self {
            prompts,
            shared_verify_files,
            machine: _,
            run_meta: _,
            stages: _,
            commands: _,
            subjects: _,
            judges: _,
            judge_samples: _,
            turns: _,
            active_minutes: _,
            retries: _,
            concurrency: _,
            unconfined: _,
            unit: _,
        } = self;

        let file_blobs = shared_verify_files.iter().map(|file| &file.blob);
        collect_hashes(file_blobs.chain(prompts.values()))
    }
}

impl BlobReferences for StoredTaskSnapshot<'_> {
    fn list_blob_hashes(&self) -> BTreeSet<&str> {
        let Self {
            visible_files,
            materialization,
            verify_files,
            test,
            rubric,
            probes: _,
            probe_directory: _,
            criteria: _,
            cluster: _,
        } = self;
        let test_files = match test {
            Some(StoredTestCommand {
                files,
                command: _,
                timeout_seconds: _,
                removed_paths: _,
            }) => files.as_slice(),
            None => &[],
        };

        let files = visible_files.iter().chain(verify_files).chain(test_files);
        let file_blobs = files.map(|file| &file.blob);
        collect_hashes(file_blobs.chain([materialization]).chain(rubric))
    }
}

impl BlobReferences for Vec<StoredFileEntry<'_>> {
    fn list_blob_hashes(&self) -> BTreeSet<&str> {
        collect_hashes(self.iter().map(|file| &file.blob))
    }
}

fn collect_hashes<'a>(blobs: impl Iterator<Item = &'a StoredBlob<'a>>) -> BTreeSet<&'a str> {
    blobs
        .map(|blob| blob.sha.as_ref())
        .filter(|sha| !sha.is_empty())
        .collect()
}
