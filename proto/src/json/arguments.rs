//! Parses a tool's JSON arguments into its request message.
//!
//! Parsing is strict: an unknown key or a value of another type is an error.

use prost_reflect::{
    DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, Value as ProtoValue,
};
use serde_json::{Map, Value};

use super::{
    enums::{list_enum_values, list_json_names},
    free_form,
};

/// The maximum number of errors that an `ArgumentError` describes. Further ones are only counted.
const MAX_REPORTED_ERRORS: usize = 10;
/// The maximum length of caller-supplied text that an error message quotes.
const MAX_QUOTED_CHARS: usize = 60;
/// The Jaro-Winkler similarity above which a field name is suggested for an unknown key.
const SUGGESTION_THRESHOLD: f64 = 0.85;

/// The errors in a tool call's arguments.
#[derive(Debug, thiserror::Error)]
#[error("{}", .messages.join("; "))]
pub struct ArgumentError {
    messages: Vec<String>,
}

/// Parses `arguments` into a message of type `descriptor`.
///
/// Null is treated as absent, because some hosts send null for each unused argument.
pub fn parse_arguments(
    descriptor: &MessageDescriptor,
    arguments: Map<String, Value>,
) -> Result<DynamicMessage, ArgumentError> {
    let mut errors = ErrorList::default();
    let message = parse_object(descriptor, arguments, "", &mut errors);
    if errors.messages.is_empty() {
        return Ok(message);
    }

    let mut messages = errors.messages;
    if errors.omitted_count > 0 {
        messages.push(format!("and {} more", errors.omitted_count));
    }
    Err(ArgumentError { messages })
}

#[derive(Default)]
struct ErrorList {
    messages: Vec<String>,
    omitted_count: usize,
}

impl ErrorList {
    /// Calls `build_message` only below the limit, since searching for a similar name is costly.
    fn add_error(&mut self, build_message: impl FnOnce() -> String) {
        if self.messages.len() < MAX_REPORTED_ERRORS {
            self.messages.push(build_message());
        } else {
            self.omitted_count += 1;
        }
    }

    fn add_type_error(&mut self, path: &str, expected: &str, actual: &Value) {
        self.add_error(|| {
            format!(
                "`{path}` must be {expected}, not {}",
                describe_value(actual)
            )
        });
    }
}

fn parse_object(
    descriptor: &MessageDescriptor,
    object: Map<String, Value>,
    path_prefix: &str,
    errors: &mut ErrorList,
) -> DynamicMessage {
    let mut message = DynamicMessage::new(descriptor.clone());
    for (key, value) in object {
        let Some(field) = descriptor.get_field_by_name(&key) else {
            errors.add_error(|| describe_unknown_key(descriptor, path_prefix, &key));
            continue;
        };
        if value.is_null() {
            continue;
        }

        let path = format!("{path_prefix}{key}");
        if let Some(field_value) = parse_field(&field, value, &path, errors) {
            message.set_field(&field, field_value);
        }
    }
    message
}

fn parse_field(
    field: &FieldDescriptor,
    value: Value,
    path: &str,
    errors: &mut ErrorList,
) -> Option<ProtoValue> {
    let kind = field.kind();
    if !field.is_list() {
        return parse_value(&kind, value, path, errors);
    }

    let Value::Array(elements) = value else {
        errors.add_type_error(path, "a list", &value);
        return None;
    };
    let mut list = Vec::new();
    for (index, element) in elements.into_iter().enumerate() {
        let element_path = format!("{path}[{index}]");
        if let Some(element_value) = parse_value(&kind, element, &element_path, errors) {
            list.push(element_value);
        }
    }
    Some(ProtoValue::List(list))
}

fn parse_value(
    kind: &Kind,
    value: Value,
    path: &str,
    errors: &mut ErrorList,
) -> Option<ProtoValue> {
    match (kind, value) {
        (Kind::String, Value::String(text)) => Some(ProtoValue::String(text)),
        (Kind::Message(descriptor), Value::Object(object)) => {
            let message = parse_object(descriptor, object, &format!("{path}."), errors);
            Some(ProtoValue::Message(message))
        }
        (_, value) => {
            let scalar = parse_scalar(kind, &value);
            if scalar.is_none() {
                errors.add_type_error(path, &describe_type(kind), &value);
            }
            scalar
        }
    }
}

