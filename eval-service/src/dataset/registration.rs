//! Registers a repository, by its path or as a mirror of a URL.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use dsh_eval_core::{
    clock,
    contract::ids::require_id,
    dataset::url::{is_url, strip_credentials},
    error::{Error, Result},
    model::registration::{Location, Registration},
    reason::Reason,
    text::{format_list, quote_text, trim_non_blank, truncate_text},
};
use gix::ObjectId;

use super::{catalog::Catalog, listing::SetListing, repository::Repository};
use crate::store::{Store, home::Home};

const DEFAULT_BRANCH: &str = "main";
/// The name of a new clone in its temporary directory.
const CLONE_NAME: &str = "mirror.git";

/// Registers `source`, an absolute path or a URL, as `id`. A blank `branch` means the default.
pub fn register_repository(
    store: &Store,
    catalog: &Catalog,
    home: &Home,
    id: &str,
    source: &str,
    branch: &str,
) -> Result<Registration> {
    require_id("the registration", id)?;
    let _fetch_guard = catalog.fetch_lock.lock();

    // A repository that has moved may be registered again under its id, so that its experiments
    // still find it.
    let mut others = store.read(|db| db.list_registrations())?;
    let moved = others
        .extract_if(.., |existing| {
            existing.id == id && catalog.open_repository(existing).is_err()
        })
        .next();
    let default_branch = moved.as_ref().map_or(DEFAULT_BRANCH, |moved| &moved.branch);
    let branch = trim_non_blank(branch).unwrap_or(default_branch);

    let mut clone_directory = None;
    let path = if is_url(source) {
        // This check is repeated below. Here it avoids a needless clone.
        require_unregistered(&others, id, &Location::Url(source.into()))?;
        let directory = clone_directory
            .insert(home.create_temporary_directory()?)
            .path();
        let arguments = ["clone", "--mirror", "--quiet", "--", source, CLONE_NAME];
        run_git(directory, &arguments, source)?;
        directory.join(CLONE_NAME)
    } else if Path::new(source).is_absolute() && Path::new(source).exists() {
        source.into()
    } else {
        let message = format!(
            "{} does not exist on the service's machine",
            quote_text(source)
        );
        return Err(Error::not_found(Reason::FileNotFound, message));
    };

    let repository = require_repository(&path, source)?;
    let location = match clone_directory {
        Some(_) => Location::Url(source.into()),
        None => Location::Path(repository.get_common_directory()?),
    };
    require_unregistered(&others, id, &location)?;
    if let Some(moved) = &moved {
        require_same_history(&repository, moved)?;
    }
    let commit = require_branch_with_sets(&repository, branch)?;

    if clone_directory.is_some() {
        let mirror_path = catalog.get_mirror_path(id);
        // A registration that was interrupted before its commit may have left a mirror.
        let _ = fs::remove_dir_all(&mirror_path);
        fs::rename(&path, &mirror_path)?;
    }
    let registration = Registration {
        id: id.into(),
        location,
        branch: branch.into(),
        registered_at: clock::get_current_time(),
        registered_commit: commit.to_string(),
    };
    store.write(move |db| {
        db.put_registration(&registration)?;
        Ok(registration)
    })
}

/// Fetches the mirror of the registration `id`. A registered path needs no fetch.
pub fn update_mirror(store: &Store, catalog: &Catalog, id: &str) -> Result<Registration> {
    let registration = store.read(|db| db.require_registration(id))?;
    if let Location::Url(url) = &registration.location {
        let _fetch_guard = catalog.fetch_lock.lock();
        // Garbage collection is disabled, so that a force-push cannot remove a pinned commit.
        let arguments = [
            "--git-dir=.",
            "-c",
            "gc.auto=0",
            "-c",
            "maintenance.auto=false",
            "fetch",
            "--prune",
            "--quiet",
            "origin",
        ];
        run_git(&catalog.get_mirror_path(id), &arguments, url)?;
    }
    catalog.open_repository(&registration)?;
    Ok(registration)
}

/// Describes the repository at `path` and its current branch, without storing a registration.
pub fn create_unlisted(path: &Path) -> Result<Registration> {
    let repository = require_repository(path, &path.to_string_lossy())?;
    let directory_name = path.file_name().unwrap_or_default();
    let branch = repository.find_current_branch();
    Ok(Registration {
        id: directory_name.to_string_lossy().into_owned(),
        location: Location::Path(repository.get_common_directory()?),
        branch: branch.unwrap_or_else(|| DEFAULT_BRANCH.into()),
        registered_at: clock::get_current_time(),
        registered_commit: String::new(),
    })
}

/// Opens the repository at `path`. An error names it as `source`.
fn require_repository(path: &Path, source: &str) -> Result<Repository> {
    Repository::open(path).ok_or_else(|| {
        let message = format!(
            "{} is not the top directory of a git repository",
            quote_text(source)
        );
        Error::invalid_argument(Reason::NotARepo, message)
    })
}

/// Refuses an `id` or a `location` that one of `registrations` already has.
fn require_unregistered(
    registrations: &[Registration],
    id: &str,
    location: &Location,
) -> Result<()> {
    for existing in registrations {
        if existing.id.eq_ignore_ascii_case(id) || existing.location == *location {
            let message = format!(
                "{} is already registered as {}",
                existing.format_source(),
                existing.id
            );
            return Err(Error::already_exists(Reason::AlreadyRegistered, message));
        }
    }
    Ok(())
}

/// Refuses a `repository` that lacks the commit at which `moved` was registered.
fn require_same_history(repository: &Repository, moved: &Registration) -> Result<()> {
    if repository
        .resolve_commit(&moved.registered_commit)
        .is_none()
    {
        let message = format!(
            "{} is the id of another repository, which has the commit {:.7}",
            moved.id, moved.registered_commit
        );
        return Err(Error::already_exists(Reason::AlreadyRegistered, message));
    }
    Ok(())
}

/// Returns the tip of `branch`. Refuses a branch that does not exist or has no set.
fn require_branch_with_sets(repository: &Repository, branch: &str) -> Result<ObjectId> {
    let Some(commit) = repository.find_tip(branch) else {
        let message = format!(
            "the repository has no branch {}; choose one with --branch. Its branches: {}",
            quote_text(branch),
            format_list(repository.list_branches())
        );
        return Err(Error::not_found(Reason::RefNotFound, message));
    };
    let listing = SetListing::load(repository, commit)?;
    if listing.sets.is_empty() && listing.errors.is_empty() {
        let message =
            format!("branch {branch} has no datasets/<set>/ directory; only committed files count");
        return Err(Error::not_found(Reason::DatasetNotFound, message));
    }
    Ok(commit)
}

/// Runs the user's git program, which has their credentials and proxy settings.
/// An error message shows `url` without its credentials.
fn run_git(directory: &Path, arguments: &[&str], url: &str) -> Result<()> {
    let output = Command::new("git")
        .args(["-c", "core.fsync=all"])
        .args(arguments)
        .current_dir(directory)
        .env("GIT_TERMINAL_PROMPT", "0")
        .stdin(Stdio::null())
        .output()
        .map_err(|error| {
            let message = format!("a URL needs the git program on the service's PATH: {error}");
            Error::failed_precondition(Reason::GitFailed, message)
        })?;
    if output.status.success() {
        return Ok(());
    }

    let public_url = strip_credentials(url);
    let stderr = String::from_utf8_lossy(&output.stderr).replace(url, &public_url);
    let message = format!(
        "git could not fetch {public_url}: {}",
        truncate_text(stderr.trim(), 1000)
    );
    Err(Error::failed_precondition(Reason::GitFailed, message))
}
