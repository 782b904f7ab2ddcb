//! Creating local sandboxes from pooled slots.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    thread,
    time::{Duration, Instant},
};

use dsh_eval_core::{
    error::Result,
    files::{directory, entry::Sink},
    model::confinement::Confinement,
};

use super::{files, platform, pool::Pool, secret::SecretDirectory, slot::Slot};
use crate::{
    command::{Command, Exit, Stream},
    interface::{Area, Sandbox, View},
};

const STALE_SLOT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct LocalExecutor {
    directory: PathBuf,
    confinement: OnceLock<Confinement>,
    pool: Arc<Pool>,
}

impl LocalExecutor {
    /// Without a choice, the strongest confinement that works here is found on first use.
    pub fn new(directory: PathBuf, confinement: Option<Confinement>) -> Self {
        Self {
            directory,
            confinement: confinement.map(OnceLock::from).unwrap_or_default(),
            pool: Pool::new(),
        }
    }

    pub fn confinement(&self) -> Confinement {
        *self.confinement.get_or_init(|| {
            [Confinement::Namespaces, Confinement::Landlock]
                .into_iter()
                .find(|confinement| self.is_available(*confinement))
                .unwrap_or(Confinement::None)
        })
    }

    pub fn create_sandbox(&self, view: &View) -> Result<Box<dyn Sandbox>> {
        let slot = match self.pool.take_slot(view) {
            Some(slot) => slot,
            None => Slot::new(&self.directory, self.confinement(), view)?,
        };
        Ok(Box::new(Lease {
            slot: Some(slot),
            secret: None,
            pool: self.pool.clone(),
        }))
    }

    /// Destroys what an earlier process left. Call it before the first sandbox is made.
    pub fn remove_stale_slots(&self) -> Result<()> {
        for entry in fs::read_dir(&self.directory)? {
            remove_stale_slot(&entry?.path())?;
        }
        Ok(())
    }

    /// Releases the idle slots that are kept for the next sandbox.
    pub fn release_idle_slots(&self) {
        self.pool.release_idle_slots();
    }

    fn is_available(&self, confinement: Confinement) -> bool {
        let result = Slot::new(&self.directory, confinement, &View::default());
        if let Err(error) = &result {
            let name = confinement.as_str();
            tracing::info!("confinement by {name} is not available: {error}");
        }
        result.is_ok()
    }
}

/// The last service's supervisor may still be starting or exiting. It and its programs can change
/// the directory until they are gone.
fn remove_stale_slot(directory: &Path) -> io::Result<()> {
    let deadline = Instant::now() + STALE_SLOT_TIMEOUT;
    loop {
        platform::kill_orphans(directory);
        match files::remove_directory(directory) {
            Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(10)),
            result => return result,
        }
    }
}

/// One use of a slot.
struct Lease {
    slot: Option<Slot>,
    secret: Option<SecretDirectory>,
    pool: Arc<Pool>,
}

impl Lease {
    fn get_slot(&mut self) -> &mut Slot {
        self.slot.as_mut().expect("the slot is taken only on drop")
    }
}

impl Sandbox for Lease {
    fn get_area_path(&self, area: Area) -> String {
        self.slot
            .as_ref()
            .map(|slot| slot.inner_path(area))
            .unwrap_or_default()
    }

    fn upload_files(
        &mut self,
        area: Area,
        source: &mut dyn FnMut(Sink) -> Result<()>,
    ) -> Result<()> {
        let mut writer = directory::DirectoryWriter::new(self.get_slot().get_area_directory(area));
        source(&mut |entry| writer.write_entry(entry))
    }

    fn download_files(&mut self, area: Area, path: &str, sink: Sink) -> Result<()> {
        directory::read_directory(&self.get_slot().get_area_directory(area), path, sink)
    }

    fn run_command(
        &mut self,
        command: &Command,
        output: &mut dyn FnMut(Stream, &[u8]) -> io::Result<()>,
    ) -> Result<Exit> {
        self.get_slot().run_command(command, output)
    }

    fn create_secret_directory(&mut self) -> Result<String> {
        let secret = SecretDirectory::new(&self.get_slot().get_area_directory(Area::Scratch))?;
        Ok(self.secret.insert(secret).path.clone())
    }

    fn is_secret_directory_hidden(&mut self) -> Result<bool> {
        Ok(self
            .secret
            .as_ref()
            .is_some_and(SecretDirectory::is_undisclosed))
    }

    fn kill_all(&mut self) -> Result<()> {
        self.get_slot().kill_all()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(slot) = self.slot.take() {
            self.pool.return_slot(slot);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stale_slot_is_removed_despite_concurrent_writes() {
        let home = tempfile::tempdir().unwrap();
        let slot = home.path().join("slot");
        (0..200).for_each(|number| fs::create_dir_all(slot.join(format!("old-{number}"))).unwrap());
        thread::scope(|scope| {
            scope.spawn(|| {
                (0..3000).try_for_each(|number| fs::write(slot.join(number.to_string()), ""))
            });
            while !slot.join("0").exists() {}
            LocalExecutor::new(home.path().into(), None)
                .remove_stale_slots()
                .unwrap();
        });
        assert!(!slot.exists());
    }
}