fn parse_scalar(kind: &Kind, value: &Value) -> Option<ProtoValue> {
    match kind {
        Kind::Bool => value.as_bool().map(ProtoValue::Bool),
        Kind::Double => value.as_f64().map(ProtoValue::F64),
        Kind::Int32 => parse_integer(value)?.try_into().ok().map(ProtoValue::I32),
        Kind::Int64 => parse_integer(value).map(ProtoValue::I64),
        Kind::Enum(descriptor) => {
            let json_name = value.as_str()?;
            list_enum_values(descriptor)
                .find(|enum_value| enum_value.json_name == json_name)
                .map(|enum_value| ProtoValue::EnumNumber(enum_value.number))
        }
        _ => None,
    }
}

/// Accepts `3.0` as well as `3`: hosts that send a `google.protobuf.Struct` have only doubles.
fn parse_integer(value: &Value) -> Option<i64> {
    free_form::to_json_number(value.as_f64()?).as_i64()
}

fn describe_type(kind: &Kind) -> String {
    match kind {
        Kind::Bool => "true or false".into(),
        Kind::Double => "a number".into(),
        Kind::Int32 => "a whole number of at most 9 digits".into(),
        Kind::Int64 => "a whole number of at most 15 digits".into(),
        Kind::Message(_) => "an object".into(),
        Kind::Enum(descriptor) => format!("one of {}", list_json_names(descriptor).join(", ")),
        _ => "a string".into(),
    }
}

fn describe_value(value: &Value) -> String {
    match value {
        Value::String(text) => format!("the string {:?}", truncate_text(text)),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "an object".into(),
        scalar => scalar.to_string(),
    }
}

fn describe_unknown_key(descriptor: &MessageDescriptor, path_prefix: &str, key: &str) -> String {
    let key = truncate_text(key);
    let field_names: Vec<String> = descriptor
        .fields()
        .map(|field| field.name().to_owned())
        .collect();

    let hint = match find_similar_name(&field_names, &key.to_lowercase()) {
        Some(similar_name) => format!("did you mean `{similar_name}`?"),
        None => format!("the arguments are {}", field_names.join(", ")),
    };
    format!("unknown argument `{path_prefix}{key}`: {hint}")
}

fn find_similar_name<'a>(field_names: &'a [String], key: &str) -> Option<&'a str> {
    field_names
        .iter()
        .map(|name| (name.as_str(), strsim::jaro_winkler(name, key)))
        .filter(|(_, similarity)| *similarity > SUGGESTION_THRESHOLD)
        .max_by(|(_, left), (_, right)| left.total_cmp(right))
        .map(|(name, _)| name)
}

fn truncate_text(text: &str) -> String {
    text.chars().take(MAX_QUOTED_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::descriptor::DESCRIPTOR_POOL;

    fn get_draft_error(arguments: Value) -> String {
        let descriptor = DESCRIPTOR_POOL.get_message_by_name("dsheval.v1.DraftPlanRequest");
        let arguments = serde_json::from_value(arguments).unwrap();
        let error = parse_arguments(&descriptor.unwrap(), arguments).unwrap_err();
        error.to_string()
    }

    #[test]
    fn errors_name_the_path_of_the_argument() {
        let arguments = json!({"new_conditions": [{"id": 1, "modle": "m"}], "reps": 1.5});
        assert_eq!(
            get_draft_error(arguments),
            "`new_conditions[0].id` must be a string, not 1; \
             unknown argument `new_conditions[0].modle`: did you mean `model`?; \
             `reps` must be a whole number of at most 9 digits, not 1.5"
        );
    }

    #[test]
    fn errors_beyond_the_limit_are_counted() {
        let error = get_draft_error(json!({"items": vec![0; MAX_REPORTED_ERRORS + 2]}));
        assert!(error.ends_with("`items[9]` must be a string, not 0; and 2 more"));
    }
}
