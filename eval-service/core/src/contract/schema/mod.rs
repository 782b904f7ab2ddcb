//! The subset of JSON Schema that describes the documents and the stage outputs.

mod subset;
mod validator;
mod value;

pub use self::{
    subset::check_subset,
    validator::{Schema, list_violations},
    value::{as_integer, as_list, is_json_equal},
};
