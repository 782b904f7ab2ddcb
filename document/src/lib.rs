//! Parsing user-written JSON and YAML files, within limits on size and depth.
//!
//! Each error is a predicate that completes the sentence "the file ...".

use std::{borrow::Cow, io::Cursor, path::Path};

use serde_json::Value;

/// The largest document, and the most that its YAML aliases may expand to.
pub const MAX_DOCUMENT_BYTES: usize = 2 << 20;
/// The deepest nesting. It is well below the recursion limit of protobuf parsers, 100 levels.
pub const MAX_DEPTH: usize = 30;
/// The YAML scanner reads the whole input before it checks the depth, and its time and memory grow
/// with the number of collections that are open at once.
const MAX_OPEN_COLLECTIONS: usize = 1000;

/// Whether `file_name` has a YAML extension.
pub fn is_yaml(file_name: &str) -> bool {
    Path::new(file_name).extension().is_some_and(|extension| {
        extension.eq_ignore_ascii_case("yaml") || extension.eq_ignore_ascii_case("yml")
    })
}

/// Parses `bytes` as YAML or as JSON, according to the extension of `file_name`.
pub fn parse_file(file_name: &str, bytes: &[u8]) -> Result<Value, String> {
    if is_yaml(file_name) {
        parse_yaml(bytes)
    } else {
        parse_json(bytes)
    }
}

/// Parses a JSON document.
pub fn parse_json(bytes: &[u8]) -> Result<Value, String> {
    let source = decode_document(bytes)?;
    let value =
        serde_json::from_str(&source).map_err(|error| describe_parse_error("JSON", &error))?;
    check_depth(&value)?;
    Ok(value)
}

/// Parses a YAML document into its JSON equivalent.
pub fn parse_yaml(bytes: &[u8]) -> Result<Value, String> {
    let source = decode_yaml(bytes)?;

    // Writing into a fixed buffer bounds what aliases can expand to.
    let mut buffer = vec![0; (source.len() * 64 + 1024).min(MAX_DOCUMENT_BYTES * 2)];
    let mut serializer = serde_json::Serializer::new(Cursor::new(buffer.as_mut_slice()));
    let deserializer = serde_yaml::Deserializer::from_str(&source);
    let result = serde_transcode::transcode(deserializer, &mut serializer);
    let json_length = serializer.into_inner().position() as usize;
    if json_length == buffer.len() {
        return Err("expands too far through its YAML aliases".into());
    }
    result.map_err(|error| describe_parse_error("YAML", &error))?;

    let value =
        serde_json::from_slice(&buffer[..json_length]).map_err(|_| describe_depth_error())?;
    check_depth(&value)?;
    Ok(value)
}

/// Decodes YAML source text, and refuses text that would be too expensive to scan.
pub fn decode_yaml(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    let source = decode_document(bytes)?;
    if measure_bracket_depth(&source) > MAX_OPEN_COLLECTIONS
        || measure_compact_block_depth(&source) > MAX_OPEN_COLLECTIONS
    {
        return Err(describe_depth_error());
    }
    Ok(source)
}

/// Decodes a text file of any size: as UTF-8, unless a byte order mark names another encoding.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    let (decoded, _encoding, has_errors) = encoding_rs::UTF_8.decode(bytes);
    if has_errors {
        return Err("is not UTF-8 text".into());
    }
    Ok(decoded)
}

fn decode_document(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    if bytes.len() > MAX_DOCUMENT_BYTES {
        return Err(format!(
            "is larger than the limit of {} MiB",
            MAX_DOCUMENT_BYTES >> 20
        ));
    }
    decode_text(bytes)
}

/// Returns the largest number of brackets and braces that are open at once.
fn measure_bracket_depth(source: &str) -> usize {
    let mut depth: usize = 0;
    let mut max_depth = 0;
    for byte in source.bytes() {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        max_depth = max_depth.max(depth);
    }
    max_depth
}

/// Returns the largest number of block collections that one line opens, as in `- - - item`.
fn measure_compact_block_depth(source: &str) -> usize {
    let count_indicators = |line: &str| {
        line.split_whitespace()
            .take_while(|token| matches!(*token, "-" | "?" | ":"))
            .count()
    };
    source.lines().map(count_indicators).max().unwrap_or(0)
}

fn measure_depth(value: &Value) -> usize {
    match value {
        Value::Array(elements) => 1 + elements.iter().map(measure_depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(measure_depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn check_depth(value: &Value) -> Result<(), String> {
    if measure_depth(value) > MAX_DEPTH {
        return Err(describe_depth_error());
    }
    Ok(())
}

fn describe_parse_error(format: &str, error: &serde_json::Error) -> String {
    let message = error.to_string();
    // The parsers have a higher depth limit of their own, and their message lists every level.
    if message.contains("recursion limit exceeded") {
        return describe_depth_error();
    }
    format!("is not {format}: {message}")
}

fn describe_depth_error() -> String {
    format!("is nested deeper than the limit of {MAX_DEPTH} levels")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn byte_order_marks_and_crlf_do_not_affect_the_value() {
        let utf16: Vec<u8> = "\u{feff}a: [1, é]\r\n"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        let files: [(&str, &[u8]); 4] = [
            ("x.json", "\u{feff}{\"a\":\r\n[1, \"é\"]}\r\n".as_bytes()),
            (
                "x.yaml",
                "\u{feff}# title\r\n\r\na:\r\n- 1\r\n- é\r\n".as_bytes(),
            ),
            ("x.YML", "---\na: [1, é]".as_bytes()),
            ("x.yml", &utf16),
        ];
        for (name, bytes) in files {
            assert_eq!(
                parse_file(name, bytes),
                Ok(json!({"a": [1, "é"]})),
                "{name}"
            );
        }
    }

    #[test]
    fn errors_name_the_exceeded_limit() {
        let aliases = format!(
            "a: &a {}\nb: [{}]",
            "x".repeat(100_000),
            "*a,".repeat(100_000)
        );
        for (name, source, expected_error) in [
            ("x.yml", "[".repeat(1_000_000), "nested deeper"),
            (
                "x.yml",
                format!("{}1{}", "[".repeat(31), "]".repeat(31)),
                "nested deeper",
            ),
            (
                "x.json",
                format!("{}1{}", "[".repeat(31), "]".repeat(31)),
                "nested deeper",
            ),
            ("x.json", "[".repeat(1000), "nested deeper"),
            ("x.yml", "- ".repeat(1000), "nested deeper"),
            ("x.yml", aliases, "aliases"),
            ("x.json", " ".repeat(MAX_DOCUMENT_BYTES + 1), "larger than"),
        ] {
            let error = parse_file(name, source.as_bytes()).unwrap_err();
            assert!(error.contains(expected_error), "{error}");
        }
    }
}
