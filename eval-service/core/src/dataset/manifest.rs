//! `manifest.yml`: the stages of a set.

use std::num::NonZeroU32;

use dsh_eval_document as document;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::keys::check_key_spelling;
use crate::{
    contract::{
        ids::{ID_RULE, is_id},
        plan::find_duplicates,
    },
    text::quote_text,
};

const DEFAULT_TEST_SECONDS: u32 = 600;
const MANIFEST_KEYS: [&str; 5] = [
    "stages",
    "output_schema",
    "setup",
    "test_command",
    "test_seconds",
];
const STAGE_KEYS: [&str; 3] = ["concurrency", "time_limit_min", "halt_on"];
const RESERVED_STAGE_IDS: [&str; 2] = ["readiness", "judge"];

#[derive(Debug)]
pub struct Manifest {
    pub suite_id: Option<String>,
    pub stages: Vec<Stage>,
    /// A shell command that prepares each workspace.
    pub setup: Option<String>,
    /// A shell command that judges each task which names none of its own.
    pub test_command: Option<String>,
    pub test_seconds: u32,
}

#[derive(Clone, Debug)]
pub struct Stage {
    pub id: String,
    /// Its position in the manifest, from 1.
    pub position: usize,
    /// Whether no other cell of the run may work meanwhile.
    pub exclusive: bool,
    pub time_limit_min: Option<f64>,
    pub halt_on: Option<HaltOn>,
    pub output: Output,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HaltOn {
    pub field: String,
    pub equals: Value,
}

/// What a subject submits after a stage.
#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    /// Nothing: the workspace is the answer.
    FreeForm,
    /// `<stage>.json`, which must fit the schema at this path, and a narrative file.
    Structured { schema: String, narrative: String },
    /// A schema written inside the manifest, which is not supported.
    Inline,
}

impl Stage {
    pub fn json_file(&self) -> String {
        format!("{}.json", self.id)
    }

    pub fn narrative_file(&self) -> String {
        match &self.output {
            Output::Structured { narrative, .. } => narrative.clone(),
            _ => format!("{}.md", self.id),
        }
    }
}

impl Manifest {
    /// The error completes the sentence "manifest.yml ...".
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, String> {
        let document = document::parse_yaml(bytes)?;
        let stages = read_stages(&document)?;
        let test_seconds = Option::<NonZeroU32>::deserialize(&document["test_seconds"])
            .map_err(|_| "has a `test_seconds` that is not a whole number above 0")?;
        let manifest = Self {
            suite_id: document["suite_id"].as_str().map(str::to_owned),
            stages,
            setup: read_command(&document, "setup")?,
            test_command: read_command(&document, "test_command")?,
            test_seconds: test_seconds.map_or(DEFAULT_TEST_SECONDS, NonZeroU32::get),
        };
        check_key_spelling(&document, &MANIFEST_KEYS)
            .map_err(|error| format!("has a typo: {error}"))?;

        for (id, output) in document["output_schema"].as_object().into_iter().flatten() {
            if output["structured"].is_string() && manifest.find_stage(id).is_none() {
                let id = quote_text(id);
                return Err(format!("has an output_schema for {id}, which is no stage"));
            }
        }
        if let Some(id) = find_duplicates(&manifest.stage_ids()).first() {
            return Err(format!("names stage {id} twice"));
        }
        Ok(manifest)
    }

    pub fn find_stage(&self, id: &str) -> Option<&Stage> {
        self.stages.iter().find(|stage| stage.id == id)
    }

    pub fn stage_ids(&self) -> Vec<&str> {
        self.stages.iter().map(|stage| stage.id.as_str()).collect()
    }
}

/// The shell command under a key, if there is one.
pub(super) fn read_command(document: &Value, key: &str) -> Result<Option<String>, String> {
    match &document[key] {
        Value::Null => Ok(None),
        Value::String(command) if !command.trim().is_empty() && !command.contains('\0') => {
            Ok(Some(command.clone()))
        }
        _ => Err(format!("has a `{key}` that is not a shell command in text")),
    }
}

fn read_stages(document: &Value) -> Result<Vec<Stage>, String> {
    let entries = document["stages"]
        .as_array()
        .filter(|entries| !entries.is_empty())
        .ok_or("needs `stages`, a list such as [{id: solve}]")?;
    let mut stages = Vec::new();
    for (position, entry) in (1..).zip(entries) {
        let stage = read_stage(position, entry, &document["output_schema"])
            .map_err(|error| format!("has a bad stage {position}: {error}"))?;
        stages.push(stage);
    }
    Ok(stages)
}

fn read_stage(position: usize, entry: &Value, outputs: &Value) -> Result<Stage, String> {
    check_key_spelling(entry, &STAGE_KEYS)?;
    let id = entry["id"]
        .as_str()
        .filter(|id| is_id(id))
        .ok_or_else(|| format!("it needs an `id`; {ID_RULE}"))?;
    if RESERVED_STAGE_IDS.contains(&id) {
        return Err(format!(
            "the id {id} is taken: it tells a harness that it is not working on a task"
        ));
    }

    let exclusive = match &entry["concurrency"] {
        Value::Null => false,
        mode if mode == "parallel" => false,
        mode if mode == "exclusive" => true,
        mode => {
            let mode = quote_text(&mode.to_string());
            return Err(format!(
                "concurrency must be parallel or exclusive, not {mode}"
            ));
        }
    };
    let time_limit_min = entry["time_limit_min"]
        .as_f64()
        .filter(|minutes| *minutes > 0.0);
    if time_limit_min.is_none() && !entry["time_limit_min"].is_null() {
        return Err("time_limit_min must be a number above 0".into());
    }
    let halt_on = Option::<HaltOn>::deserialize(&entry["halt_on"])
        .map_err(|_| "halt_on needs `field` and `equals`")?;
    let output = read_output(id, &outputs[id])?;
    Ok(Stage {
        id: id.into(),
        position,
        exclusive,
        time_limit_min,
        halt_on,
        output,
    })
}

fn read_output(stage_id: &str, entry: &Value) -> Result<Output, String> {
    if entry.is_null() {
        return Ok(Output::FreeForm);
    }
    let schema_path = match &entry["structured"] {
        Value::String(path) => path.trim_start_matches("./"),
        Value::Object(_) => return Ok(Output::Inline),
        _ => {
            return Err(format!(
                "output_schema.{stage_id} needs `structured: schemas/{stage_id}.json`"
            ));
        }
    };

    let narrative = entry["narrative"]["file"]
        .as_str()
        .map_or_else(|| format!("{stage_id}.md"), str::to_owned);
    if !is_id(&narrative) {
        let narrative = quote_text(&narrative);
        return Err(format!(
            "its narrative file {narrative} must be a plain file name"
        ));
    }
    Ok(Output::Structured {
        schema: schema_path.into(),
        narrative,
    })
}
