//! Writing and editing JSON documents.

use serde::Serialize;
use serde_json::{Value, json};

/// A document as the product writes it: indented by two, with a final newline.
pub fn to_json_file(document: &impl Serialize) -> Vec<u8> {
    let mut bytes = serde_json::to_vec_pretty(document).expect("the documents have string keys");
    bytes.push(b'\n');
    bytes
}

/// The value at a dotted path. Missing objects on the way are created.
pub fn get_or_insert_path<'a>(document: &'a mut Value, path: &str) -> &'a mut Value {
    path.split('.').fold(document, |parent, key| {
        if !parent.is_object() {
            *parent = json!({});
        }
        &mut parent[key]
    })
}

/// The largest magnitude up to which a double holds every integer exactly.
const MAX_EXACT_INTEGER: f64 = (1u64 << 53) as f64;

/// A JSON number that is written without a fraction if it has none.
pub fn to_number(value: f64) -> Value {
    if value.fract() == 0.0 && value.abs() <= MAX_EXACT_INTEGER {
        Value::from(value as i64)
    } else {
        Value::from(value)
    }
}
