//! Synchronizes the login files of a scoped home with their copies in each cell.
//!
//! Refreshing a token often revokes the old one. A refresh in one cell is therefore copied to the
//! scoped home at once, and from there to the other cells.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    fs,
    io::{self, Write},
    path::Path,
};

use dsh_eval_core::files::scrub::Scrubber;
use dsh_eval_sandbox::Mirror;
use serde_json::Value;
use tempfile::NamedTempFile;

/// A shorter string in a login file is a setting, not a token.
const MIN_TOKEN_BYTES: usize = 24;

/// Synchronizes the login files of one sandbox.
pub struct LoginMirror<'a> {
    scoped_home: &'a Path,
    files: &'a [String],
    /// Receives every token of either copy.
    scrubber: &'a Scrubber,
    /// The content of each file when both copies were last equal.
    synchronized: RefCell<HashMap<String, Vec<u8>>>,
    was_refreshed_elsewhere: Cell<bool>,
}

impl<'a> LoginMirror<'a> {
    pub fn new(scoped_home: &'a Path, files: &'a [String], scrubber: &'a Scrubber) -> Self {
        Self {
            scoped_home,
            files,
            scrubber,
            synchronized: RefCell::default(),
            was_refreshed_elsewhere: Cell::default(),
        }
    }

    /// Whether another cell has refreshed the login since the last call.
    pub fn take_refresh_flag(&self) -> bool {
        self.was_refreshed_elsewhere.take()
    }

    fn register_tokens(&self, file: &str, content: &[u8]) {
        self.scrubber
            .add_secrets(&find_tokens(file.into(), &parse_login(content)));
    }

    fn write_atomically(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let mut file = NamedTempFile::new_in(path.parent().unwrap_or(self.scoped_home))?;
        file.write_all(content)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    }
}

impl Mirror for LoginMirror<'_> {
    fn list_files(&self) -> &[String] {
        self.files
    }

    fn exchange_file(&self, file: &str, sandbox_copy: Option<&[u8]>) -> Option<Vec<u8>> {
        self.register_tokens(file, sandbox_copy.unwrap_or_default());
        let path = self.scoped_home.join(file);
        let home_copy = fs::read(&path).ok()?;

        let mut synchronized = self.synchronized.borrow_mut();
        if synchronized.get(file) != Some(&home_copy) {
            self.register_tokens(file, &home_copy);
            let previous = synchronized.insert(file.into(), home_copy.clone());
            self.was_refreshed_elsewhere.set(previous.is_some());
            return Some(home_copy);
        }

        if let Some(sandbox_copy) = sandbox_copy
            && sandbox_copy != home_copy
            && is_refresh(&home_copy, sandbox_copy)
            && self.write_atomically(&path, sandbox_copy).is_ok()
        {
            synchronized.insert(file.into(), sandbox_copy.into());
        }
        None
    }
}

/// Whether `new` may replace `old`. A file that is partly written, emptied by a logout or
/// overwritten by the subject may not.
fn is_refresh(old: &[u8], new: &[u8]) -> bool {
    let old = parse_login(old);
    old.is_object() && preserves_structure(&old, &parse_login(new))
}

/// Whether every object and every non-empty string in `old` has a counterpart in `new`.
fn preserves_structure(old: &Value, new: &Value) -> bool {
    match old {
        Value::Object(members) => {
            new.is_object()
                && members
                    .iter()
                    .all(|(key, member)| preserves_structure(member, &new[key]))
        }
        Value::String(text) => text.is_empty() || new.as_str().is_some_and(|text| !text.is_empty()),
        _ => true,
    }
}

/// The tokens in `value`, each named by its path below `name`.
fn find_tokens(name: String, value: &Value) -> Vec<(String, String)> {
    match value {
        Value::String(token) if token.len() >= MIN_TOKEN_BYTES => vec![(name, token.clone())],
        Value::Object(members) => members
            .iter()
            .flat_map(|(key, member)| find_tokens(format!("{name}.{key}"), member))
            .collect(),
        _ => Vec::new(),
    }
}

/// Returns null for invalid JSON.
fn parse_login(content: &[u8]) -> Value {
    serde_json::from_slice(content).unwrap_or_default()
}
