//! What must not change between releases: tool schemas, command output, hashes and bundles.
//!
//! The programs of release 0.1.0 wrote the archives in `stores/` and the files in
//! `compatibility/expected/`. The archives never change. When an expected file no longer matches,
//! the failure prints a diff and the path of the actual output. Copy that over the expected file
//! only if the change is intended, and list the change in the changelog.

mod archives;
mod bundles;
mod commands;
mod schemas;
mod snapshot;
mod transcript;
