//! A set's `setup` command. It runs once for each distinct workspace, and the resulting files are
//! cached in the store for all later cells and runs.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use dsh_eval_core::{
    error::{Error, Result},
    files::blob::{FileMode, StoredFile},
    model::snapshot::{SetCommands, TaskSnapshot},
    reason::Reason,
};
use dsh_eval_sandbox::{Area, Exit, Sandbox};
use parking_lot::Mutex;

use crate::{
    dataset::starting_files::{add_task_file, derive_setup_key, list_setup_inputs},
    harness::host::Host,
    scoring::probes::{ProbeContext, ProbeRunner},
    store::{Store, blobs::BlobBatch, files},
};

const SETUP_TIMEOUT: Duration = Duration::from_secs(3600);

/// One lock for each setup in progress, so that the other cells of its task wait for it.
#[derive(Default)]
pub struct SetupLocks(Mutex<HashMap<String, Weak<Mutex<()>>>>);

/// Runs setup commands in the sandboxes that probes get.
pub struct SetupRunner<'a> {
    pub host: &'a Host,
    pub locks: &'a SetupLocks,
    pub probe_runner: &'a ProbeRunner,
    pub context: &'a ProbeContext<'a>,
}

impl SetupRunner<'_> {
    /// Returns the files that a subject starts with, running the setup command unless its result
    /// is cached. Returns `None` if it was stopped.
    pub fn prepare_starting_files(
        &self,
        commands: &SetCommands,
        snapshot: &TaskSnapshot,
    ) -> Result<Option<Vec<StoredFile>>> {
        let Some(command) = &commands.setup else {
            return Ok(Some(snapshot.visible.clone()));
        };

        let store = &self.host.store;
        let cache_key = derive_setup_key(command, self.probe_runner.image_digest(), snapshot);
        let lock = self.locks.get_lock(&cache_key);
        let _guard = lock.lock();
        if let Some(cached_files) = store.read(|db| db.find_content(&cache_key))? {
            return Ok(Some(add_task_file(cached_files, snapshot)));
        }

        let Some(setup_files) = self.run_command(command, snapshot)? else {
            return Ok(None);
        };
        let setup_files = store.write(move |db| {
            db.put_content(&cache_key, &setup_files)?;
            Ok(setup_files)
        })?;
        Ok(Some(add_task_file(setup_files, snapshot)))
    }

    /// Returns the workspace's files after `command`, or `None` if it was stopped.
    fn run_command(
        &self,
        command: &str,
        snapshot: &TaskSnapshot,
    ) -> Result<Option<Vec<StoredFile>>> {
        let host = self.host;
        let mut sandbox = self.probe_runner.create_sandbox(host, self.context)?;
        sandbox.upload_files(Area::Workspace, &mut |sink| {
            files::stream_files(&host.store, list_setup_inputs(snapshot), sink)
        })?;

        let transcript = self
            .context
            .run_script(host, sandbox.as_mut(), command, SETUP_TIMEOUT)?;
        if transcript.exit == Exit::Stopped {
            return Ok(None);
        }
        // The command may have ignored a write that failed on a full disk.
        host.home.require_space()?;
        if transcript.exit != Exit::Code(0) {
            return Err(create_setup_error(&transcript.describe_exit(host)));
        }

        match store_workspace_files(&host.store, sandbox.as_mut()) {
            Ok(setup_files) => Ok(Some(setup_files)),
            Err(error) if error.reason() == Reason::WorkspaceTooLarge => {
                Err(create_setup_error(&format!("left too much: {error}")))
            }
            Err(error) => Err(error),
        }
    }
}

impl SetupLocks {
    fn get_lock(&self, cache_key: &str) -> Arc<Mutex<()>> {
        let mut locks = self.0.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);

        let existing_lock = locks.get(cache_key).and_then(Weak::upgrade);
        let lock = existing_lock.unwrap_or_default();
        locks.insert(cache_key.into(), Arc::downgrade(&lock));
        lock
    }
}

/// Stores each file as its own blob, so that tasks share the files that their setups have in
/// common.
fn store_workspace_files(store: &Store, sandbox: &mut dyn Sandbox) -> Result<Vec<StoredFile>> {
    let mut blob_batch = BlobBatch::new(store);
    let mut stored_files: Vec<StoredFile> = Vec::new();
    sandbox.download_files(Area::Workspace, "", &mut |entry| {
        let Some(path) = entry.path.to_str() else {
            return Err(create_setup_error("left a file whose name is not UTF-8"));
        };
        // Only an empty directory needs an entry of its own.
        stored_files.pop_if(|previous| {
            previous.mode == FileMode::Directory && entry.path.starts_with(&previous.path)
        });
        stored_files.push(files::store_file(path.into(), entry.body, &mut blob_batch)?);
        Ok(())
    })?;

    blob_batch.flush()?;
    Ok(stored_files)
}

fn create_setup_error(description: &str) -> Error {
    Error::failed_precondition(
        Reason::SetupFailed,
        format!("the set's setup command {description}"),
    )
}
