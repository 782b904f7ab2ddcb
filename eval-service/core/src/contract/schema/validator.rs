//! Validating a value, with violations in document order and in the product's own wording.

use std::collections::{BTreeMap, HashSet};

use jsonschema::{Draft, ValidationError, Validator, error::ValidationErrorKind};
use serde_json::{Map, Value};

use super::value::as_list;
use crate::{
    contract::hash::to_canonical_json,
    text::{format_list, truncate_text},
};

const MAX_QUOTED_VALUE_BYTES: usize = 60;

/// A compiled schema.
pub struct Schema {
    document: Value,
    validator: Validator,
}

/// Compiles `schema` for one use, and returns the violations of `value`.
pub fn list_violations(schema: &Value, value: &Value) -> Vec<String> {
    match Schema::new(schema) {
        Ok(schema) => schema.check_value(value),
        Err(error) => vec![format!("the schema is not valid: {error}")],
    }
}

impl Schema {
    /// Compiles a schema that is embedded in the program.
    pub fn from_builtin(text: &str) -> Self {
        let document = serde_json::from_str(text).expect("a built-in schema is JSON");
        Self::new(&document).expect("a built-in schema is valid")
    }

    fn new(document: &Value) -> Result<Self, ValidationError<'static>> {
        let document = normalize_schema(document);
        let options = jsonschema::options().with_draft(Draft::Draft7).offline();
        let validator = options.build(&document)?;
        Ok(Self {
            document,
            validator,
        })
    }

    /// Every way in which `value` breaks the schema, each located as in `$.a.b[0]`.
    pub fn check_value(&self, value: &Value) -> Vec<String> {
        let mut tree = MessageTree::default();
        for error in self.validator.iter_errors(value) {
            let mut node = &mut tree;
            for segment in error.instance_path().as_str().split('/').skip(1) {
                let key = segment.replace("~1", "/").replace("~0", "~");
                node = node.children.entry(key).or_default();
            }
            self.add_messages(&error, node);
        }

        let mut messages = Vec::new();
        tree.collect_messages(value, "$", &mut messages);
        messages
    }

    fn add_messages(&self, error: &ValidationError, node: &mut MessageTree) {
        let actual = || describe_value(error.instance());
        let message = match error.kind() {
            ValidationErrorKind::Type { .. } => {
                let types = self.document.pointer(error.schema_path().as_str());
                let names: Vec<&str> = types
                    .map_or_default(as_list)
                    .iter()
                    .filter_map(Value::as_str)
                    .collect();
                node.type_error =
                    Some(format!(" must be {}, not {}", names.join(" or "), actual()));
                return;
            }
            ValidationErrorKind::AdditionalProperties { unexpected } => {
                for key in unexpected {
                    let child = node.children.entry(key.clone()).or_default();
                    child.messages.push(" is not a known key".into());
                }
                return;
            }
            ValidationErrorKind::Required { property } => {
                format!(".{} is missing", property.as_str().unwrap_or_default())
            }
            ValidationErrorKind::Constant { expected_value } => {
                format!(" must be {expected_value}, not {}", actual())
            }
            ValidationErrorKind::Enum { options } => format!(
                " must be one of {}, not {}",
                format_list(as_list(options)),
                actual()
            ),
            _ => " is not allowed".into(),
        };
        node.messages.push(message);
    }
}

/// The messages about a value and its descendants. Each is the text that follows the value's path.
#[derive(Default)]
struct MessageTree {
    /// A wrong type makes the value's other messages redundant.
    type_error: Option<String>,
    messages: Vec<String>,
    /// By key, or by index as text.
    children: BTreeMap<String, MessageTree>,
}

impl MessageTree {
    fn collect_messages(&self, value: &Value, path: &str, output: &mut Vec<String>) {
        if let Some(message) = &self.type_error {
            output.push(format!("{path}{message}"));
            return;
        }
        output.extend(
            self.messages
                .iter()
                .map(|message| format!("{path}{message}")),
        );

        for (key, member) in value.as_object().into_iter().flatten() {
            if let Some(child) = self.children.get(key) {
                child.collect_messages(member, &format!("{path}.{key}"), output);
            }
        }
        for (index, element) in value.as_array().into_iter().flatten().enumerate() {
            if let Some(child) = self.children.get(&index.to_string()) {
                child.collect_messages(element, &format!("{path}[{index}]"), output);
            }
        }
    }
}

