//! Converts free-form payloads (`google.protobuf.Value`) to and from JSON.

use prost_types::{ListValue, Struct, value::Kind};
use serde_json::Value;

/// 2^53: an `f64` represents every integer up to this magnitude exactly.
const MAX_EXACT_INTEGER: f64 = 9_007_199_254_740_992.0;

/// Converts `value` to a JSON number, which is an integer if `value` has no fractional part.
pub fn to_json_number(value: f64) -> Value {
    if value.fract() == 0.0 && value.abs() <= MAX_EXACT_INTEGER {
        Value::from(value as i64)
    } else {
        Value::from(value)
    }
}

/// Converts a `google.protobuf.Value` to JSON. A value without a kind is null.
pub fn from_proto_value(value: prost_types::Value) -> Value {
    match value.kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::BoolValue(flag)) => flag.into(),
        Some(Kind::NumberValue(double)) => to_json_number(double),
        Some(Kind::StringValue(text)) => text.into(),
        Some(Kind::ListValue(list)) => list.values.into_iter().map(from_proto_value).collect(),
        Some(Kind::StructValue(object)) => object
            .fields
            .into_iter()
            .map(|(key, value)| (key, from_proto_value(value)))
            .collect(),
    }
}

/// Converts JSON to a `google.protobuf.Value`. Numbers become `f64`, and keys are sorted.
pub fn to_proto_value(value: Value) -> prost_types::Value {
    let kind = match value {
        Value::Null => Kind::NullValue(0),
        Value::Bool(flag) => Kind::BoolValue(flag),
        Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or_default()),
        Value::String(text) => Kind::StringValue(text),
        Value::Array(list) => Kind::ListValue(ListValue {
            values: list.into_iter().map(to_proto_value).collect(),
        }),
        Value::Object(object) => Kind::StructValue(Struct {
            fields: object
                .into_iter()
                .map(|(key, value)| (key, to_proto_value(value)))
                .collect(),
        }),
    };
    kind.into()
}
