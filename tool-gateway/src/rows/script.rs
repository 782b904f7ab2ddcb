//! A row whose plugin is a script.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, ensure};
use dsh_eval_document as document;
use serde_json::Value;
use url::Url;

use crate::{
    composition::{Plugin, Row, Services},
    registry::{Contribution, Tool},
    script::{MAX_SOURCE_BYTES, Script, Source},
};

const SCRIPT_EXTENSIONS: [&str; 4] = [".js", ".mjs", ".ts", ".mts"];

/// Registers the tools and prompt sections of a script.
pub struct ScriptPlugin {
    script: Arc<Script>,
    owner: String,
}

/// Returns the script that `row` names, by a path or a `file:` URL.
pub fn resolve_script_path(row: &Row) -> Option<PathBuf> {
    let lower_case_name = row.name.to_lowercase();
    let is_script = SCRIPT_EXTENSIONS
        .iter()
        .any(|extension| lower_case_name.ends_with(extension));
    if !is_script {
        return None;
    }

    if let Ok(url) = Url::parse(&row.name)
        && let Ok(path) = url.to_file_path()
    {
        return Some(path);
    }
    Some(row.base_directory.join(&row.name))
}

/// Reads the script at `path`. Errors give only its file name.
pub fn read_source(path: &Path, config: Value) -> Result<Source> {
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    let metadata = fs::metadata(path).with_context(|| format!("read {file_name}"))?;
    ensure!(
        metadata.len() <= MAX_SOURCE_BYTES as u64,
        "{file_name} is larger than the limit of {} MiB",
        MAX_SOURCE_BYTES >> 20
    );

    let bytes = fs::read(path).with_context(|| format!("read {file_name}"))?;
    let content = document::decode_text(&bytes).map_err(|error| anyhow!("{file_name} {error}"))?;
    Ok(Source {
        file_name: file_name.into_owned(),
        text: content.into_owned(),
        config,
        is_strict: false,
    })
}

impl ScriptPlugin {
    /// Loads `source`. The tools' owner is `owner`, else the name that the script exports, else
    /// its file name.
    pub async fn load_source(source: Source, owner: Option<String>) -> Result<Arc<dyn Plugin>> {
        let file_name = source.file_name.clone();
        let script = Script::load_source(source).await?;
        let exported_name = script.description.name.clone();
        let owner = owner.or(exported_name).unwrap_or(file_name);
        Ok(Arc::new(Self { script, owner }))
    }
}

impl Plugin for ScriptPlugin {
    fn is_built_in(&self) -> bool {
        false
    }

    fn injected_services(&self) -> Vec<String> {
        self.script.description.inject.clone()
    }

    fn tool_names(&self) -> Vec<String> {
        self.script.description.list_tool_names()
    }

    fn create_contribution(&self, _: &Services) -> Contribution {
        let mut tools = Vec::new();
        for definition in &self.script.description.tools {
            let script = self.script.clone();
            tools.push(Arc::new(Tool {
                name: definition.name.clone(),
                description: definition.description.clone(),
                input_schema: definition.input_schema.clone().into(),
                output_schema: definition.output_schema.clone().into(),
                // A script may call a tool that writes.
                read_only: false,
                manages_plugins: false,
                owner: self.owner.clone(),
                handler: Box::new(move |call| {
                    let script = script.clone();
                    Box::pin(async move { script.call_tool(call).await })
                }),
            }));
        }

        Contribution {
            tools,
            sections: self.script.description.sections.clone(),
            ..Contribution::default()
        }
    }
}
