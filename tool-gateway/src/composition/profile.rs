//! Composing the tree of rows from its layers. In order: the shipped rows, a profile's presets, its
//! bundles, its patch, and then the `--patch` files.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use dsh_eval_document as document;
use serde_json::{Value, json};

use super::{
    patch::{self, ConfigValidator},
    plugin::PluginLoader,
    row::{PRESET_PLUGIN, Row, RowKind},
    watched_files::WatchedFiles,
    yaml::YamlFile,
};

const PRESET_DIRECTORIES: [&str; 2] = ["presets", ".agent-presets"];

/// The command-line options that select the rows.
#[derive(Clone, clap::Args)]
pub struct ProfileOptions {
    /// The preset that stdio and the agent token get
    #[arg(long, value_name = "ID", default_value = "eval")]
    pub preset: String,
    /// A directory with package.json, cordis.patch.yml and presets/, each of them optional
    #[arg(long, value_name = "DIR")]
    profile: Option<PathBuf>,
    /// A YAML list of changes to the rows; later files win
    #[arg(long, value_name = "FILE")]
    patch: Vec<PathBuf>,
}

impl ProfileOptions {
    /// Reads every layer, and adds the paths that it depends on to `watched_files`.
    pub fn compose_rows(
        &self,
        loader: &dyn PluginLoader,
        watched_files: &mut WatchedFiles,
    ) -> Result<Vec<Row>> {
        let validate_config = |name: &str, config: &Value| loader.validate_config(name, config);

        let mut rows = Vec::new();
        let base = YamlFile::from_bytes("base.yml".as_ref(), include_bytes!("base.yml"))?;
        patch::apply_patch(&mut rows, &base, &validate_config)?;

        let mut patch_files = Vec::new();
        if let Some(profile) = &self.profile {
            watched_files.watch_path(profile);
            ensure!(
                profile.is_dir(),
                "the profile {} is not a directory",
                profile.display()
            );
            for preset in read_presets(profile, &validate_config, watched_files)? {
                rows.retain(|row| row.preset_id() != preset.preset_id());
                rows.push(preset);
            }

            patch_files = list_bundle_patches(profile, watched_files)?;
            let profile_patch = profile.join("cordis.patch.yml");
            if watched_files.watch_path(&profile_patch) {
                patch_files.push(profile_patch);
            }
        }

        for path in patch_files.iter().chain(&self.patch) {
            let patch = read_yaml(path, watched_files)?;
            patch::apply_patch(&mut rows, &patch, &validate_config)?;
        }

        let preset_ids: Vec<&str> = rows.iter().filter_map(Row::preset_id).collect();
        ensure!(
            preset_ids.contains(&self.preset.as_str()),
            "there is no preset {:?}; there are: {}",
            self.preset,
            preset_ids.join(", ")
        );
        Ok(rows)
    }
}

/// Reads one preset from each directory that has an `agent.cordis.yml`.
fn read_presets(
    profile: &Path,
    validate_config: ConfigValidator,
    watched_files: &mut WatchedFiles,
) -> Result<Vec<Row>> {
    let mut presets = Vec::new();
    for name in PRESET_DIRECTORIES {
        let parent_directory = profile.join(name);
        watched_files.watch_path(&parent_directory);

        for directory in list_sorted_entries(&parent_directory) {
            let path = directory.join("agent.cordis.yml");
            if !watched_files.watch_path(&path) {
                continue;
            }
            let file = read_yaml(&path, watched_files)?;
            let id = directory.file_name().unwrap_or_default().to_string_lossy();
            presets.push(Row {
                id: format!("preset-{id}"),
                name: PRESET_PLUGIN.into(),
                kind: RowKind::Preset,
                config: json!({"id": id}),
                children: patch::parse_rows(&file, validate_config)?,
                ..Row::default()
            });
        }
    }
    Ok(presets)
}

/// An unreadable directory has no entries.
fn list_sorted_entries(directory: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(directory) else {
        return Vec::new();
    };
    let mut paths: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Lists the patch file of each bundle that the profile's `package.json` names, in order.
fn list_bundle_patches(profile: &Path, watched_files: &mut WatchedFiles) -> Result<Vec<PathBuf>> {
    let package_path = profile.join("package.json");
    if !watched_files.watch_path(&package_path) {
        return Ok(Vec::new());
    }

    let package = read_json(&package_path, watched_files)?;
    let bundles = package["dsh"]["profile"]["bundles"].clone();
    let bundle_names: Option<Vec<String>> = serde_json::from_value(bundles).with_context(|| {
        format!(
            "in {}, dsh.profile.bundles must be a list of names",
            package_path.display()
        )
    })?;

    let mut patch_files = Vec::new();
    for name in bundle_names.unwrap_or_default() {
        let directory = if name.starts_with('.') {
            profile.join(&name)
        } else {
            profile.join("node_modules").join(&name)
        };
        let bundle_package = read_json(&directory.join("package.json"), watched_files)
            .with_context(|| format!("{} names the bundle {name}", package_path.display()))?;
        let Some(patch_file) = bundle_package["dsh"]["bundle"]["patch"].as_str() else {
            bail!("{name} is no bundle: its package.json has no dsh.bundle.patch");
        };
        patch_files.push(directory.join(patch_file));
    }
    Ok(patch_files)
}

fn read_yaml(path: &Path, watched_files: &mut WatchedFiles) -> Result<YamlFile> {
    YamlFile::from_bytes(path, &watched_files.read_file(path)?)
}

fn read_json(path: &Path, watched_files: &mut WatchedFiles) -> Result<Value> {
    let bytes = watched_files.read_file(path)?;
    document::parse_json(&bytes).map_err(|error| anyhow!("{} {error}", path.display()))
}
