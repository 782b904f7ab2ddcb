//! The rules by which a patch changes the tree of rows. They are DeepSeek Harness's, except that
//! nothing is skipped silently.

use std::{collections::HashSet, fmt::Display, path::Path};

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    row::{GROUP_PLUGIN, PRESET_PLUGIN, Row, RowKind, TokenLocation},
    yaml::YamlFile,
};

/// Checks a row's `config`, given the name of its plugin.
pub type ConfigValidator<'a> = &'a dyn Fn(&str, &Value) -> Result<()>;

/// Applies each entry of `patch` to `root_rows`, in order.
pub fn apply_patch(
    root_rows: &mut Vec<Row>,
    patch: &YamlFile,
    validate_config: ConfigValidator,
) -> Result<()> {
    for (node, entry) in Node::new(patch, validate_config).parse_entries()? {
        match &entry.id {
            Some(id) => apply_override(root_rows, id, &node, &entry)?,
            None => apply_root_insert(root_rows, &node, &entry)?,
        }
    }
    Ok(())
}

/// Parses a file that holds a list of rows.
pub fn parse_rows(file: &YamlFile, validate_config: ConfigValidator) -> Result<Vec<Row>> {
    Node::new(file, validate_config).parse_rows()
}

/// One entry of a patch, or of a list of rows.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    id: Option<String>,
    name: Option<String>,
    group: Option<bool>,
    inject: Option<Vec<String>>,
    disabled: Option<bool>,
    token: Option<TokenLocation>,
    /// The contents of `config` and `insert` are read through a [`Node`], which knows their lines.
    #[serde(rename = "config")]
    _config: Option<Value>,
    insert: Option<Vec<Value>>,
}

/// A position in a YAML file.
struct Node<'a> {
    file: &'a YamlFile,
    /// A JSON pointer into the file's value.
    pointer: String,
    validate_config: ConfigValidator<'a>,
}

impl<'a> Node<'a> {
    fn new(file: &'a YamlFile, validate_config: ConfigValidator<'a>) -> Self {
        Self {
            file,
            pointer: String::new(),
            validate_config,
        }
    }

    fn get_value(&self) -> Option<&'a Value> {
        self.file.value.pointer(&self.pointer)
    }

    fn get_child(&self, key: impl Display) -> Self {
        Self {
            pointer: format!("{}/{key}", self.pointer),
            ..*self
        }
    }

    fn get_directory(&self) -> &Path {
        self.file.path.parent().unwrap_or(Path::new(""))
    }

    /// Creates an error that starts with this node's file and line.
    fn create_error(&self, message: impl Display) -> anyhow::Error {
        anyhow!("{}: {message:#}", self.file.format_location(&self.pointer))
    }

    fn parse_entries(&self) -> Result<Vec<(Self, Entry)>> {
        let Some(Value::Array(elements)) = self.get_value() else {
            return Err(self.create_error("this must be a list; an empty one is []"));
        };

        let mut entries = Vec::new();
        for (index, element) in elements.iter().enumerate() {
            let node = self.get_child(index);
            let entry = Entry::deserialize(element).map_err(|error| node.create_error(error))?;
            entries.push((node, entry));
        }
        Ok(entries)
    }

    fn parse_rows(&self) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.append_rows(&mut rows)?;
        Ok(rows)
    }

    /// Appends the rows of this list to `rows`. A preset replaces an earlier one with its id.
    fn append_rows(&self, rows: &mut Vec<Row>) -> Result<()> {
        for (node, entry) in self.parse_entries()? {
            let row = node.create_row(&entry)?;
            if row.preset_id().is_some() {
                rows.retain(|existing| existing.preset_id() != row.preset_id());
            }
            rows.push(row);
            validate_tree(rows).map_err(|error| node.create_error(error))?;
        }
        Ok(())
    }

    fn create_row(&self, entry: &Entry) -> Result<Row> {
        let (Some(id), Some(name), None) = (&entry.id, &entry.name, &entry.insert) else {
            return Err(
                self.create_error("a row needs an `id` and a `name`, and takes no `insert`")
            );
        };
        let kind = if name == PRESET_PLUGIN {
            RowKind::Preset
        } else if name == GROUP_PLUGIN || entry.group == Some(true) {
            RowKind::Group
        } else {
            RowKind::Plugin
        };

        let mut row = Row {
            id: id.clone(),
            name: name.clone(),
            kind,
            base_directory: self.get_directory().into(),
            ..Row::default()
        };
        self.update_row(&mut row, entry)?;
        Ok(row)
    }

    /// Replaces each field of `row` that `entry` names. Values are not merged.
    fn update_row(&self, row: &mut Row, entry: &Entry) -> Result<()> {
        self.get_child("config").replace_config(row)?;
        if let Some(inject) = &entry.inject {
            row.inject = inject.clone();
        }
        if let Some(disabled) = entry.disabled {
            row.disabled = disabled;
        }
        if let Some(token) = &entry.token {
            if row.kind != RowKind::Preset {
                return Err(self.create_error("only a preset has a `token`"));
            }
            row.token = Some(match token {
                TokenLocation::File(path) => TokenLocation::File(self.get_directory().join(path)),
                TokenLocation::Env(_) => token.clone(),
            });
        }

        if entry.insert.is_none() {
            return (self.validate_config)(&row.name, &row.config)
                .map_err(|error| self.create_error(error));
        }
        if row.kind == RowKind::Plugin {
            return Err(self.create_error(format!(
                "{} is no group or preset, so nothing can be inserted into it",
                row.id
            )));
        }
        self.get_child("insert").append_rows(&mut row.children)
    }

    /// Sets the config of `row` to this node's value, if it has one.
    fn replace_config(&self, row: &mut Row) -> Result<()> {
        let Some(config) = self.get_value() else {
            return Ok(());
        };
        match row.kind {
            RowKind::Plugin => row.config = config.clone(),
            RowKind::Group => row.children = self.parse_rows()?,
            RowKind::Preset => {
                if config.get("plugins").is_none() {
                    return Err(self.create_error("a preset's config is {id: …, plugins: […]}"));
                }
                row.children = self.get_child("plugins").parse_rows()?;
                row.config = json!({"id": config["id"]});
            }
        }
        Ok(())
    }
}

