//! Building a [`Set`] from its list of files.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use super::{
    descriptor::{self, Assignment, Descriptor, GRADING, VISIBLE},
    manifest::{self, Manifest, Output},
    rubric,
    set::{Item, RUN_META_SCHEMA, Rubric, SchemaFile, Set},
    tree_file::TreeFile,
};
use crate::{
    contract::{diagnostic::Diagnostic, schema},
    error::Result,
};

/// Reads a file's content by its key.
type ContentReader<'a> = &'a dyn Fn(&str) -> Result<Vec<u8>>;

/// A file of an item that is in no layer's directory. `register` may assign it to a layer.
struct UnassignedFile {
    /// Its path from the item's directory.
    name: String,
    file: TreeFile,
}

impl Set {
    /// Errors in the set's documents are recorded in the result. Only a failed read is an `Err`.
    pub fn from_files(
        name: &str,
        files: Vec<TreeFile>,
        read_content: ContentReader,
    ) -> Result<Self> {
        let mut loader = SetLoader {
            set: Self {
                name: name.into(),
                ..Self::default()
            },
            read_content,
            descriptor: Descriptor::default(),
            unassigned_files: HashMap::new(),
        };
        loader.load_descriptor(&files)?;
        loader.load_manifest(&files)?;
        loader.load_schemas(&files)?;
        for file in files {
            loader.add_file(file)?;
        }
        loader.apply_assignments();
        loader.check_layers();
        loader.load_rubrics()?;
        Ok(loader.set)
    }
}

struct SetLoader<'a> {
    set: Set,
    read_content: ContentReader<'a>,
    descriptor: Descriptor,
    /// By item id.
    unassigned_files: HashMap<String, Vec<UnassignedFile>>,
}

impl SetLoader<'_> {
    fn load_descriptor(&mut self, files: &[TreeFile]) -> Result<()> {
        let Some(bytes) = self.read_file(files, "dataset.json")? else {
            return Ok(());
        };
        match Descriptor::from_bytes(&self.set.name, &bytes) {
            Ok(descriptor) => self.descriptor = descriptor,
            Err(error) => self.add_error(
                "DATASET_DESCRIPTOR_INVALID",
                format!("dataset.json {error}"),
            ),
        }
        Ok(())
    }

    fn load_manifest(&mut self, files: &[TreeFile]) -> Result<()> {
        let Some(bytes) = self.read_file(files, "manifest.yml")? else {
            let name = &self.set.name;
            let message = format!("set {name} has no manifest.yml to list its stages");
            self.add_error("MANIFEST_MISSING", message);
            return Ok(());
        };
        match Manifest::from_bytes(&bytes) {
            Ok(manifest) => self.set.manifest = Some(manifest),
            Err(error) => self.add_error("MANIFEST_INVALID", format!("manifest.yml {error}")),
        }
        Ok(())
    }

    fn load_schemas(&mut self, files: &[TreeFile]) -> Result<()> {
        for file in files {
            if self.is_schema_path(&file.path) {
                let schema = parse_schema(&file.path, &(self.read_content)(&file.key)?);
                self.set.schemas.insert(file.path.clone(), schema);
            }
        }
        let run_meta_schema = self.set.schemas.get(RUN_META_SCHEMA);
        self.set
            .errors
            .extend(run_meta_schema.and_then(SchemaFile::to_error));
        Ok(())
    }

    fn is_schema_path(&self, path: &str) -> bool {
        let mut stages = self
            .set
            .manifest
            .iter()
            .flat_map(|manifest| &manifest.stages);
        let is_named_by_stage = stages.any(
            |stage| matches!(&stage.output, Output::Structured { schema, .. } if schema == path),
        );
        is_named_by_stage || (path.starts_with("schemas/") && path.ends_with(".json"))
    }

    fn add_file(&mut self, file: TreeFile) -> Result<()> {
        let path = file.path.clone();
        let item_path = path
            .strip_prefix("items/")
            .and_then(|rest| rest.split_once('/'));
        if let Some((item_id, name)) = item_path {
            return self.add_item_file(item_id, name, file);
        }
        if let Some((layer, name)) = path.split_once('/')
            && self.descriptor.is_layer(layer)
        {
            self.set.shared.insert_file(layer, name, file);
        }
        Ok(())
    }

    fn add_item_file(&mut self, item_id: &str, name: &str, file: TreeFile) -> Result<()> {
        let item = self.set.items.entry(item_id.into()).or_default();
        if let Some((layer, name)) = name.split_once('/')
            && self.descriptor.is_layer(layer)
        {
            item.layers.insert_file(layer, name, file);
        } else if name == "item.json" {
            if let Err(error) = apply_item_meta(item, &(self.read_content)(&file.key)?) {
                let message = format!("{} {error}", file.path);
                item.errors
                    .push(Diagnostic::new("ITEM_META_MALFORMED", message));
            }
        } else {
            let files = self.unassigned_files.entry(item_id.into()).or_default();
            files.push(UnassignedFile {
                name: name.into(),
                file,
            });
        }
        Ok(())
    }

    fn apply_assignments(&mut self) {
        for assignment in &self.descriptor.register {
            let to_diagnostic = |error: String| {
                let message = format!("dataset.json, item {}: {error}", assignment.item);
                Diagnostic::new("REGISTER_INVALID", message)
            };
            let Some(item) = self.set.items.get_mut(&assignment.item) else {
                let error = "register names it, but it does not exist";
                self.set.errors.push(to_diagnostic(error.into()));
                continue;
            };

            let files = self
                .unassigned_files
                .get(&assignment.item)
                .map_or_default(Vec::as_slice);
            let mut errors = check_patterns(assignment, &self.descriptor, files);
            errors.extend(assign_files(item, assignment, files));
            item.errors.extend(errors.into_iter().map(to_diagnostic));
        }
    }

    fn check_layers(&mut self) {
        if !self.descriptor.is_model_facing(VISIBLE) {
            let message =
                "dataset.json hides the layer \"visible\", which is what subjects receive";
            self.add_error("DATASET_DESCRIPTOR_INVALID", message.into());
        }
        self.set.errors.extend(self.set.shared.check_file_modes());
        for item in self.set.items.values_mut() {
            item.errors.extend(item.layers.check_file_modes());
        }
    }

    fn load_rubrics(&mut self) -> Result<()> {
        // Large sets repeat one rubric for every item, so each distinct content is parsed once.
        let mut criteria_by_key = HashMap::new();
        for item in self.set.items.values_mut() {
            let Some(file) = item.layers.find_nearest_yaml(GRADING, "rubric").cloned() else {
                continue;
            };
            let criteria = match criteria_by_key.entry(file.key.clone()) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let bytes = (self.read_content)(&file.key)?;
                    entry.insert(rubric::parse_rubric(&bytes).map(Arc::new))
                }
            };
            item.rubric = Some(Rubric {
                file,
                criteria: criteria.clone(),
            });
        }
        Ok(())
    }

    fn read_file(&self, files: &[TreeFile], path: &str) -> Result<Option<Vec<u8>>> {
        let file = files.iter().find(|file| file.path == path);
        file.map(|file| (self.read_content)(&file.key)).transpose()
    }

    fn add_error(&mut self, code: &str, message: String) {
        self.set.errors.push(Diagnostic::new(code, message));
    }
}

