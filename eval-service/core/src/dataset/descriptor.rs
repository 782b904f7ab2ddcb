//! `dataset.json`: a set's layers, and the files that `register` assigns to them.

use dsh_eval_document as document;
use serde::Deserialize;

use crate::{
    contract::{ids::is_id, plan::find_duplicates},
    text::quote_text,
};

pub const VISIBLE: &str = "visible";
pub const VERIFY: &str = "verify";
pub const GRADING: &str = "grading";

#[derive(Debug, Default, Deserialize)]
pub struct Descriptor {
    id: String,
    layers: Vec<Layer>,
    #[serde(default)]
    pub register: Vec<Assignment>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    name: String,
    model_facing: Option<bool>,
}

#[derive(Debug, Deserialize)]
pub struct Assignment {
    pub item: String,
    pub layer: String,
    /// Paths from the item's directory, in which `*` stands for any part of one name.
    pub files: Vec<String>,
}

impl Descriptor {
    /// The error completes the sentence "dataset.json ...".
    pub fn from_bytes(set_name: &str, bytes: &[u8]) -> Result<Self, String> {
        let json = document::parse_json(bytes)?;
        let descriptor =
            Self::deserialize(json).map_err(|error| format!("has the wrong shape: {error}"))?;
        if descriptor.id != set_name {
            let id = quote_text(&descriptor.id);
            return Err(format!("has the id {id}, but its directory is {set_name}"));
        }

        let layer_names: Vec<&str> = descriptor
            .layers
            .iter()
            .map(|layer| layer.name.as_str())
            .collect();
        let has_invalid_name = layer_names
            .iter()
            .any(|name| !is_id(name) || *name == "items");
        if layer_names.is_empty() || has_invalid_name || !find_duplicates(&layer_names).is_empty() {
            let message = "needs `layers` with distinct names that are ids, none of them \"items\"";
            return Err(message.into());
        }
        for assignment in &descriptor.register {
            check_assignment(assignment, &layer_names)?;
        }
        Ok(descriptor)
    }

    /// The conventional layers count even when they are not declared.
    pub fn is_layer(&self, name: &str) -> bool {
        [VISIBLE, VERIFY, GRADING].contains(&name)
            || self.layers.iter().any(|layer| layer.name == name)
    }

    /// Whether a model may see a layer. Forgetting `modelFacing` must not expose the answers.
    pub fn is_model_facing(&self, name: &str) -> bool {
        let declared = self
            .layers
            .iter()
            .find(|layer| layer.name == name)
            .and_then(|layer| layer.model_facing);
        declared.unwrap_or(name != VERIFY && name != GRADING)
    }
}

/// Whether a path fits a `register` pattern, in which only `*` is special.
pub fn matches_pattern(pattern: &str, path: &str) -> bool {
    let literals: Vec<String> = pattern.split('*').map(glob::Pattern::escape).collect();
    let options = glob::MatchOptions {
        require_literal_separator: true,
        ..glob::MatchOptions::new()
    };
    glob::Pattern::new(&literals.join("*")).is_ok_and(|glob| glob.matches_with(path, options))
}

fn check_assignment(assignment: &Assignment, layer_names: &[&str]) -> Result<(), String> {
    if !layer_names.contains(&assignment.layer.as_str()) {
        let layer = quote_text(&assignment.layer);
        return Err(format!("registers files to the undeclared layer {layer}"));
    }
    for pattern in &assignment.files {
        let leaves_item = pattern
            .split('/')
            .any(|component| ["", ".", ".."].contains(&component));
        if leaves_item || pattern.contains("**") || pattern == "item.json" {
            return Err(format!(
                "registers {}; a path stays inside its item, has no \"**\" and is not item.json",
                quote_text(pattern)
            ));
        }
    }
    Ok(())
}
