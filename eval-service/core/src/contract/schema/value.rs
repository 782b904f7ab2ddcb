//! JSON values as JSON Schema compares them.

use serde_json::Value;

use crate::contract::hash::to_canonical_json;

/// Equality in which `2` equals `2.0`.
pub fn is_json_equal(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => a.as_f64() == b.as_f64(),
        (Value::Array(_), Value::Array(_)) | (Value::Object(_), Value::Object(_)) => {
            to_canonical_json(a) == to_canonical_json(b)
        }
        _ => a == b,
    }
}

/// A number without a fraction, however it was written.
pub fn as_integer(value: &Value) -> Option<i64> {
    let number = value.as_f64()?;
    (number.fract() == 0.0).then_some(number as i64)
}

/// The elements of a list, or any other value as a list of one.
pub fn as_list(value: &Value) -> &[Value] {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
}
