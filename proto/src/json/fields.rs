//! The properties of a field that determine its JSON form, shared by schemas and values.

use prost_reflect::{FieldDescriptor, MessageDescriptor};

use crate::descriptor::DESCRIPTOR_POOL;

/// Whether the field has the option `required` of `options.proto`.
pub fn is_required(field: &FieldDescriptor) -> bool {
    has_option(field, "dsheval.v1.required")
}

/// Whether the field has the option `omit_unset` of `options.proto`.
pub fn is_omitted_when_unset(field: &FieldDescriptor) -> bool {
    has_option(field, "dsheval.v1.omit_unset")
}

/// Whether the message is `google.protobuf.Value`, which maps to any JSON value.
pub fn is_free_form(message: &MessageDescriptor) -> bool {
    message.full_name() == "google.protobuf.Value"
}

/// Returns the message type of a oneof member, whose keys are flattened into the parent object.
pub fn get_flattened_message(field: &FieldDescriptor) -> Option<MessageDescriptor> {
    // The compiler wraps each `optional` field in a synthetic oneof.
    if field.containing_oneof()?.is_synthetic() {
        return None;
    }
    field.kind().as_message().cloned()
}

fn has_option(field: &FieldDescriptor, option_name: &str) -> bool {
    // Most fields have no options, and this check is cheaper than decoding them.
    if field.field_descriptor_proto().options.is_none() {
        return false;
    }
    DESCRIPTOR_POOL
        .get_extension_by_name(option_name)
        .is_some_and(|option| field.options().has_extension(&option))
}
