//! `dsh-eval conditions new`

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use dsh_eval_core::text::trim_non_blank;
use dsh_eval_proto::v1::{CreateConditionRequest, Document, NewCondition, SkillFile};
use walkdir::{WalkDir, os::unix::MetadataExt};

use super::library::format_conditions;
use crate::{client::Session, documents::read_document};

/// The total size of a condition's skills, which must fit in one request.
const MAX_SKILL_BYTES: u64 = 3 << 20;
const OWNER_EXECUTE_BIT: u32 = 0o100;

/// The arguments of `dsh-eval conditions new`.
#[derive(clap::Args)]
pub struct NewOptions {
    /// The new condition's id
    id: String,
    /// The condition to copy
    #[arg(long, value_name = "ID")]
    from: Option<String>,
    /// The harness, which is the program that runs as the subject
    #[arg(long, value_name = "NAME", required_unless_present = "from")]
    harness: Option<String>,
    /// The model that the harness is asked to use
    #[arg(long, value_parser = parse_non_blank)]
    model: Option<String>,
    /// The URL at which the model is served
    #[arg(long, value_name = "URL", value_parser = parse_non_blank)]
    endpoint: Option<String>,
    /// The reasoning effort
    #[arg(long, visible_alias = "reasoning", value_parser = parse_non_blank)]
    effort: Option<String>,
    /// The harness's permission mode
    #[arg(long, value_name = "MODE", value_parser = parse_non_blank)]
    permissions: Option<String>,
    /// The harness's preset
    #[arg(long, value_name = "NAME", value_parser = parse_non_blank)]
    preset: Option<String>,
    /// The scope, which selects one of the harness's homes
    #[arg(long, value_name = "NAME", value_parser = parse_non_blank)]
    scope: Option<String>,
    /// A variable of the service's environment to pass to the subject, such as an API key
    #[arg(long = "env", value_name = "NAME")]
    env_keys: Vec<String>,
    /// Instructions that the harness reads as its own AGENTS.md or CLAUDE.md
    #[arg(long, value_name = "FILE")]
    instructions: Option<PathBuf>,
    /// A skill's directory, which contains its SKILL.md
    #[arg(long = "skill", value_name = "DIR")]
    skills: Vec<PathBuf>,
    /// A file of MCP servers, in the form {"mcpServers": {…}}
    #[arg(long, value_name = "FILE")]
    mcp_config: Option<PathBuf>,
    /// Add the settings that the condition needs to run in a container
    #[arg(long)]
    container: bool,
}

/// Creates a condition in the library, and prints it.
pub async fn create_condition(session: &Session, options: NewOptions) -> Result<()> {
    ensure!(
        !options.env_keys.iter().any(|key| is_variable_value(key)),
        "--env was given a variable's value: give its name, without the $"
    );

    let request = CreateConditionRequest {
        condition: Some(NewCondition {
            id: options.id,
            from: options.from.unwrap_or_default(),
            harness: options.harness,
            model: options.model,
            endpoint: options.endpoint,
            reasoning: options.effort,
            permissions: options.permissions,
            preset: options.preset,
            scope: options.scope,
        }),
        env_keys: options.env_keys,
        instructions: read_optional_document(options.instructions.as_deref())?,
        skills: read_skills(&options.skills)?,
        mcp_config: read_optional_document(options.mcp_config.as_deref())?,
        container: options.container,
    };
    let response = session.call_method(request).await?;
    session.output.print_message(&response, |response| {
        format_conditions(response.condition.as_slice())
    });
    Ok(())
}

/// Refuses a blank value. Otherwise an unset shell variable would select the default, which could
/// send a key to another provider.
fn parse_non_blank(value: &str) -> Result<String, &'static str> {
    match trim_non_blank(value) {
        Some(trimmed) => Ok(trimmed.to_owned()),
        None => Err("it is empty; leave the flag out for the default"),
    }
}

/// Detects `--env $KEY`, where the shell has substituted the secret for its name.
fn is_variable_value(argument: &str) -> bool {
    env::var_os(argument).is_none() && env::vars_os().any(|(_, value)| value == argument)
}

fn read_optional_document(path: Option<&Path>) -> Result<Option<Document>> {
    path.map(read_document).transpose()
}

/// Reads the files of each skill, with paths that begin with its directory's name. Symbolic links
/// are followed, since a skill is often installed as one.
fn read_skills(directories: &[PathBuf]) -> Result<Vec<SkillFile>> {
    let mut files = Vec::new();
    let mut total_bytes = 0;
    for directory in directories {
        let skill_root = resolve_skill_root(directory)?;
        let base_directory = skill_root.parent().unwrap_or(&skill_root);
        let entries = WalkDir::new(&skill_root)
            .follow_links(true)
            .into_iter()
            .filter_entry(|entry| entry.file_name() != ".git");

        for entry in entries {
            let entry = entry?;
            let metadata = entry.metadata()?;
            if !metadata.is_file() {
                continue;
            }

            total_bytes += metadata.len();
            ensure!(
                total_bytes <= MAX_SKILL_BYTES,
                "the skills are larger than the limit of {} MiB",
                MAX_SKILL_BYTES >> 20
            );
            let relative_path = entry.path().strip_prefix(base_directory)?;
            files.push(SkillFile {
                path: relative_path.to_string_lossy().into_owned(),
                content: fs::read(entry.path())?,
                executable: metadata.mode() & OWNER_EXECUTE_BIT != 0,
            });
        }
    }
    Ok(files)
}

fn resolve_skill_root(directory: &Path) -> Result<PathBuf> {
    match directory.canonicalize() {
        Ok(root) if root.join("SKILL.md").is_file() => Ok(root),
        _ => bail!("{} is not a directory with a SKILL.md", directory.display()),
    }
}
