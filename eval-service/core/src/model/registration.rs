//! A registered dataset repository.

use std::path::PathBuf;

use crate::{clock, dataset::url::strip_credentials};

#[derive(Clone, Debug)]
pub struct Registration {
    pub id: String,
    pub location: Location,
    pub branch: String,
    pub registered_at: clock::Millis,
    pub registered_commit: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    /// The git directory that all of the repository's working trees share.
    Path(PathBuf),
    Url(String),
}

impl Registration {
    /// Its path or URL without credentials, for an operator.
    pub fn format_source(&self) -> String {
        match &self.location {
            Location::Path(path) => path.display().to_string(),
            Location::Url(url) => strip_credentials(url),
        }
    }
}
