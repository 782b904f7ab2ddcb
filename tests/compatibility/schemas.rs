//! The schemas and annotations of the seven tools, without their descriptions.

use std::fmt::Write;

use serde_json::{Map, Value};

use super::snapshot::{assert_matches_expected_file, indent_members};
use crate::support::{TestDeployment, expect_array, expect_string};

/// An object type that is longer than this is split into one line per property.
const MAX_INLINE_TYPE_LENGTH: usize = 100;

#[test]
fn tool_schemas_are_unchanged() {
    let deployment = TestDeployment::new();
    let mut actual = String::new();
    for tool in deployment.connect_host().list_tools() {
        let name = expect_string(&tool["name"]);
        for (key, value) in tool.as_object().unwrap() {
            let text = match key.as_str() {
                "name" | "description" => continue,
                "inputSchema" | "outputSchema" => format_schema(value),
                _ => value.to_string(),
            };
            writeln!(actual, "{name}.{key}: {text}\n").unwrap();
        }
    }
    assert_matches_expected_file("schemas.txt", &actual);
}

/// Formats a JSON Schema like a TypeScript type. Keywords that have no notation follow as JSON.
fn format_schema(schema: &Value) -> String {
    let Some(keywords) = schema.as_object() else {
        return schema.to_string();
    };
    let mut keywords = keywords.clone();
    keywords.shift_remove("description");

    let mut parts = Vec::new();
    if let Some(type_name) = keywords.shift_remove("type") {
        parts.push(expect_string(&type_name));
    }
    if let Some(alternatives) = keywords.shift_remove("oneOf") {
        let alternatives = expect_array(&alternatives).iter().map(format_schema);
        parts.push(alternatives.collect::<Vec<_>>().join(" | "));
    }
    if let Some(element_schema) = keywords.shift_remove("items") {
        parts.push(format!("<{}>", format_schema(&element_schema)));
    }
    if let Some(Value::Object(properties)) = keywords.shift_remove("properties") {
        let required_names = keywords.shift_remove("required").unwrap_or_default();
        let required_names = required_names.as_array().map_or_default(Vec::as_slice);
        parts.push(format_properties(&properties, required_names));
    }
    if !keywords.is_empty() {
        parts.push(Value::Object(keywords).to_string());
    }
    if parts.is_empty() {
        return "any".into();
    }
    parts.join(" ")
}

/// Marks each optional property with `?`.
fn format_properties(properties: &Map<String, Value>, required_names: &[Value]) -> String {
    for name in required_names {
        assert!(
            properties.contains_key(&expect_string(name)),
            "{name} is required but undefined"
        );
    }

    let mut members = Vec::new();
    for (name, schema) in properties {
        let is_required = required_names
            .iter()
            .any(|required_name| required_name == name);
        let marker = if is_required { "" } else { "?" };
        members.push(format!("{name}{marker}: {}", format_schema(schema)));
    }

    let inline = members.join(", ");
    if inline.len() <= MAX_INLINE_TYPE_LENGTH {
        format!("{{{inline}}}")
    } else {
        format!("{{\n{}\n}}", indent_members(&members))
    }
}
