//! Writes a set of tasks as a new git repository.

use std::{
    fs,
    path::{self, Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use dsh_eval_core::contract::ids::{ID_RULE, is_id};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::git;

const TEMPORARY_REFERENCE: &str = "refs/temporary";

/// `git fast-import` searches a directory linearly, so the temporary commit spreads its files over
/// directories of this size.
const FILES_PER_DIRECTORY: usize = 1000;

/// The optional settings of a set's `manifest.yml`.
pub struct ManifestOptions<'a> {
    pub setup_command: Option<&'a str>,
    pub test_command: Option<&'a str>,
    pub test_seconds: Option<u32>,
}

/// What an import added to a set.
pub struct ImportSummary {
    pub task_count: usize,
    /// Messages about the commits that were skipped and the tasks that are incomplete.
    pub notes: Vec<String>,
}

/// Builds a repository with one set in a temporary directory. Dropping the builder before
/// [`SetBuilder::commit_set`] deletes that directory.
pub struct SetBuilder {
    staging_directory: TempDir,
    output_directory: PathBuf,
    set_name: String,
    /// A `git fast-import` command for each file that has been written.
    file_commands: Vec<u8>,
    file_count: usize,
}

impl SetBuilder {
    /// Starts a repository that will be moved to `output_directory`, which must not exist.
    pub fn new(
        output_directory: &Path,
        set_name: &str,
        manifest: &ManifestOptions,
    ) -> Result<Self> {
        ensure!(
            is_id(set_name),
            "the set's name {set_name:?} is not an id: {ID_RULE}"
        );
        ensure!(
            !output_directory.exists(),
            "{} already exists: name a new directory",
            output_directory.display()
        );

        let absolute_path = path::absolute(output_directory)?;
        let parent_directory = absolute_path.parent().context("name a new directory")?;
        fs::create_dir_all(parent_directory)?;
        let mut builder = Self {
            staging_directory: tempfile::tempdir_in(parent_directory)?,
            output_directory: output_directory.into(),
            set_name: set_name.into(),
            file_commands: Vec::new(),
            file_count: 0,
        };

        let descriptor = json!({
            "id": set_name,
            "layers": [
                {"name": "visible"},
                {"name": "verify", "modelFacing": false},
                {"name": "grading", "modelFacing": false},
            ],
        });
        builder.write_text("dataset.json", &format!("{descriptor:#}"))?;
        builder.write_text("manifest.yml", &format_manifest(manifest)?)?;

        let arguments = ["init", "--quiet", "--initial-branch=main"];
        git::run_isolated(&builder.get_repository_path(), &arguments, &[])?;
        Ok(builder)
    }

    /// Returns the path of the repository while it is being built.
    pub fn get_repository_path(&self) -> PathBuf {
        self.staging_directory.path().join("new")
    }

    /// Writes `text`, ending in exactly one newline, to `path` within the set.
    pub fn write_text(&mut self, path: &str, text: &str) -> Result<()> {
        self.write_bytes(path, format!("{}\n", text.trim_end()).as_bytes())
    }

    /// Writes `content` to `path` within the set.
    pub fn write_bytes(&mut self, path: &str, content: &[u8]) -> Result<()> {
        let command = format!(
            "M 100644 inline {}/{path}\ndata {}\n",
            self.file_count / FILES_PER_DIRECTORY,
            content.len()
        );
        self.file_commands.extend_from_slice(command.as_bytes());
        self.file_commands.extend_from_slice(content);
        self.file_count += 1;

        let set_directory = self
            .get_repository_path()
            .join("datasets")
            .join(&self.set_name);
        let file_path = set_directory.join(path);
        fs::create_dir_all(file_path.parent().unwrap_or(&set_directory))?;
        Ok(fs::write(file_path, content)?)
    }

    /// Writes a task's prompt, and the non-null members of `metadata`, if any, as its `item.json`.
    pub fn write_task(&mut self, id: &str, prompt: &str, mut metadata: Value) -> Result<()> {
        self.write_text(&format!("items/{id}/visible/task.md"), prompt)?;

        if let Some(members) = metadata.as_object_mut() {
            members.retain(|_, value| !value.is_null());
            if members.is_empty() {
                return Ok(());
            }
        }
        self.write_text(&format!("items/{id}/item.json"), &format!("{metadata:#}"))
    }

    /// Commits the files, and moves the repository to the output directory.
    pub fn commit_set(self) -> Result<()> {
        let repository = self.get_repository_path();
        let run_git = |arguments: &[&str]| git::run_isolated(&repository, arguments, &[]);

        // `git add` writes a loose file for each new object, which is slow. A temporary commit
        // first stores the same objects in one pack.
        git::import_commit(&repository, TEMPORARY_REFERENCE, "", &self.file_commands)?;
        run_git(&["update-ref", "-d", TEMPORARY_REFERENCE])?;

        run_git(&["add", "--force", "--all"])?;
        run_git(&["commit", "--quiet", "--message=Add tasks"])?;
        // Repacking drops the unreachable objects.
        run_git(&["repack", "-a", "-d", "-q"])?;
        Ok(fs::rename(&repository, &self.output_directory)?)
    }
}

fn format_manifest(options: &ManifestOptions) -> Result<String> {
    let mut manifest = String::from("stages:\n  - id: solve\n");
    let commands = [
        ("setup", options.setup_command),
        ("test_command", options.test_command),
    ];
    for (key, command) in commands {
        if let Some(command) = command {
            ensure!(!command.trim().is_empty(), "the {key} is blank");
            // A JSON string is also a YAML string.
            manifest += &format!("{key}: {}\n", json!(command));
        }
    }

    if let Some(seconds) = options.test_seconds {
        manifest += &format!("test_seconds: {seconds}\n");
    }
    Ok(manifest)
}
