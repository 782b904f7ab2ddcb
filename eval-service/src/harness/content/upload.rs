//! Validates and stores the content that is uploaded with a new condition.

use std::path::{Component, Path};

use dsh_eval_core::{
    contract::{
        hash::hash_document,
        ids::require_id,
        json::{get_or_insert_path, to_json_file},
    },
    error::{Error, Result},
    files::blob::{FileMode, StoredFile},
    reason::Reason,
};
use dsh_eval_document as document;
use serde_json::Value;

use super::{
    layout::{HASH_PREFIX, MCP_FILE, SKILLS_DIRECTORY},
    mcp::parse_servers,
};
use crate::store::{Db, Store, blobs::StagedBlob, format::encode_files};

/// The files that are uploaded with a new condition.
#[derive(Default)]
pub struct ContentFiles {
    pub instructions: Option<NamedFile>,
    pub skills: Vec<SkillFile>,
    pub mcp_config: Option<NamedFile>,
}

/// An uploaded file.
#[derive(Debug)]
pub struct NamedFile {
    /// Its extension selects the parser, and error messages quote it.
    pub name: String,
    pub content: Vec<u8>,
}

/// One file of a skill.
#[derive(Debug)]
pub struct SkillFile {
    /// A relative path whose first component is the name of the skill.
    pub path: String,
    pub content: Vec<u8>,
    pub executable: bool,
}

/// Uploaded content that is valid and staged, but not yet committed to the store.
#[derive(Default)]
pub struct StagedContent {
    instructions: Option<StagedFile>,
    /// The skills' files and the MCP configuration.
    pack: Vec<StagedFile>,
}

struct StagedFile {
    file: StoredFile,
    content: StagedBlob,
}

impl StagedContent {
    /// Validates and stages `files`.
    pub fn from_files(store: &Store, files: &ContentFiles) -> Result<Self> {
        let mut staged = Self::default();
        if let Some(file) = &files.instructions {
            let text = document::decode_text(&file.content).map_err(|cause| {
                Error::invalid_argument(
                    Reason::InstructionsInvalid,
                    format!("{} {cause}", file.name),
                )
            })?;
            let file = stage_file(store, "instructions", text.as_bytes(), FileMode::Plain)?;
            staged.instructions = Some(file);
        }
        for file in &files.skills {
            require_valid_skill(file, &files.skills)?;
            let path = format!("{SKILLS_DIRECTORY}/{}", file.path);
            let mode = if file.executable {
                FileMode::Executable
            } else {
                FileMode::Plain
            };
            staged
                .pack
                .push(stage_file(store, &path, &file.content, mode)?);
        }
        if let Some(file) = &files.mcp_config {
            let servers = parse_servers(&file.name, &file.content).map_err(|cause| {
                Error::invalid_argument(Reason::McpConfigInvalid, format!("{} {cause}", file.name))
            })?;
            staged.pack.push(stage_file(
                store,
                MCP_FILE,
                &to_json_file(&servers),
                FileMode::Plain,
            )?);
        }
        Ok(staged)
    }

    /// Commits the content, and writes its hashes into `declaration`. The new pack extends the one
    /// that `declaration` names, and a new skill replaces the skill of the same name.
    pub fn attach_to(self, db: &Db, declaration: &mut Value) -> Result<()> {
        if let Some(StagedFile { file, content }) = self.instructions {
            let name = format!("{HASH_PREFIX}{}", content.blob.sha);
            db.insert_blob(&content)?;
            db.put_content(&name, &[file])?;
            declaration["instructions"] = name.into();
        }
        if self.pack.is_empty() {
            return Ok(());
        }

        let mut pack = match declaration["skills"]["pack"].as_str() {
            Some(name) => db.find_content(name)?.unwrap_or_default(),
            None => Vec::new(),
        };
        pack.retain(|old| {
            !self
                .pack
                .iter()
                .any(|new| is_same_pack_entry(&new.file, old))
        });
        for StagedFile { file, content } in self.pack {
            db.insert_blob(&content)?;
            pack.push(file);
        }
        pack.sort_by(|left, right| left.path.cmp(&right.path));
        pack.dedup_by(|later, earlier| later.path == earlier.path);

        let name = format!("{HASH_PREFIX}{}", hash_document(&encode_files(&pack)));
        db.put_content(&name, &pack)?;
        *get_or_insert_path(declaration, "skills.pack") = name.into();
        Ok(())
    }
}

fn stage_file(store: &Store, path: &str, bytes: &[u8], mode: FileMode) -> Result<StagedFile> {
    let content = store.blobs.stage_content(bytes)?;
    let file = StoredFile {
        path: path.into(),
        blob: content.blob.clone(),
        mode,
    };
    Ok(StagedFile { file, content })
}

/// Refuses `file` unless it is in a skill's directory, and `all_files` has that skill's `SKILL.md`.
fn require_valid_skill(file: &SkillFile, all_files: &[SkillFile]) -> Result<()> {
    let mut components = Path::new(&file.path).components();
    let is_plain_path = components.all(|component| matches!(component, Component::Normal(_)));
    let skill_name = match file.path.split_once('/') {
        Some((name, _)) if is_plain_path => name,
        _ => "",
    };
    require_id("the skill's directory", skill_name)?;

    let manifest_path = format!("{skill_name}/SKILL.md");
    if !all_files.iter().any(|other| other.path == manifest_path) {
        let message =
            format!("the skill {skill_name} has no SKILL.md, so no harness would load it");
        return Err(Error::invalid_argument(Reason::SkillInvalid, message));
    }
    Ok(())
}

/// Whether both files belong to the same skill, or both are the MCP configuration.
fn is_same_pack_entry(left: &StoredFile, right: &StoredFile) -> bool {
    left.path
        .split('/')
        .take(2)
        .eq(right.path.split('/').take(2))
}