fn apply_root_insert(root_rows: &mut Vec<Row>, node: &Node, entry: &Entry) -> Result<()> {
    let key_count = match node.get_value() {
        Some(Value::Object(members)) => members.len(),
        _ => 0,
    };
    if entry.insert.is_none() || key_count > 1 {
        return Err(
            node.create_error("an entry is either {insert: […]} or an override with an `id`")
        );
    }
    node.get_child("insert").append_rows(root_rows)
}

fn apply_override(root_rows: &mut [Row], id: &str, node: &Node, entry: &Entry) -> Result<()> {
    // An id at the root shadows the same id in the presets.
    let scope = if list_ids(root_rows).contains(&id) {
        SearchScope::Groups
    } else {
        SearchScope::GroupsAndPresets
    };
    let mut targets = find_rows(root_rows, id, scope);
    if let Some(name) = &entry.name {
        targets.retain(|row| row.name == *name);
    }

    if targets.is_empty() {
        let name_clause = match &entry.name {
            Some(name) => format!(" with the name {name:?}"),
            None => String::new(),
        };
        return Err(node.create_error(format!(
            "the override of {id:?}{name_clause} matches no row; \
             --dump-config without it lists the rows"
        )));
    }

    for row in targets {
        node.update_row(row, entry)?;
    }
    validate_tree(root_rows).map_err(|error| node.create_error(error))
}

/// The kinds of row whose children a search visits.
#[derive(Clone, Copy, PartialEq)]
enum SearchScope {
    Groups,
    GroupsAndPresets,
}

fn find_rows<'a>(rows: &'a mut [Row], id: &str, scope: SearchScope) -> Vec<&'a mut Row> {
    let mut matches = Vec::new();
    for row in rows {
        if row.id == id {
            matches.push(row);
        } else if row.kind == RowKind::Group || scope == SearchScope::GroupsAndPresets {
            matches.extend(find_rows(&mut row.children, id, scope));
        }
    }
    matches
}

/// Lists the ids of `rows` and of their groups' children. Each preset is a separate namespace.
fn list_ids(rows: &[Row]) -> Vec<&str> {
    let mut ids = Vec::new();
    for row in rows {
        ids.push(row.id.as_str());
        if row.kind == RowKind::Group {
            ids.extend(list_ids(&row.children));
        }
    }
    ids
}

fn validate_tree(root_rows: &[Row]) -> Result<()> {
    validate_unique_ids(root_rows)?;

    let mut preset_ids = HashSet::new();
    for row in root_rows {
        if row.kind == RowKind::Preset {
            let Some(id) = row.preset_id().filter(|id| is_valid_preset_id(id)) else {
                bail!("a preset needs a config.id of letters, digits, '-' and '_'");
            };
            ensure!(preset_ids.insert(id), "two presets have the id {id}");
        }
        validate_nested_rows(&row.children)?;
    }
    Ok(())
}

