//! The JSON mapping of the proto messages, derived from their descriptors.
//!
//! It differs from the standard ProtoJSON mapping:
//!
//! - Arguments are snake_case and parsed strictly.
//! - Results are camelCase, and include zeros, nulls and empty lists.
//! - 64-bit integers are numbers.
//! - Enum values are lower-case names without the type's prefix (see [`JsonEnum`]).
//! - The selected message of a oneof is flattened into its parent.

mod arguments;
mod enums;
mod fields;
mod free_form;
mod layout;
mod results;
mod schema;
mod wire;

pub use self::{
    arguments::{ArgumentError, parse_arguments},
    enums::JsonEnum,
    free_form::{from_proto_value, to_json_number, to_proto_value},
    results::{count_json_bytes, decode_to_json, to_json},
    schema::{build_input_schema, build_output_schema, get_method_comment},
};
