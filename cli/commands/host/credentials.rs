//! Finds the token and certificate files that a host's settings refer to. The paths are absolute,
//! since the host has its own working directory.

use std::{
    env,
    path::{self, Path, PathBuf},
};

use anyhow::Result;
use dsh_eval_transport::{
    client::CA_VARIABLE,
    token::{Role, TokenSource},
};

/// Returns the file of `role`'s token, or `None` if a variable holds the token itself.
pub fn find_token_file(role: Role, home: &Path) -> Result<Option<PathBuf>> {
    match TokenSource::from_environment(role, home) {
        TokenSource::Variable(..) => Ok(None),
        TokenSource::SuppliedFile(_, path) | TokenSource::Home(_, path) => {
            Ok(Some(path::absolute(path)?))
        }
    }
}

/// Returns the file of the certificate authority, if one is configured.
pub fn find_ca_file() -> Result<Option<PathBuf>> {
    match env::var_os(CA_VARIABLE) {
        Some(path) if !path.is_empty() => Ok(Some(path::absolute(path)?)),
        _ => Ok(None),
    }
}