/// Keeps only the subset's assertions, without repeats. The subset allows any `$id` or title and a
/// repeated name in a list, which the library's meta-schema would refuse.
fn normalize_schema(schema: &Value) -> Value {
    let Some(keywords) = schema.as_object() else {
        return Value::Bool(schema != false);
    };
    let mut normalized = Map::new();
    for (keyword, argument) in keywords {
        let argument = match keyword.as_str() {
            "const" => argument.clone(),
            "type" | "required" | "enum" => remove_repeats(as_list(argument)),
            "items" | "if" | "then" | "additionalProperties" => normalize_schema(argument),
            "properties" => {
                let properties = argument.as_object().into_iter().flatten();
                properties
                    .map(|(name, property)| (name.clone(), normalize_schema(property)))
                    .collect()
            }
            _ => continue,
        };
        normalized.insert(keyword.clone(), argument);
    }
    // With `properties`, the library names the keys that `additionalProperties` refuses.
    if normalized.contains_key("additionalProperties") {
        normalized
            .entry("properties")
            .or_insert_with(|| Map::new().into());
    }
    normalized.into()
}

fn remove_repeats(values: &[Value]) -> Value {
    let mut seen = HashSet::new();
    values
        .iter()
        .filter(|value| seen.insert(to_canonical_json(value)))
        .cloned()
        .collect()
}

fn describe_value(value: &Value) -> String {
    match value {
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "an object".into(),
        scalar => truncate_text(&scalar.to_string(), MAX_QUOTED_VALUE_BYTES),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn violations_are_in_document_order_with_their_paths() {
        let schema = json!({
            "type": "object",
            "required": ["a", "z"],
            "additionalProperties": false,
            "properties": {"a": {"items": {"type": ["integer", "null"]}}, "k": {"enum": [1, "x"]}},
            "if": {"properties": {"k": {"const": 2}}},
            "then": {"required": ["reason"]},
        });
        let value = json!({"k": 2.0, "b": 0, "a": [1.0, null, 1.5]});
        let expected = [
            "$.z is missing",
            "$.reason is missing",
            "$.k must be one of 1, \"x\", not 2.0",
            "$.b is not a known key",
            "$.a[2] must be integer or null, not 1.5",
        ];
        assert_eq!(list_violations(&schema, &value), expected);
        assert_eq!(
            list_violations(&schema, &json!([])),
            ["$ must be object, not a list"]
        );
    }

    #[test]
    fn unusual_keys_keep_their_violations() {
        let keys = ["", "01", "+1", "7", "a/b", "~0", "a b%20", "é"];
        let properties: Value = keys
            .iter()
            .map(|key| (*key, json!({"type": "null"})))
            .collect();
        let value: Value = keys.iter().map(|key| (*key, 1)).collect();

        let expected = keys.map(|key| format!("$.{key} must be null, not 1"));
        assert_eq!(
            list_violations(&json!({"properties": properties}), &value),
            expected
        );
        let expected = keys.map(|key| format!("$.{key} is not a known key"));
        assert_eq!(
            list_violations(&json!({"additionalProperties": false}), &value),
            expected
        );
    }

    #[test]
    fn every_schema_of_the_subset_compiles() {
        let schema = json!({
            "$schema": "https://example.invalid/draft",
            "$id": "not a uri",
            "title": 5,
            "type": ["object", "object"],
            "required": ["a", "a"],
            "properties": {"a": {"enum": [1, 1.0]}, "b": false},
        });
        assert!(list_violations(&schema, &json!({"a": 1})).is_empty());
        assert_eq!(
            list_violations(&schema, &json!({"b": 1})),
            ["$.a is missing", "$.b is not allowed"]
        );
    }
}