fn parse_schema(path: &str, bytes: &[u8]) -> SchemaFile {
    let schema = match dsh_eval_document::parse_json(bytes) {
        Ok(schema) => schema,
        Err(error) => {
            let message = format!("{path} {error}");
            return SchemaFile(Err(Diagnostic::new("STAGE_SCHEMA_MALFORMED", message)));
        }
    };
    let errors = schema::check_subset(&schema);
    if !errors.is_empty() {
        let message = format!("{path}: {}", errors.join("; "));
        return SchemaFile(Err(Diagnostic::new("STAGE_SCHEMA_UNSUPPORTED", message)));
    }
    SchemaFile(Ok(schema))
}

/// The error completes the sentence "item.json ...".
fn apply_item_meta(item: &mut Item, bytes: &[u8]) -> Result<(), String> {
    let meta = dsh_eval_document::parse_json(bytes)?;
    item.test_command = manifest::read_command(&meta, "testCommand")?;
    item.meta = meta;
    Ok(())
}

fn check_patterns(
    assignment: &Assignment,
    descriptor: &Descriptor,
    files: &[UnassignedFile],
) -> Vec<String> {
    let mut errors = Vec::new();
    for pattern in &assignment.files {
        if pattern
            .split_once('/')
            .is_some_and(|(directory, _)| descriptor.is_layer(directory))
        {
            errors.push(format!("{pattern} lies in a layer's directory already"));
        } else if !pattern.contains('*') && files.iter().all(|file| file.name != *pattern) {
            errors.push(format!("{pattern} does not exist"));
        }
    }
    errors
}

/// Adds the files that match the assignment to its layer, and returns the conflicts.
fn assign_files(item: &mut Item, assignment: &Assignment, files: &[UnassignedFile]) -> Vec<String> {
    let layer = &assignment.layer;
    let mut errors = Vec::new();
    for UnassignedFile { name, file } in files {
        if !assignment
            .files
            .iter()
            .any(|pattern| descriptor::matches_pattern(pattern, name))
        {
            continue;
        }
        if let Some(existing_layer) = item.layers.find_layer(name, file) {
            if existing_layer != layer {
                errors.push(format!(
                    "{name} is registered to both {existing_layer} and {layer}"
                ));
            }
        } else if !item.layers.insert_file(layer, name, file.clone()) {
            errors.push(format!("{name} conflicts with {layer}/{name}"));
        }
    }
    errors
}
