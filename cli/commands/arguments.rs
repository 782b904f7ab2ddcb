//! Arguments and value parsers that several commands share.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use dsh_eval_proto::json::JsonEnum;

/// The positional argument that selects a run.
#[derive(clap::Args)]
pub struct RunArgument {
    /// A run id, or an experiment id for its newest run
    pub run: String,
}

/// Creates a parser that accepts the JSON names of `values`.
pub fn create_enum_parser<E>(values: &[E]) -> impl TypedValueParser<Value = E>
where
    E: JsonEnum + Send + Sync + 'static,
{
    PossibleValuesParser::new(values.iter().map(|value| value.to_json_name()))
        .map(|name| E::from_json_name(&name).expect("the parser accepts only names of this enum"))
}
