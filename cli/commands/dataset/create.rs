//! `dsh-eval dataset init` and `import`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use dsh_eval_core::{
    contract::ids::{ID_RULE, is_id},
    text::format_count,
};
use serde_json::json;

use super::registry::{self, AddOptions};
use crate::{
    authoring::{
        self, CheckKind, ImportSummary, ManifestOptions, STARTER_MANIFEST, SetBuilder, TableOptions,
    },
    client::Session,
    terminal::{self, OutputFormat},
};

const TABLE_HEADING: &str = "From a table";
const GIT_HEADING: &str = "From git";

/// The arguments of `dsh-eval dataset init`.
#[derive(clap::Args)]
pub struct InitOptions {
    /// The directory to create
    #[arg(value_name = "DIR")]
    output_directory: PathBuf,
    #[command(flatten)]
    names: SetNames,
}

/// The arguments of `dsh-eval dataset import`.
#[derive(clap::Args)]
pub struct ImportOptions {
    /// A table of tasks, in CSV or JSON lines
    #[arg(required_unless_present = "git", conflicts_with = "git")]
    file: Option<PathBuf>,
    /// The directory to create
    #[arg(long = "out", value_name = "DIR")]
    output_directory: PathBuf,
    #[command(flatten)]
    names: SetNames,
    /// A shell command that must succeed in the workspace. For a table, the column that holds it
    #[arg(long, value_name = "COMMAND|COLUMN", conflicts_with = "expected")]
    test: Option<String>,
    /// The timeout of the test command, in seconds [default: 600]
    #[arg(long, value_name = "N", requires = "test")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    test_seconds: Option<u32>,
    /// A shell command that prepares each workspace once, such as "npm ci"
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// The column of the task's text
    #[arg(long, value_name = "COLUMN", help_heading = TABLE_HEADING)]
    #[arg(default_value = "prompt", conflicts_with = "git")]
    prompt: String,
    /// The column of the answer that the reply must equal
    #[arg(long, value_name = "COLUMN", help_heading = TABLE_HEADING, default_value = "expected")]
    expected: String,
    /// The column of the task's id [default: id, if there is one]
    #[arg(long, value_name = "COLUMN", help_heading = TABLE_HEADING, conflicts_with = "git")]
    id: Option<String>,
    /// The column that groups related tasks [default: cluster, if there is one]
    #[arg(long, value_name = "COLUMN", help_heading = TABLE_HEADING, conflicts_with = "git")]
    cluster: Option<String>,
    /// A repository whose commits become tasks. It is never modified
    #[arg(long, value_name = "REPO", help_heading = GIT_HEADING)]
    #[arg(requires_all = ["commits", "test"])]
    git: Option<PathBuf>,
    /// Commits, or ranges such as v1.0..main
    #[arg(long, value_name = "REV", help_heading = GIT_HEADING, requires = "git")]
    #[arg(num_args = 1.., value_delimiter = ',')]
    commits: Vec<String>,
    /// Patterns that select the test files, as in .gitignore [default: the conventional names]
    #[arg(long, value_name = "PATTERN", help_heading = GIT_HEADING, requires = "git")]
    #[arg(num_args = 1..)]
    tests: Vec<String>,
}

/// Creates a repository with the starter tasks.
pub async fn init_set(session: &Session, options: InitOptions) -> Result<()> {
    let directory = &options.output_directory;
    check_registration_id(session, &options.names).await?;

    let mut builder = SetBuilder::new(directory, &options.names.set_name, &STARTER_MANIFEST)?;
    let summary = authoring::add_starter_tasks(&mut builder)?;
    builder.commit_set()?;
    register_and_report(session, directory, &options.names, &summary).await
}

/// Creates a repository with tasks from a table or from commits.
pub async fn import_set(session: &Session, options: ImportOptions) -> Result<()> {
    let directory = &options.output_directory;
    let source = options.git.as_ref().or(options.file.as_ref());
    let source = source.context("name a table, or --git")?;
    check_registration_id(session, &options.names).await?;

    let manifest = options.to_manifest_options();
    let mut builder = SetBuilder::new(directory, &options.names.set_name, &manifest)?;
    let result = if options.git.is_some() {
        authoring::import_commits(&mut builder, source, &options.commits, &options.tests)
    } else {
        authoring::import_table(&mut builder, source, &options.to_table_options())
    };
    let summary = result.with_context(|| format!("import {}", source.display()))?;
    builder.commit_set()?;
    register_and_report(session, directory, &options.names, &summary).await
}

#[derive(clap::Args)]
struct SetNames {
    /// The set's name
    #[arg(long = "set", value_name = "SET", default_value = "tasks")]
    set_name: String,
    /// Also register the new repository, under this id
    #[arg(long = "add", value_name = "ID")]
    registration_id: Option<String>,
}

impl ImportOptions {
    fn to_manifest_options(&self) -> ManifestOptions<'_> {
        // For a table, `--test` names a column, and each task has its own command.
        let test_command = match self.git {
            Some(_) => self.test.as_deref(),
            None => None,
        };
        ManifestOptions {
            setup_command: self.setup.as_deref(),
            test_command,
            test_seconds: self.test_seconds,
        }
    }

    fn to_table_options(&self) -> TableOptions<'_> {
        let (check_column, check_kind) = match &self.test {
            Some(test_column) => (test_column, CheckKind::TestCommand),
            None => (&self.expected, CheckKind::ExpectedAnswer),
        };
        TableOptions {
            prompt_column: &self.prompt,
            check_column,
            check_kind,
            id_column: self.id.as_deref(),
            cluster_column: self.cluster.as_deref(),
        }
    }
}

/// Fails before anything is written if the registration would be refused, so that the user can
/// repeat the command with the same output directory.
async fn check_registration_id(session: &Session, names: &SetNames) -> Result<()> {
    let Some(id) = &names.registration_id else {
        return Ok(());
    };
    ensure!(is_id(id), "{id:?} is not an id: {ID_RULE}");

    for existing_id in registry::fetch_registration_ids(session).await? {
        ensure!(
            !existing_id.eq_ignore_ascii_case(id),
            "a dataset is already registered as {id}"
        );
    }
    Ok(())
}

/// Registers the new repository if `--add` was passed, and prints the result.
async fn register_and_report(
    session: &Session,
    directory: &Path,
    names: &SetNames,
    summary: &ImportSummary,
) -> Result<()> {
    let directory = directory.to_string_lossy();
    let set_name = &names.set_name;
    let next_step = match &names.registration_id {
        Some(id) => {
            let options = AddOptions {
                id: id.clone(),
                repository: directory.to_string(),
                branch: None,
            };
            registry::register_repository(session, options).await?;
            format!(
                "Drafts name it {id}/{set_name}. Try its tasks with: dsh-eval dataset check {id}"
            )
        }
        None => format!("Register it with: dsh-eval dataset add ID {directory}"),
    };

    if session.output == OutputFormat::Text {
        for note in &summary.notes {
            terminal::eprint_line(note);
        }
    }
    let json = json!({
        "folder": directory,
        "set": set_name,
        "tasks": summary.task_count,
        "notes": summary.notes,
        "registration": names.registration_id,
    });
    let tasks = format_count(summary.task_count, "task");
    let text = format!("Wrote {tasks} as the set {set_name}. {next_step}");
    session.output.print_result(&json, &text);
    Ok(())
}
