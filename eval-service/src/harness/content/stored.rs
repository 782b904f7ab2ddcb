//! Loads the content that a condition names.

use std::collections::BTreeMap;

use dsh_eval_core::{
    contract::condition::Condition,
    error::{Error, Result},
    files::blob::StoredFile,
    reason::Reason,
    text::quote_text,
};

use super::{
    layout::{HASH_PREFIX, MCP_FILE, NO_INSTRUCTIONS},
    mcp::McpServer,
};
use crate::store::{Db, Store};

/// The content that a condition's `instructions` and `skills.pack` refer to.
#[derive(Default)]
pub struct Content {
    pub instructions: Option<Vec<u8>>,
    /// Each path is relative to the harness's home directory.
    pub skills: Vec<StoredFile>,
    pub servers: BTreeMap<String, McpServer>,
}

/// The stored files that a condition's `instructions` and `skills.pack` refer to.
#[derive(Default)]
pub struct StoredContent {
    /// `None` if `instructions` is not a hash.
    instructions: Option<StoredFile>,
    pack: Vec<StoredFile>,
}

impl Content {
    /// Reads the content of `condition`. In its servers, each `${NAME}` of `keys` is expanded.
    pub fn load(
        store: &Store,
        condition_id: &str,
        condition: &Condition,
        keys: &[(String, String)],
    ) -> Result<Self> {
        let stored = store.read(|db| StoredContent::load(db, condition_id, condition))?;
        let mut content = Self::default();
        if let Some(file) = stored.instructions {
            content.instructions = Some(store.read_blob(&file.blob)?);
        } else if condition.instructions != NO_INSTRUCTIONS {
            // A value that is not a hash is the text itself.
            content.instructions = Some(condition.instructions.clone().into());
        }

        for file in stored.pack {
            if file.path == MCP_FILE {
                content.servers = serde_json::from_slice(&store.read_blob(&file.blob)?)?;
            } else {
                content.skills.push(file);
            }
        }
        for server in content.servers.values_mut() {
            for (name, value) in keys {
                server.expand_variable(name, value);
            }
        }
        Ok(content)
    }

    /// The names of its skills and servers, which could identify the condition in an answer.
    pub fn list_names(&self) -> impl Iterator<Item = &str> {
        let skill_names = self
            .skills
            .iter()
            .filter_map(|file| file.path.split('/').nth(1));
        skill_names.chain(self.servers.keys().map(String::as_str))
    }
}

impl StoredContent {
    /// Looks up the files of `condition`. Refuses a hash that the store does not have.
    pub fn load(db: &Db, condition_id: &str, condition: &Condition) -> Result<Self> {
        let require_files = |field: &str, name: &str| {
            db.find_content(name)?.ok_or_else(|| {
                let message = format!(
                    "condition {condition_id}: {field} is {}, which names nothing in this home; \
                     make the condition with `dsh-eval conditions new` and --instructions, \
                     --skill or --mcp-config",
                    quote_text(name)
                );
                Error::failed_precondition(Reason::FieldUnreachable, message)
            })
        };
        let mut content = Self::default();
        if condition.instructions.starts_with(HASH_PREFIX) {
            let files = require_files("instructions", &condition.instructions)?;
            content.instructions = files.into_iter().next();
        }
        if let Some(name) = &condition.skills.pack {
            content.pack = require_files("skills.pack", name)?;
        }
        Ok(content)
    }
}
