//! One set at one version: its items, its files by layer, and its parsed documents.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

pub use super::layers::{Layers, is_probe};
use super::{
    descriptor::{VERIFY, VISIBLE},
    manifest::Manifest,
    rubric::{self, Criterion},
    tree_file::TreeFile,
};
use crate::{contract::diagnostic::Diagnostic, text::compare_utf16};

/// The file of an item's visible layer that holds the task's text.
pub const TASK_FILE: &str = "task.md";
pub const RUN_META_SCHEMA: &str = "schemas/run-meta.json";

#[derive(Debug, Default)]
pub struct Set {
    pub name: String,
    pub manifest: Option<Manifest>,
    /// The stage schemas, by path.
    pub schemas: BTreeMap<String, SchemaFile>,
    /// The files that all items share.
    pub shared: Layers,
    pub items: BTreeMap<String, Item>,
    /// Errors that make every plan on this set invalid.
    pub errors: Vec<Diagnostic>,
}

#[derive(Debug, Default)]
pub struct Item {
    pub layers: Layers,
    pub rubric: Option<Rubric>,
    /// Its `item.json`, or null.
    pub meta: Value,
    /// Overrides the manifest's test command.
    pub test_command: Option<String>,
    /// Errors that make every plan with this item invalid.
    pub errors: Vec<Diagnostic>,
}

#[derive(Debug)]
pub struct Rubric {
    pub file: TreeFile,
    /// The error completes the sentence "the rubric ...".
    pub criteria: Result<Arc<Vec<Criterion>>, String>,
}

/// A schema, or why it cannot be used.
#[derive(Debug)]
pub struct SchemaFile(pub Result<Value, Diagnostic>);

/// A script that judges an item.
pub struct ProbeFile<'a> {
    /// The author name that its verdicts carry.
    pub by: String,
    pub file: &'a TreeFile,
}

impl Set {
    /// The probes that judge an item: the set's, then its own, each sorted.
    pub fn list_probes<'a>(&'a self, item: &'a Item) -> Vec<ProbeFile<'a>> {
        let mut probes = list_layer_probes(&self.shared, "shared/");
        probes.extend(list_layer_probes(&item.layers, ""));
        probes
    }

    pub fn find_test_command<'a>(&'a self, item: &'a Item) -> Option<&'a str> {
        item.test_command
            .as_deref()
            .or_else(|| self.manifest.as_ref()?.test_command.as_deref())
    }

    /// Whether a probe or a test command judges an item.
    pub fn has_script(&self, item: &Item) -> bool {
        self.find_test_command(item).is_some() || !self.list_probes(item).is_empty()
    }

    pub fn find_prompt(&self, stage_id: &str) -> Option<&TreeFile> {
        self.shared
            .find_file(VISIBLE, &format!("prompts/{stage_id}.md"))
    }

    pub fn stage_ids(&self) -> Vec<&str> {
        self.manifest.as_ref().map_or_default(Manifest::stage_ids)
    }

    /// An item's criteria that a run of `planned_stages` can judge. `None` without a usable rubric.
    pub fn list_criteria(&self, item: &Item, planned_stages: &[&str]) -> Option<Vec<Criterion>> {
        let criteria = item.rubric.as_ref()?.criteria.as_ref().ok()?;
        let set_stages = self.stage_ids();
        let item_stages = rubric::read_strings(&item.meta["runIn"]);

        let mut in_scope = Vec::new();
        for criterion in criteria.iter() {
            let stages = criterion.list_needed_stages(&set_stages, &item_stages);
            if stages
                .iter()
                .all(|stage| planned_stages.contains(&stage.as_str()))
            {
                in_scope.push(Criterion {
                    stages,
                    ..criterion.clone()
                });
            }
        }
        Some(in_scope)
    }
}

impl Item {
    /// Tasks with the same cluster are not independent.
    pub fn cluster(&self) -> Option<String> {
        match &self.meta["cluster"] {
            Value::Null => None,
            Value::String(name) => Some(name.clone()),
            other => Some(other.to_string()),
        }
    }
}

impl SchemaFile {
    pub fn to_error(&self) -> Option<Diagnostic> {
        self.0.as_ref().err().cloned()
    }
}

fn list_layer_probes<'a>(layers: &'a Layers, author_prefix: &str) -> Vec<ProbeFile<'a>> {
    let mut probes: Vec<ProbeFile> = layers
        .iter_files(VERIFY)
        .filter(|(name, _)| is_probe(name))
        .map(|(name, file)| ProbeFile {
            by: format!("{author_prefix}{name}"),
            file,
        })
        .collect();
    probes.sort_by(|a, b| compare_utf16(&a.by, &b.by));
    probes
}
