//! Serializes messages as JSON, directly from their wire encoding.
//!
//! Decoding into a `prost_reflect::DynamicMessage` first takes 2.3 times as long, even with a
//! cached layout: 0.70 ms instead of 0.30 ms for a page of 100 cells. That would add a tenth to
//! the 4 ms of the entire MCP call, and would double the cost of counting a page's JSON bytes.

use std::io;

use prost::{Message, Name};
use prost_reflect::{Kind, MessageDescriptor};
use serde::{
    Serialize, Serializer,
    ser::{Error, SerializeMap},
};
use serde_json::Value;

use super::{
    free_form,
    layout::{FieldLayout, MessageLayout, Representation, ValueType, get_layout},
    wire::{Record, WireValue, read_records, unpack_varints},
};
use crate::descriptor::DESCRIPTOR_POOL;

/// Converts a message of this crate to JSON.
pub fn to_json<M: Message + Name>(message: &M) -> Value {
    decode_to_json(&get_descriptor::<M>(), &message.encode_to_vec())
        .expect("a message decodes as its own type")
}

/// Converts `bytes`, an encoded message of type `descriptor`, to JSON.
pub fn decode_to_json(descriptor: &MessageDescriptor, bytes: &[u8]) -> serde_json::Result<Value> {
    let layout = &get_layout(descriptor);
    serde_json::to_value(EncodedMessage { layout, bytes })
}

/// Returns the size in bytes of a message's compact JSON text, without allocating the text.
pub fn count_json_bytes<M: Message + Name>(message: &M) -> usize {
    let encoded_message = EncodedMessage {
        layout: &get_layout(&get_descriptor::<M>()),
        bytes: &message.encode_to_vec(),
    };

    let mut counter = ByteCounter::default();
    serde_json::to_writer(&mut counter, &encoded_message)
        .expect("a message decodes as its own type");
    counter.byte_count
}

fn get_descriptor<M: Name>() -> MessageDescriptor {
    DESCRIPTOR_POOL
        .get_message_by_name(&M::full_name())
        .expect("the message is defined in this crate's proto files")
}

#[derive(Default)]
struct ByteCounter {
    byte_count: usize,
}

impl io::Write for ByteCounter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.byte_count += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A message, which serializes as an object.
struct EncodedMessage<'a> {
    layout: &'a MessageLayout,
    bytes: &'a [u8],
}

impl Serialize for EncodedMessage<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(Some(self.layout.fields.len()))?;
        self.serialize_fields(&mut object)?;
        object.end()
    }
}

impl EncodedMessage<'_> {
    fn serialize_fields<M: SerializeMap>(&self, object: &mut M) -> Result<(), M::Error> {
        let records = read_records(self.bytes).map_err(Error::custom)?;
        for field in &self.layout.fields {
            serialize_field(field, &records, object)?;
        }
        Ok(())
    }
}

fn serialize_field<M: SerializeMap>(
    field: &FieldLayout,
    records: &[Record],
    object: &mut M,
) -> Result<(), M::Error> {
    let key = &field.json_name;
    let value_type = &field.value_type;
    let Some(value) = find_last_value(field, records) else {
        return serialize_unset_field(field, object);
    };

    match (field.representation, value_type) {
        (Representation::Flattened, ValueType::Message(member)) => {
            let message = EncodedMessage {
                layout: member.get_layout(),
                bytes: value.as_bytes(),
            };
            message.serialize_fields(object)
        }
        (Representation::Map, ValueType::Message(entry)) => {
            let map = EncodedMap {
                entry_layout: entry.get_layout(),
                entries: collect_values(field, records),
            };
            object.serialize_entry(key, &map)
        }
        (Representation::List, _) => {
            let list = EncodedList {
                value_type,
                values: collect_values(field, records),
            };
            object.serialize_entry(key, &list)
        }
        _ => object.serialize_entry(key, &EncodedValue { value_type, value }),
    }
}