fn validate_nested_rows(rows: &[Row]) -> Result<()> {
    validate_unique_ids(rows)?;
    for row in rows {
        ensure!(
            row.kind != RowKind::Preset,
            "the preset {} must be at the top level, not inside another row",
            row.id
        );
        validate_nested_rows(&row.children)?;
    }
    Ok(())
}

fn validate_unique_ids(rows: &[Row]) -> Result<()> {
    let mut seen_ids = HashSet::new();
    for id in list_ids(rows) {
        ensure!(seen_ids.insert(id), "two rows have the id {id:?}");
    }
    Ok(())
}

fn is_valid_preset_id(id: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    !id.is_empty() && id.bytes().all(is_allowed)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    #[rustfmt::skip]
    const YAML_FRAGMENTS: &[&str] = &[
        "- ", "\n", "  ", "id: ", "insert:", "config: ", "name: ", "a", "[", "]", "{", "}", ",",
        "&x ", "*x", "!!js ", "? ", "~", "'", "|", "---", "é", GROUP_PLUGIN, "group: true",
    ];

    fn apply_source(rows: &mut Vec<Row>, source: &str) -> Result<()> {
        let patch = YamlFile::from_bytes("p.yml".as_ref(), source.as_bytes())?;
        apply_patch(rows, &patch, &|_, _| Ok(()))
    }

    /// Applies each patch in turn. Returns `None` if one is refused.
    fn compose_rows(patches: &[&[Value]]) -> Option<Vec<Value>> {
        let mut rows = Vec::new();
        for entries in patches {
            apply_source(&mut rows, &format!("{:#}", json!(entries))).ok()?;
        }
        Some(rows.iter().map(Row::to_json).collect())
    }

    /// Generates entries for a tree with the group `r0`, its child `r1`, and the row `r2`.
    fn generate_entry() -> impl Strategy<Value = Value> {
        let inputs = (0..5u8, 0..12u8, 0..3u8, any::<bool>());
        inputs.prop_map(|(variant, number, row_index, flag)| {
            let new_id = format!("n{number}");
            let row_id = format!("r{row_index}");
            let plugin_row_id = format!("r{}", row_index.max(1));
            match variant {
                0 => json!({"insert": [{"id": new_id, "name": "x", "config": {"n": number}}]}),
                1 => json!({
                    "id": "r0",
                    "insert": [{"id": new_id, "name": GROUP_PLUGIN, "config": []}],
                }),
                2 => json!({"id": plugin_row_id, "config": {format!("k{number}"): flag}}),
                3 => json!({"id": row_id, "disabled": flag}),
                _ => json!({"id": row_id, "inject": [format!("s{number}")]}),
            }
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(7),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn patches_are_associative_last_override_wins_and_dump_round_trips(
            entries in vec(generate_entry(), 0..10),
            split_index in 0..10usize,
        ) {
            let base = [json!({"insert": [
                {"id": "r0", "name": GROUP_PLUGIN, "config": [{"id": "r1", "name": "x"}]},
                {"id": "r2", "name": "x"},
            ]})];
            let (first, second) = entries.split_at(split_index.min(entries.len()));
            let composed = compose_rows(&[&base, &entries]);
            prop_assert_eq!(&composed, &compose_rows(&[&base, first, second]));

            let mut seen_ids = HashSet::new();
            let has_unique_ids = entries
                .iter()
                .filter_map(|entry| entry["insert"][0]["id"].as_str())
                .all(|id| seen_ids.insert(id));
            prop_assert_eq!(composed.is_some(), has_unique_ids);

            if let Some(rows) = composed {
                let last_override = entries
                    .iter()
                    .rfind(|entry| entry["id"] == "r2" && entry["config"].is_object());
                let expected_config = last_override.map_or(&Value::Null, |entry| &entry["config"]);
                prop_assert_eq!(&rows[1]["config"], expected_config);
                prop_assert_eq!(compose_rows(&[&[json!({"insert": rows})]]), Some(rows));
            }
        }

        #[test]
        fn arbitrary_patch_never_panics_and_errors_name_the_file(
            fragments in vec(select(YAML_FRAGMENTS), 0..30),
        ) {
            if let Err(error) = apply_source(&mut Vec::new(), &fragments.concat()) {
                prop_assert!(error.to_string().starts_with("p.yml"));
            }
        }
    }
}
