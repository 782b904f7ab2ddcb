//! Creates a git repository from embedded files, without the git program.

use std::path::Path;

use anyhow::Result;
use gix::{
    ObjectId, Repository, ThreadSafeRepository,
    actor::SignatureRef,
    objs::{
        Tree,
        tree::{Entry, EntryKind},
    },
};
use include_dir::{Dir, DirEntry};

/// Creates a bare repository at `path` whose branch `main` has one commit of `files`.
pub fn create_repository(path: &Path, files: &Dir) -> Result<()> {
    let repository = ThreadSafeRepository::init_opts(
        path,
        gix::create::Kind::Bare,
        gix::create::Options::default(),
        gix::open::Options::isolated(),
    )?
    .to_thread_local();

    let time = format!("{} +0000", jiff::Timestamp::now().as_second());
    let author = SignatureRef {
        name: "dsh-eval".into(),
        email: "dsh-eval@localhost".into(),
        time: &time,
    };
    let tree_id = write_tree(&repository, files)?;
    let parent_ids: [ObjectId; 0] = [];
    repository.commit_as(
        author,
        author,
        "refs/heads/main",
        "Add the example tasks",
        tree_id,
        parent_ids,
    )?;
    Ok(())
}

fn write_tree(repository: &Repository, directory: &Dir) -> Result<ObjectId> {
    let mut tree = Tree::empty();
    for entry in directory.entries() {
        let (kind, object_id) = match entry {
            DirEntry::Dir(subdirectory) => (EntryKind::Tree, write_tree(repository, subdirectory)?),
            DirEntry::File(file) => {
                let blob_id = repository.write_blob(file.contents())?;
                (EntryKind::Blob, blob_id.detach())
            }
        };
        let file_name = entry.path().file_name().unwrap_or_default();
        tree.entries.push(Entry {
            mode: kind.into(),
            filename: file_name.as_encoded_bytes().into(),
            oid: object_id,
        });
    }

    tree.entries.sort();
    Ok(repository.write_object(&tree)?.detach())
}
