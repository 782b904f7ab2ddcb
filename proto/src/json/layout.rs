//! The JSON layout of each message type, derived from its descriptor once and cached.
//!
//! Querying the descriptor for each value would cost more than serializing the value.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError},
};

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::{
    enums::{EnumValue, list_enum_values},
    fields::{get_flattened_message, is_free_form, is_omitted_when_unset},
};

/// The fields of a message type, in the order of their JSON keys.
pub struct MessageLayout {
    pub fields: Vec<FieldLayout>,
}

/// How one field maps to JSON.
pub struct FieldLayout {
    pub number: u32,
    pub json_name: String,
    pub representation: Representation,
    pub value_type: ValueType,
}

/// How a field appears in the JSON object of its message.
#[derive(Clone, Copy)]
pub enum Representation {
    /// One value, which is the type's default if the field is unset.
    Defaulted,
    /// One value, or null if the field is unset.
    Nullable,
    /// One value, or no key if the field is unset.
    Omissible,
    /// A oneof member, whose keys are merged into the parent object.
    Flattened,
    List,
    Map,
}

/// The type of a field's value, or of each element of a list or map.
pub enum ValueType {
    Scalar(Kind),
    Enum(Vec<EnumValue>),
    FreeForm,
    Message(LazyLayout),
}

/// The layout of a nested message. It is resolved on first use, so message types may be recursive.
pub struct LazyLayout {
    descriptor: MessageDescriptor,
    layout: OnceLock<Arc<MessageLayout>>,
}

/// Returns the cached layout of a message type, and builds it on the first call.
pub fn get_layout(message: &MessageDescriptor) -> Arc<MessageLayout> {
    static CACHE: LazyLock<Mutex<HashMap<String, Arc<MessageLayout>>>> =
        LazyLock::new(Mutex::default);

    let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(layout) = cache.get(message.full_name()) {
        return Arc::clone(layout);
    }

    let fields = message.fields().map(FieldLayout::new).collect();
    let layout = Arc::new(MessageLayout { fields });
    cache.insert(message.full_name().to_owned(), Arc::clone(&layout));
    layout
}

impl LazyLayout {
    pub fn get_layout(&self) -> &MessageLayout {
        self.layout.get_or_init(|| get_layout(&self.descriptor))
    }
}

impl FieldLayout {
    fn new(field: FieldDescriptor) -> Self {
        let representation = if get_flattened_message(&field).is_some() {
            Representation::Flattened
        } else if field.is_map() {
            Representation::Map
        } else if field.is_list() {
            Representation::List
        } else if is_omitted_when_unset(&field) {
            Representation::Omissible
        } else if field.supports_presence() {
            Representation::Nullable
        } else {
            Representation::Defaulted
        };

        let value_type = match field.kind() {
            Kind::Enum(descriptor) => ValueType::Enum(list_enum_values(&descriptor).collect()),
            Kind::Message(descriptor) if is_free_form(&descriptor) => ValueType::FreeForm,
            Kind::Message(descriptor) => ValueType::Message(LazyLayout {
                descriptor,
                layout: OnceLock::new(),
            }),
            scalar => ValueType::Scalar(scalar),
        };

        Self {
            number: field.number(),
            json_name: field.json_name().to_owned(),
            representation,
            value_type,
        }
    }
}
