//! A copy of the home, taken while the service runs.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use dsh_eval_core::error::Result;
use walkdir::WalkDir;

use crate::{
    dataset::catalog::Catalog,
    store::{Store, home::Home},
};

/// Writes a tar archive that unpacks to a home. It has no tokens: the service creates new ones.
pub fn write_backup(
    store: &Store,
    home: &Home,
    catalog: &Catalog,
    output: impl Write,
) -> Result<()> {
    let temporary_directory = home.create_temporary_directory()?;
    // Only a prune deletes blobs, so under this lock every blob that the copy references stays.
    let _bulk_guard = store.bulk_lock.lock();
    let database_copy = temporary_directory.path().join("eval.db");
    store.copy_database(&database_copy)?;
    fs::set_permissions(&database_copy, Permissions::from_mode(0o600))?;

    let mut archive = tar::Builder::new(output);
    archive.follow_symlinks(false);
    let mut database_file = File::open(database_copy)?;
    archive.append_file(
        to_archive_path(home, &home.database_path()),
        &mut database_file,
    )?;
    append_directory(&mut archive, home, &home.blob_directory())?;
    append_directory(&mut archive, home, &home.scoped_homes_directory())?;

    // A fetch would change a mirror while it is read.
    let _registration_guard = catalog.fetch_lock.lock();
    append_directory(&mut archive, home, &home.mirror_directory())?;
    archive.finish()?;
    Ok(())
}

fn append_directory(
    archive: &mut tar::Builder<impl Write>,
    home: &Home,
    directory: &Path,
) -> Result<()> {
    for entry in WalkDir::new(directory) {
        let entry = entry.map_err(io::Error::from)?;
        let archive_path = to_archive_path(home, entry.path());
        let file_type = entry.file_type();
        if file_type.is_file() {
            // A login file may be replaced at any time. An open file's size and content agree.
            archive.append_file(archive_path, &mut File::open(entry.path())?)?;
        } else if file_type.is_dir() || file_type.is_symlink() {
            archive.append_path_with_name(entry.path(), archive_path)?;
        }
    }
    Ok(())
}

fn to_archive_path<'a>(home: &Home, path: &'a Path) -> &'a Path {
    path.strip_prefix(home.root()).unwrap_or(path)
}
