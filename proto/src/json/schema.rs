//! Builds the JSON Schemas of the tools' arguments and results.
//!
//! They use only the subset that all supported hosts accept: no `$ref`, `anyOf`, type list,
//! `format` or numeric bound.

use prost_reflect::{FieldDescriptor, FileDescriptor, Kind, MessageDescriptor, MethodDescriptor};
use serde_json::{Map, Value, json};

use super::{
    enums::list_json_names,
    fields::{get_flattened_message, is_free_form, is_omitted_when_unset, is_required},
};

/// Builds the schema of a tool's arguments. Each field's comment becomes its description.
pub fn build_input_schema(message: &MessageDescriptor) -> Map<String, Value> {
    let mut properties = Map::new();
    let mut required_names = Vec::new();
    for field in message.fields() {
        let mut property = build_field_schema(&field, build_input_schema);
        property["description"] = get_comment(&field.parent_file(), field.path()).into();
        properties.insert(field.name().to_owned(), property);

        if is_required(&field) {
            required_names.push(field.name().to_owned());
        }
    }

    let mut schema = build_object_schema(properties, required_names);
    schema.insert("additionalProperties".into(), false.into());
    schema
}

/// Builds the schema of a tool's result. The keys of all members of a oneof are optional.
pub fn build_output_schema(message: &MessageDescriptor) -> Map<String, Value> {
    let mut properties = Map::new();
    let mut required_names = Vec::new();
    for field in message.fields() {
        if let Some(member) = get_flattened_message(&field) {
            for member_field in member.fields() {
                let property = build_output_property(&member_field);
                properties.insert(member_field.json_name().to_owned(), property);
            }
            continue;
        }

        properties.insert(field.json_name().to_owned(), build_output_property(&field));
        if !is_omitted_when_unset(&field) {
            required_names.push(field.json_name().to_owned());
        }
    }
    build_object_schema(properties, required_names)
}

/// Returns a method's leading comment as one line.
pub fn get_method_comment(method: &MethodDescriptor) -> String {
    get_comment(&method.parent_file(), method.path())
}

fn build_output_property(field: &FieldDescriptor) -> Value {
    let schema = build_field_schema(field, build_output_schema);

    let is_singular_enum = field.kind().as_enum().is_some() && !field.is_list();
    let can_be_unset = field.supports_presence() || is_singular_enum;
    let accepts_any_value = schema == json!({});
    if can_be_unset && !is_omitted_when_unset(field) && !accepts_any_value {
        json!({"oneOf": [schema, {"type": "null"}]})
    } else {
        schema
    }
}

fn build_field_schema(
    field: &FieldDescriptor,
    build_message_schema: fn(&MessageDescriptor) -> Map<String, Value>,
) -> Value {
    let value_schema = match field.kind() {
        Kind::Message(_) if field.is_map() => json!({"type": "object"}),
        Kind::Message(message) if is_free_form(&message) => json!({}),
        Kind::Message(message) => build_message_schema(&message).into(),
        Kind::Enum(descriptor) => json!({"type": "string", "enum": list_json_names(&descriptor)}),
        Kind::String | Kind::Bytes => json!({"type": "string"}),
        Kind::Bool => json!({"type": "boolean"}),
        Kind::Double | Kind::Float => json!({"type": "number"}),
        _ => json!({"type": "integer"}),
    };

    if field.is_list() {
        json!({"type": "array", "items": value_schema})
    } else {
        value_schema
    }
}

fn build_object_schema(
    properties: Map<String, Value>,
    required_names: Vec<String>,
) -> Map<String, Value> {
    let mut schema = Map::new();
    schema.insert("type".into(), "object".into());
    schema.insert("properties".into(), properties.into());
    if !required_names.is_empty() {
        schema.insert("required".into(), required_names.into());
    }
    schema
}

/// Returns the leading comment of the element at `path` in `file`, with whitespace collapsed.
fn get_comment(file: &FileDescriptor, path: &[i32]) -> String {
    let Some(source_info) = &file.file_descriptor_proto().source_code_info else {
        return String::new();
    };

    let mut tokens = Vec::new();
    for location in &source_info.location {
        if location.path == path {
            tokens.extend(location.leading_comments().split_whitespace());
        }
    }
    tokens.join(" ")
}
