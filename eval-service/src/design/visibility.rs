//! Which paths of the service's machine a sandbox may read, and which are hidden from it.

use std::{path::PathBuf, sync::Arc};

use dsh_eval_core::error::Result;
use dsh_eval_sandbox::View;

use crate::{
    dataset::catalog::Catalog,
    store::{Store, home::Home},
};

/// Builds the [`View`] of each sandbox.
pub struct Visibility {
    pub home: Arc<Home>,
    pub store: Arc<Store>,
    pub catalog: Arc<Catalog>,
    /// The paths that every subject and probe may read, in addition to the system directories.
    pub readable: Vec<PathBuf>,
}

impl Visibility {
    /// A view that can also read `tool_paths`, which a set's commands need. The service's home, its
    /// tokens and all datasets are hidden.
    pub fn create_view(&self, tool_paths: Vec<PathBuf>) -> Result<View> {
        let mut hidden_paths = Vec::new();
        for registration in self.store.read(|db| db.list_registrations())? {
            if let Ok(repository) = self.catalog.open_repository(&registration) {
                hidden_paths.extend(repository.list_secret_directories());
            }
        }
        hidden_paths.extend(self.home.list_secret_paths());
        Ok(View {
            read: [self.readable.clone(), tool_paths].concat(),
            hide: hidden_paths,
            unit: None,
        })
    }
}
