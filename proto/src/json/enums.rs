//! The JSON names of enum values: `VERDICT_SOURCE_LLM_DRAFT` is `llm-draft`.

use prost_reflect::EnumDescriptor;

/// Converts a proto enum to and from its JSON name. Every enum of this crate implements it.
pub trait JsonEnum: Copy {
    /// Returns the value's JSON name, or `""` for `Unspecified`, which is null in JSON.
    fn to_json_name(self) -> &'static str;

    /// Returns the value with this JSON name, which is never `Unspecified`.
    fn from_json_name(name: &str) -> Option<Self>;
}

macro_rules! impl_json_enum {
    ($enum_type:ty, $($variant:ident => $json_name:literal,)*) => {
        impl JsonEnum for $enum_type {
            fn to_json_name(self) -> &'static str {
                match self {
                    Self::Unspecified => "",
                    $(Self::$variant => $json_name,)*
                }
            }

            fn from_json_name(name: &str) -> Option<Self> {
                match name {
                    $($json_name => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/json_enums.rs"));

/// A value of an enum for which only the descriptor is available.
pub(super) struct EnumValue {
    pub number: i32,
    pub json_name: String,
}

/// Lists the values of an enum, except zero, which is null in JSON.
pub(super) fn list_enum_values(descriptor: &EnumDescriptor) -> impl Iterator<Item = EnumValue> {
    let zero_value = descriptor.default_value();
    let prefix = zero_value.name().trim_suffix("UNSPECIFIED").to_owned();

    descriptor
        .values()
        .filter(|value| value.number() != 0)
        .map(move |value| {
            let short_name = value.name().trim_prefix(&prefix);
            EnumValue {
                number: value.number(),
                json_name: short_name.to_ascii_lowercase().replace('_', "-"),
            }
        })
}

/// Lists the JSON names of an enum, in order of value.
pub(super) fn list_json_names(descriptor: &EnumDescriptor) -> Vec<String> {
    list_enum_values(descriptor)
        .map(|value| value.json_name)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{descriptor::DESCRIPTOR_POOL, gateway, v1};

    fn assert_names_match_descriptor<E: JsonEnum + Into<i32>>(enum_name: &str) {
        let descriptor = DESCRIPTOR_POOL.get_enum_by_name(enum_name).unwrap();
        for expected in list_enum_values(&descriptor) {
            let value = E::from_json_name(&expected.json_name).unwrap();
            assert_eq!(value.into(), expected.number);
            assert_eq!(value.to_json_name(), expected.json_name);
        }
    }

    #[test]
    fn generated_names_match_descriptor() {
        assert_names_match_descriptor::<v1::ExperimentStatus>("dsheval.v1.ExperimentStatus");
        assert_names_match_descriptor::<v1::results::Measure>("dsheval.v1.Results.Measure");
        assert_names_match_descriptor::<gateway::row::State>("toolgateway.v1.Row.State");
    }

    #[test]
    fn json_name_is_kebab_case_without_prefix() {
        assert_eq!(v1::VerdictSource::LlmDraft.to_json_name(), "llm-draft");
    }

    #[test]
    fn unspecified_value_has_no_json_name() {
        assert_eq!(v1::Bucket::Unspecified.to_json_name(), "");
        assert_eq!(v1::Bucket::from_json_name(""), None);
        assert_eq!(v1::Bucket::from_json_name("unspecified"), None);
    }
}
