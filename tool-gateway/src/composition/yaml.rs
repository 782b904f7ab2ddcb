//! YAML files whose errors name a line.
//!
//! The parser exposes a position only in an error. So a node is located by deserializing the file
//! again with a visitor that fails on that node.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, bail};
use dsh_eval_document as document;
use serde::de::{self, Deserialize, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_yaml::Deserializer;

/// A parsed YAML file.
pub struct YamlFile {
    pub path: PathBuf,
    pub value: Value,
    source: String,
}

impl YamlFile {
    /// Parses `bytes`, the content of the file at `path`.
    pub fn from_bytes(path: &Path, bytes: &[u8]) -> Result<Self> {
        let add_path = |error| anyhow!("{} {error}", path.display());

        let source = document::decode_yaml(bytes).map_err(add_path)?.into_owned();
        if let Some(error) = find_syntax_error(&source) {
            let line = get_error_line(&error);
            bail!("{}:{line}: it is not YAML: {error}", path.display());
        }

        // This bounds the expansion of aliases, which the later passes rely on.
        let value = document::parse_yaml(bytes).map_err(add_path)?;
        if let Some(line) = find_js_tag_line(&source) {
            bail!(
                "{}:{line}: !!js is not evaluated here: write the value itself",
                path.display()
            );
        }

        Ok(Self {
            path: path.into(),
            value,
            source,
        })
    }

    /// Returns `file:line` for the node at the JSON pointer `pointer`. For a mapping's value, it
    /// is the line of the key.
    pub fn format_location(&self, pointer: &str) -> String {
        let segments: Vec<&str> = pointer.split('/').skip(1).collect();
        let locator = NodeLocator {
            segments: &segments,
        };
        let line = match locator.deserialize(Deserializer::from_str(&self.source)) {
            Err(error) => get_error_line(&error),
            Ok(()) => 1,
        };
        format!("{}:{line}", self.path.display())
    }
}

fn get_error_line(error: &serde_yaml::Error) -> usize {
    error.location().map_or(1, |location| location.line())
}

fn find_syntax_error(source: &str) -> Option<serde_yaml::Error> {
    // `IgnoredAny` does not expand aliases.
    Deserializer::from_str(source).find_map(|document| IgnoredAny::deserialize(document).err())
}

/// Finds the first node with DeepSeek Harness's `!!js` tag, which the parser would silently drop.
fn find_js_tag_line(source: &str) -> Option<usize> {
    if !source.contains("!!js") {
        return None;
    }
    // A local tag is deserialized as an enum, which a JSON value rejects. In a string or a comment,
    // the replacement has no effect on parsing.
    let with_local_tags = source.replace("!!js", "!js");
    let error = serde_yaml::from_str::<Value>(&with_local_tags).err()?;
    Some(get_error_line(&error))
}

/// Follows `segments` from the current node, and fails on the node that they lead to.
#[derive(Clone, Copy)]
struct NodeLocator<'a> {
    segments: &'a [&'a str],
}

impl NodeLocator<'_> {
    /// Returns the next segment, and the locator for the rest.
    fn split_first<E: de::Error>(&self) -> Result<(&str, Self), E> {
        match self.segments.split_first() {
            Some((segment, segments)) => Ok((segment, Self { segments })),
            None => Err(E::custom("located")),
        }
    }
}

impl<'de> DeserializeSeed<'de> for NodeLocator<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

/// The default methods fail on every scalar.
impl<'de> Visitor<'de> for NodeLocator<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a collection")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<(), A::Error> {
        let (segment, child_locator) = self.split_first()?;
        let index: usize = segment.parse().map_err(de::Error::custom)?;
        for _ in 0..index {
            sequence.next_element::<IgnoredAny>()?;
        }
        sequence.next_element_seed(child_locator)?;
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut mapping: A) -> Result<(), A::Error> {
        let (expected_key, child_locator) = self.split_first()?;
        let matcher = KeyMatcher {
            expected_key,
            fails_on_match: child_locator.segments.is_empty(),
        };
        while let Some(is_match) = mapping.next_key_seed(matcher)? {
            if is_match {
                return mapping.next_value_seed(child_locator);
            }
            mapping.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}

/// Deserializes a mapping's key to whether it equals `expected_key`.
#[derive(Clone, Copy)]
struct KeyMatcher<'a> {
    expected_key: &'a str,
    fails_on_match: bool,
}

impl<'de> DeserializeSeed<'de> for KeyMatcher<'_> {
    type Value = bool;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for KeyMatcher<'_> {
    type Value = bool;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<bool, E> {
        let is_match = key == self.expected_key;
        if is_match && self.fails_on_match {
            return Err(E::custom("located"));
        }
        Ok(is_match)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_source(source: &str) -> Result<YamlFile> {
        YamlFile::from_bytes("p.yml".as_ref(), source.as_bytes())
    }

    #[test]
    fn pointer_resolves_to_the_line_of_its_element_or_key() {
        let source = "# comment\n- {id: a}\n- id: b\n  1: x\n  insert:\n\n    - c\n    - {id: d}\n";
        let file = parse_source(source).expect("the source is valid");

        for (pointer, expected_line) in [
            ("", 2),
            ("/0/id", 2),
            ("/1", 3),
            ("/1/insert", 5),
            ("/1/insert/0", 7),
            ("/1/insert/1", 8),
        ] {
            let expected = format!("p.yml:{expected_line}");
            assert_eq!(file.format_location(pointer), expected, "{pointer}");
        }
    }

    #[test]
    fn syntax_errors_and_js_tags_name_their_line() {
        for (source, expected_prefix) in [
            ("[]\n- {", "p.yml:2: it is not YAML"),
            ("- a\n- *absent\n", "p.yml:2: it is not YAML"),
            ("- a\n\n- b: !!js process.env.B", "p.yml:3: !!js"),
            ("- a\n- !!js/function 'f'", "p.yml:2: !!js"),
            ("- a\n- !!js {b: 1}", "p.yml:2: !!js"),
        ] {
            let error = parse_source(source).err().expect("the source is invalid");
            assert!(error.to_string().starts_with(expected_prefix), "{error}");
        }
    }

    #[test]
    fn js_tag_in_a_string_or_comment_is_plain_text() {
        let file = parse_source("# !!js\n- '!!js a'\n- b !!js").expect("the source is valid");
        assert_eq!(file.value, serde_json::json!(["!!js a", "b !!js"]));
    }
}
