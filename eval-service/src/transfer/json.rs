//! Lenient readers of imported JSON. A value of the wrong type reads as absent.

use dsh_eval_core::{clock::Millis, text::truncate_text};
use serde::de::DeserializeOwned;
use serde_json::Value;

const MAX_TEXT_BYTES: usize = 200;

/// Iterates over the items of an array.
pub fn iterate_array(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// Deserializes `value` as `Stored`, and converts it to the live type.
pub fn read_stored<Stored: DeserializeOwned, Live: From<Stored>>(value: &Value) -> Option<Live> {
    Stored::deserialize(value).ok().map(Live::from)
}

/// Applies [`read_stored`] to the items of an array, and omits those that do not fit.
pub fn read_stored_array<Stored: DeserializeOwned, Live: From<Stored>>(array: &Value) -> Vec<Live> {
    iterate_array(array)
        .filter_map(read_stored::<Stored, Live>)
        .collect()
}

/// Reads a string, truncated to [`MAX_TEXT_BYTES`].
pub fn read_optional_text(value: &Value) -> Option<String> {
    value
        .as_str()
        .map(|text| truncate_text(text, MAX_TEXT_BYTES))
}

/// Like [`read_optional_text`], with the empty string as the default.
pub fn read_text(value: &Value) -> String {
    read_optional_text(value).unwrap_or_default()
}

/// Reads epoch milliseconds, or a time in ISO 8601.
pub fn read_time(value: &Value) -> Option<Millis> {
    if let Some(millis) = value.as_i64() {
        return Some(millis);
    }
    let timestamp: jiff::Timestamp = value.as_str()?.parse().ok()?;
    Some(timestamp.as_millisecond())
}
