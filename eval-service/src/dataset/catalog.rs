//! Caches open repositories, and the data that has been read from them.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use dsh_eval_core::{
    dataset::{pin::Pin, set::Set},
    error::{Error, Result},
    model::registration::{Location, Registration},
    reason::Reason,
    text::format_list,
};
use gix::{ObjectId, ThreadSafeRepository};
use parking_lot::Mutex;
use quick_cache::sync::Cache;

use super::{listing::SetListing, repository::Repository};

/// The number of versions of sets in memory. A set can be large.
const CACHED_SETS: usize = 8;
/// The number of registrations whose repository stays open, and whose listing stays in memory.
const CACHED_REGISTRATIONS: usize = 1024;

/// Gives access to the repositories of all registrations.
pub struct Catalog {
    /// Held while a repository is registered or fetched.
    pub fetch_lock: Mutex<()>,
    mirrors_directory: PathBuf,
    repositories: Cache<PathBuf, Arc<ThreadSafeRepository>>,
    sets: Cache<SetKey, Arc<Set>>,
    /// The most recent listing of each registration, by its id.
    listings: Cache<String, Arc<SetListing>>,
}

/// Identifies one version of a set. Its content never changes.
#[derive(Clone, PartialEq, Eq, Hash)]
struct SetKey {
    name: String,
    tree: ObjectId,
}

impl Catalog {
    /// `mirrors_directory` holds the clones of the repositories that are registered by URL.
    pub fn new(mirrors_directory: PathBuf) -> Self {
        Self {
            fetch_lock: Mutex::default(),
            mirrors_directory,
            repositories: Cache::new(CACHED_REGISTRATIONS),
            sets: Cache::new(CACHED_SETS),
            listings: Cache::new(CACHED_REGISTRATIONS),
        }
    }

    /// The path of the clone of a repository that is registered by URL.
    pub(super) fn get_mirror_path(&self, registration_id: &str) -> PathBuf {
        self.mirrors_directory
            .join(format!("{registration_id}.git"))
    }

    /// Opens the repository of `registration`.
    pub fn open_repository(&self, registration: &Registration) -> Result<Repository> {
        let path = match &registration.location {
            Location::Path(path) => path,
            Location::Url(_) => &self.get_mirror_path(&registration.id),
        };
        self.open_cached(path).ok_or_else(|| {
            let message = format!(
                "the repository of registration {0} has moved or is gone; a person must put it \
                 back, or name its new place with `dsh-eval dataset add {0} REPO`",
                registration.id
            );
            Error::failed_precondition(Reason::DatasetUnreadable, message)
        })
    }

    /// Opens the repository of `registration`, and returns it with the commit of `pin`.
    /// Refuses if the repository no longer has that commit.
    pub fn open_pinned_repository(
        &self,
        registration: &Registration,
        pin: &Pin,
    ) -> Result<(Repository, ObjectId)> {
        let repository = self.open_repository(registration)?;
        let Some(commit) = repository.find_object_id(&pin.commit) else {
            let message = "the repository no longer has that commit";
            return Err(Error::failed_precondition(
                Reason::DatasetUnreadable,
                message,
            ));
        };
        Ok((repository, commit))
    }

    /// Loads the version of a set that `pin` names.
    pub fn load_set(&self, registration: &Registration, pin: &Pin) -> Result<Arc<Set>> {
        let (repository, commit) = self.open_pinned_repository(registration, pin)?;
        let Some(tree) = repository.find_entry(commit, &format!("datasets/{}", pin.set))? else {
            let set_names = format_list(repository.list_directories(commit, "datasets")?);
            let message = format!(
                "registration {} has no set {} at {:.7}; its sets are {set_names}",
                pin.registry, pin.set, pin.commit
            );
            return Err(Error::not_found(Reason::DatasetNotFound, message));
        };
        let key = SetKey {
            name: pin.set.clone(),
            tree,
        };
        self.sets.get_or_insert_with(&key, || {
            let files = repository.list_files(tree)?;
            let set = Set::from_files(&pin.set, files, &|blob_id| repository.read_blob(blob_id))?;
            Ok(Arc::new(set))
        })
    }

    /// Lists the sets at the tip of the branch that `registration` tracks.
    pub fn list_sets(&self, registration: &Registration) -> Result<Arc<SetListing>> {
        let repository = self.open_repository(registration)?;
        let commit = repository.require_tip(registration)?;
        if let Some(listing) = self.listings.get(&registration.id)
            && listing.commit == commit
        {
            return Ok(listing);
        }
        let listing = Arc::new(SetListing::load(&repository, commit)?);
        self.listings
            .insert(registration.id.clone(), listing.clone());
        Ok(listing)
    }

    fn open_cached(&self, path: &Path) -> Option<Repository> {
        // An open repository can still read its deleted packs, so check the directory each time.
        if !path.join("objects").is_dir() {
            self.repositories.remove(path);
            return None;
        }
        let shared = self
            .repositories
            .get_or_insert_with(path, || match Repository::open(path) {
                Some(repository) => Ok(Arc::new(repository.into_shared())),
                None => Err(()),
            });
        Some(Repository::from_shared(&*shared.ok()?))
    }
}