fn serialize_unset_field<M: SerializeMap>(
    field: &FieldLayout,
    object: &mut M,
) -> Result<(), M::Error> {
    let key = &field.json_name;
    match field.representation {
        Representation::Flattened | Representation::Omissible => Ok(()),
        Representation::Nullable => object.serialize_entry(key, &Value::Null),
        Representation::List => object.serialize_entry(key, &Value::Array(Vec::new())),
        Representation::Map => object.serialize_entry(key, &serde_json::Map::new()),
        Representation::Defaulted => {
            let default_value = EncodedValue {
                value_type: &field.value_type,
                value: WireValue::UNSET,
            };
            object.serialize_entry(key, &default_value)
        }
    }
}

/// If a singular field occurs several times, its last occurrence is its value.
fn find_last_value<'a>(field: &FieldLayout, records: &[Record<'a>]) -> Option<WireValue<'a>> {
    records
        .iter()
        .rfind(|record| record.field_number == field.number)
        .map(|record| record.value)
}

fn collect_values<'a>(field: &FieldLayout, records: &[Record<'a>]) -> Vec<WireValue<'a>> {
    records
        .iter()
        .filter(|record| record.field_number == field.number)
        .map(|record| record.value)
        .collect()
}

/// A repeated field, which serializes as an array.
struct EncodedList<'a> {
    value_type: &'a ValueType,
    values: Vec<WireValue<'a>>,
}

impl Serialize for EncodedList<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let value_type = self.value_type;
        let elements = match value_type {
            ValueType::Message(_)
            | ValueType::FreeForm
            | ValueType::Scalar(Kind::String | Kind::Bytes) => &self.values,
            ValueType::Scalar(_) | ValueType::Enum(_) => {
                &unpack_varints(&self.values).map_err(Error::custom)?
            }
        };
        serializer.collect_seq(
            elements
                .iter()
                .map(|&value| EncodedValue { value_type, value }),
        )
    }
}

/// A map field, which serializes as an object with sorted keys.
struct EncodedMap<'a> {
    /// On the wire, each entry is a message of two fields: the key and the value.
    entry_layout: &'a MessageLayout,
    entries: Vec<WireValue<'a>>,
}

impl Serialize for EncodedMap<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let [key_field, value_field] = self.entry_layout.fields.as_slice() else {
            return Err(Error::custom("a map entry must have exactly two fields"));
        };

        let mut pairs = Vec::with_capacity(self.entries.len());
        for entry in &self.entries {
            let records = read_records(entry.as_bytes()).map_err(Error::custom)?;
            let key = EncodedValue::from_field(key_field, &records);
            let value = EncodedValue::from_field(value_field, &records);
            pairs.push((key, value));
        }

        pairs.sort_by_key(|(key, _)| key.value.as_bytes());
        serializer.collect_map(pairs)
    }
}

/// A single value with its type.
struct EncodedValue<'a> {
    value_type: &'a ValueType,
    value: WireValue<'a>,
}

impl<'a> EncodedValue<'a> {
    fn from_field(field: &'a FieldLayout, records: &[Record<'a>]) -> Self {
        Self {
            value_type: &field.value_type,
            value: find_last_value(field, records).unwrap_or(WireValue::UNSET),
        }
    }
}

