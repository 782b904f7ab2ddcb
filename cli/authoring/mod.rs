//! Creates dataset repositories on the user's machine, without the service.

mod embedded;
mod git;
mod history;
mod rows;
mod set_builder;
mod starter;
mod table;

pub use self::{
    embedded::create_repository,
    history::import_commits,
    set_builder::{ImportSummary, ManifestOptions, SetBuilder},
    starter::{STARTER_MANIFEST, add_starter_tasks},
    table::{CheckKind, TableOptions, import_table},
};
