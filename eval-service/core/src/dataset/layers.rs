//! The files of a set or an item, sorted into layers.

use std::collections::BTreeMap;

use super::{
    descriptor::{VERIFY, VISIBLE},
    tree_file::TreeFile,
};
use crate::{contract::diagnostic::Diagnostic, files::blob::FileMode, text::quote_text};

const UNSUPPORTED_PROBE_EXTENSIONS: [&str; 6] = [".py", ".js", ".cjs", ".ts", ".bash", ".rb"];

/// Files by layer, then by their name within the layer.
#[derive(Debug, Default)]
pub struct Layers(BTreeMap<String, BTreeMap<String, TreeFile>>);

impl Layers {
    /// The files of a layer with their names, sorted.
    pub fn iter_files(&self, layer: &str) -> impl Iterator<Item = (&str, &TreeFile)> {
        let files = self.0.get(layer).into_iter().flatten();
        files.map(|(name, file)| (name.as_str(), file))
    }

    pub fn find_file(&self, layer: &str, name: &str) -> Option<&TreeFile> {
        self.0.get(layer)?.get(name)
    }

    /// The file called `<stem>.yml` or `<stem>.yaml`, in any letter case, with the shortest path.
    pub fn find_nearest_yaml(&self, layer: &str, stem: &str) -> Option<&TreeFile> {
        let has_stem = |name: &str| {
            let file_name = name.rsplit('/').next().unwrap_or(name);
            file_name
                .rsplit_once('.')
                .is_some_and(|(actual, _)| actual.eq_ignore_ascii_case(stem))
        };
        self.iter_files(layer)
            .filter(|(name, _)| dsh_eval_document::is_yaml(name) && has_stem(name))
            .min_by_key(|(name, _)| name.len())
            .map(|(_, file)| file)
    }

    /// The files in a `probes` directory that look like programs, but are not run.
    pub fn iter_ignored_probes(&self) -> impl Iterator<Item = &TreeFile> {
        let is_ignored = |name: &str| {
            is_in_probe_directory(name)
                && UNSUPPORTED_PROBE_EXTENSIONS
                    .iter()
                    .any(|extension| name.ends_with(extension))
        };
        self.iter_files(VERIFY)
            .filter(move |(name, _)| is_ignored(name))
            .map(|(_, file)| file)
    }

    /// Returns false if the layer already has a file of this name.
    pub(super) fn insert_file(&mut self, layer: &str, name: &str, file: TreeFile) -> bool {
        let files = self.0.entry(layer.into()).or_default();
        files.insert(name.into(), file).is_none()
    }

    /// The layer that holds `file` under `name`.
    pub(super) fn find_layer(&self, name: &str, file: &TreeFile) -> Option<&str> {
        let (layer, _) = self.0.iter().find(|(_, files)| {
            files
                .get(name)
                .is_some_and(|existing| existing.path == file.path)
        })?;
        Some(layer)
    }

    /// An error for each file that a cell needs but that cannot be copied.
    pub(super) fn check_file_modes(&self) -> Vec<Diagnostic> {
        let mut errors = Vec::new();
        for (_, file) in self.iter_files(VISIBLE).chain(self.iter_files(VERIFY)) {
            if file.mode == FileMode::Unusable {
                let message = format!(
                    "{} is a submodule or has an unusable name, so it cannot be copied",
                    quote_text(&file.path)
                );
                errors.push(Diagnostic::new("DATASET_FILE_UNUSABLE", message));
            }
        }
        errors
    }
}

/// Whether a file of the verify layer is run as a probe.
pub fn is_probe(name: &str) -> bool {
    let extension = name
        .rsplit_once('.')
        .map(|(_, extension)| extension.to_ascii_lowercase());
    is_in_probe_directory(name) && matches!(extension.as_deref(), Some("sh" | "mjs"))
}

fn is_in_probe_directory(name: &str) -> bool {
    name.rsplit('/').nth(1) == Some("probes")
}
