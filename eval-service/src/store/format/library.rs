//! Dataset registrations and harness definitions.

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
};

use dsh_eval_core::{
    builtin::BuiltIn,
    clock::Millis,
    model::{
        harness::{HarnessDefinition, Setting},
        registration::{Location, Registration},
    },
};
use serde::{Deserialize, Serialize};

/// The `registrations.record` column.
#[derive(Serialize, Deserialize)]
pub struct StoredRegistration<'a> {
    id: Cow<'a, str>,
    location: StoredLocation<'a>,
    branch: Cow<'a, str>,
    registered_at: Millis,
    registered_commit: Cow<'a, str>,
}

impl<'a> From<&'a Registration> for StoredRegistration<'a> {
    fn from(registration: &'a Registration) -> Self {
        Self {
            id: Cow::Borrowed(&registration.id),
            location: StoredLocation::from(&registration.location),
            branch: Cow::Borrowed(&registration.branch),
            registered_at: registration.registered_at,
            registered_commit: Cow::Borrowed(&registration.registered_commit),
        }
    }
}

impl From<StoredRegistration<'_>> for Registration {
    fn from(stored: StoredRegistration<'_>) -> Self {
        Self {
            id: stored.id.into_owned(),
            location: stored.location.into(),
            branch: stored.branch.into_owned(),
            registered_at: stored.registered_at,
            registered_commit: stored.registered_commit.into_owned(),
        }
    }
}

/// The stored form of [`Location`].
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StoredLocation<'a> {
    Path(Cow<'a, Path>),
    Url(Cow<'a, str>),
}

impl<'a> From<&'a Location> for StoredLocation<'a> {
    fn from(location: &'a Location) -> Self {
        match location {
            Location::Path(path) => Self::Path(Cow::Borrowed(path)),
            Location::Url(url) => Self::Url(Cow::Borrowed(url)),
        }
    }
}

impl From<StoredLocation<'_>> for Location {
    fn from(stored: StoredLocation<'_>) -> Self {
        match stored {
            StoredLocation::Path(path) => Self::Path(path.into_owned()),
            StoredLocation::Url(url) => Self::Url(url.into_owned()),
        }
    }
}

/// The `harnesses.record` column.
///
/// A lock holds the hash of this JSON, so a key that is always written makes every lock stale.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredHarnessDefinition<'a> {
    name: Cow<'a, str>,
    #[serde(default)]
    builtin: Option<BuiltIn>,
    #[serde(default)]
    command: Cow<'a, [String]>,
    #[serde(rename = "read", default)]
    readable_paths: Cow<'a, [PathBuf]>,
    #[serde(default)]
    version: Option<Cow<'a, str>>,
    #[serde(rename = "accepts", default)]
    accepted_settings: Cow<'a, [Setting]>,
    #[serde(rename = "login", default)]
    login_arguments: Cow<'a, [String]>,
    #[serde(rename = "logins", default)]
    login_files: Cow<'a, [String]>,
}

impl<'a> From<&'a HarnessDefinition> for StoredHarnessDefinition<'a> {
    fn from(definition: &'a HarnessDefinition) -> Self {
        Self {
            name: Cow::Borrowed(&definition.name),
            builtin: definition.builtin,
            command: Cow::Borrowed(&definition.command),
            readable_paths: Cow::Borrowed(&definition.read),
            version: definition.version.as_deref().map(Cow::Borrowed),
            accepted_settings: Cow::Borrowed(&definition.accepts),
            login_arguments: Cow::Borrowed(&definition.login),
            login_files: Cow::Borrowed(&definition.logins),
        }
    }
}

impl From<StoredHarnessDefinition<'_>> for HarnessDefinition {
    fn from(stored: StoredHarnessDefinition<'_>) -> Self {
        Self {
            name: stored.name.into_owned(),
            builtin: stored.builtin,
            command: stored.command.into_owned(),
            read: stored.readable_paths.into_owned(),
            version: stored.version.map(Cow::into_owned),
            accepts: stored.accepted_settings.into_owned(),
            login: stored.login_arguments.into_owned(),
            logins: stored.login_files.into_owned(),
        }
    }
}