impl Serialize for EncodedValue<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let varint = self.value.as_varint();
        let bytes = self.value.as_bytes();

        match self.value_type {
            ValueType::Scalar(Kind::Bool) => serializer.serialize_bool(varint != 0),
            ValueType::Scalar(Kind::Int32 | Kind::Int64) => serializer.serialize_i64(varint as i64),
            ValueType::Scalar(Kind::Uint32 | Kind::Uint64) => serializer.serialize_u64(varint),
            ValueType::Scalar(Kind::Double) => {
                let double = f64::from_le_bytes(bytes.try_into().unwrap_or_default());
                free_form::to_json_number(double).serialize(serializer)
            }
            ValueType::Scalar(Kind::String | Kind::Bytes) => {
                serializer.serialize_str(&String::from_utf8_lossy(bytes))
            }
            ValueType::Scalar(kind) => {
                Err(Error::custom(format!("type {kind:?} has no JSON mapping")))
            }
            ValueType::Enum(values) => {
                match values.iter().find(|value| value.number == varint as i32) {
                    Some(value) => serializer.serialize_str(&value.json_name),
                    None => serializer.serialize_none(),
                }
            }
            ValueType::FreeForm => {
                let value = prost_types::Value::decode(bytes).map_err(Error::custom)?;
                free_form::from_proto_value(value).serialize(serializer)
            }
            ValueType::Message(message) => {
                let layout = message.get_layout();
                EncodedMessage { layout, bytes }.serialize(serializer)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use prost_reflect::{DynamicMessage, FieldDescriptor, Value as ProtoValue};
    use serde_json::json;

    use super::*;
    use crate::{json::enums::list_json_names, v1};

    /// Returns a sample value for a scalar or enum field, and its expected JSON.
    fn build_sample(field: &FieldDescriptor) -> (ProtoValue, Value) {
        let (value, expected) = match field.kind() {
            Kind::Bool => (ProtoValue::Bool(true), json!(true)),
            Kind::Int32 => (ProtoValue::I32(-7), json!(-7)),
            Kind::Int64 => (ProtoValue::I64(i64::MIN), json!(i64::MIN)),
            Kind::Uint32 => (ProtoValue::U32(u32::MAX), json!(u32::MAX)),
            Kind::Uint64 => (ProtoValue::U64(u64::MAX), json!(u64::MAX)),
            Kind::Double => (ProtoValue::F64(-0.25), json!(-0.25)),
            Kind::String => (ProtoValue::String("é".into()), json!("é")),
            Kind::Bytes => (ProtoValue::Bytes("b".into()), json!("b")),
            Kind::Enum(descriptor) => {
                let json_names = list_json_names(&descriptor);
                (ProtoValue::EnumNumber(1), json!(json_names[0]))
            }
            kind => panic!("{} has the unsupported type {kind:?}", field.full_name()),
        };

        if field.is_list() {
            (
                ProtoValue::List(vec![value; 2]),
                json!([expected, expected]),
            )
        } else {
            (value, expected)
        }
    }

    /// prost-reflect encodes a value in every field, so a field of an unsupported type fails here.
    #[test]
    fn every_scalar_field_decodes_to_its_encoded_value() {
        let mut field_count = 0;
        for descriptor in DESCRIPTOR_POOL.all_messages() {
            if descriptor.full_name().starts_with("google") || descriptor.is_map_entry() {
                continue;
            }
            for field in descriptor.fields() {
                if field.kind().as_message().is_some() {
                    continue;
                }

                let (value, expected) = build_sample(&field);
                let mut message = DynamicMessage::new(descriptor.clone());
                message.set_field(&field, value);
                let bytes = message.encode_to_vec();

                let name = field.full_name();
                let actual = decode_to_json(&descriptor, &bytes).unwrap();
                assert_eq!(actual[field.json_name()], expected, "{name}");

                let truncated = &bytes[..bytes.len() - 1];
                assert!(decode_to_json(&descriptor, truncated).is_err(), "{name}");
                field_count += 1;
            }
        }
        assert!(field_count > 100);
    }

    #[test]
    fn oneof_is_flattened_and_unset_fields_are_explicit() {
        let page = v1::CellPage {
            run_id: "run".into(),
            filter: Some(v1::cell_page::Filter::default()),
            buckets: [("done".into(), 2), ("active".into(), 0)].into(),
            ..Default::default()
        };
        let response = v1::ListCellsResponse {
            view: Some(v1::list_cells_response::View::Cells(page)),
        };

        let expected = json!({
            "runId": "run",
            "state": null,
            "filter": {},
            "total": 0,
            "matched": 0,
            "buckets": {"active": 0, "done": 2},
            "cells": [],
            "nextCursor": null,
        });
        assert_eq!(to_json(&response), expected);
        assert_eq!(count_json_bytes(&response), expected.to_string().len());
    }
}
