//! A zero-copy reader of the protobuf [wire format].
//!
//! prost's own reader, `prost::encoding`, is not part of its public API.
//!
//! [wire format]: https://protobuf.dev/programming-guides/encoding/

const WIRE_TYPE_VARINT: u64 = 0;
const WIRE_TYPE_FIXED_64: u64 = 1;
const WIRE_TYPE_LENGTH_DELIMITED: u64 = 2;
const WIRE_TYPE_FIXED_32: u64 = 5;

const MAX_FIELD_NUMBER: u64 = (1 << 29) - 1;
const MAX_VARINT_BYTES: usize = 10;

/// One occurrence of a field in an encoded message.
pub struct Record<'a> {
    pub field_number: u32,
    pub value: WireValue<'a>,
}

/// An encoded value, not yet interpreted as its field's type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WireValue<'a> {
    Varint(u64),
    /// The payload of a length-delimited or fixed-width record.
    Bytes(&'a [u8]),
}

/// The input is not a valid encoded message.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum WireError {
    #[error("a varint is truncated or exceeds 64 bits")]
    InvalidVarint,
    #[error("field number {0} is not in the range 1 to {MAX_FIELD_NUMBER}")]
    InvalidFieldNumber(u64),
    #[error("field {field_number} has the unsupported wire type {wire_type}")]
    UnsupportedWireType { field_number: u32, wire_type: u64 },
    #[error("field {field_number} is truncated: expected {length} bytes, got {remaining}")]
    Truncated {
        field_number: u32,
        length: u64,
        remaining: usize,
    },
}

impl<'a> WireValue<'a> {
    /// The value of an unset field, which reads as the default of every type.
    pub const UNSET: Self = Self::Varint(0);

    /// Returns the varint, or 0 for another wire type.
    pub fn as_varint(self) -> u64 {
        match self {
            Self::Varint(varint) => varint,
            Self::Bytes(_) => 0,
        }
    }

    /// Returns the payload, which is empty for a varint.
    pub fn as_bytes(self) -> &'a [u8] {
        match self {
            Self::Varint(_) => &[],
            Self::Bytes(bytes) => bytes,
        }
    }
}

/// Splits an encoded message into its records, in wire order.
pub fn read_records(mut input: &[u8]) -> Result<Vec<Record<'_>>, WireError> {
    // 32 records cover most messages without a reallocation.
    let mut records = Vec::with_capacity(input.len().min(32));
    while !input.is_empty() {
        records.push(read_record(&mut input)?);
    }
    Ok(records)
}

/// Expands the values of a repeated varint field, each of which may be a packed sequence.
pub fn unpack_varints<'a>(values: &[WireValue<'a>]) -> Result<Vec<WireValue<'a>>, WireError> {
    let mut varints = Vec::new();
    for &value in values {
        match value {
            WireValue::Varint(_) => varints.push(value),
            WireValue::Bytes(mut packed) => {
                while !packed.is_empty() {
                    varints.push(WireValue::Varint(read_varint(&mut packed)?));
                }
            }
        }
    }
    Ok(varints)
}

fn read_record<'a>(input: &mut &'a [u8]) -> Result<Record<'a>, WireError> {
    let tag = read_varint(input)?;
    let field_number = match tag >> 3 {
        number @ 1..=MAX_FIELD_NUMBER => number as u32,
        number => return Err(WireError::InvalidFieldNumber(number)),
    };

    let value = match tag & 0b111 {
        WIRE_TYPE_VARINT => WireValue::Varint(read_varint(input)?),
        WIRE_TYPE_FIXED_64 => read_payload(input, field_number, 8)?,
        WIRE_TYPE_FIXED_32 => read_payload(input, field_number, 4)?,
        WIRE_TYPE_LENGTH_DELIMITED => {
            let length = read_varint(input)?;
            read_payload(input, field_number, length)?
        }
        wire_type => {
            return Err(WireError::UnsupportedWireType {
                field_number,
                wire_type,
            });
        }
    };
    Ok(Record {
        field_number,
        value,
    })
}

fn read_payload<'a>(
    input: &mut &'a [u8],
    field_number: u32,
    length: u64,
) -> Result<WireValue<'a>, WireError> {
    if length > input.len() as u64 {
        return Err(WireError::Truncated {
            field_number,
            length,
            remaining: input.len(),
        });
    }

    let (payload, rest) = input.split_at(length as usize);
    *input = rest;
    Ok(WireValue::Bytes(payload))
}

/// Reads 7 bits per byte, least significant first, until a byte without the continuation bit.
fn read_varint(input: &mut &[u8]) -> Result<u64, WireError> {
    // Fast path: most tags and lengths fit in one byte.
    if let [byte @ 0..0x80, rest @ ..] = *input {
        *input = rest;
        return Ok(u64::from(*byte));
    }

    let mut varint = 0;
    for (index, &byte) in input.iter().take(MAX_VARINT_BYTES).enumerate() {
        // The last byte has room for only one bit.
        if index == MAX_VARINT_BYTES - 1 && byte > 1 {
            break;
        }

        varint |= u64::from(byte & 0x7f) << (7 * index);
        if byte & 0x80 == 0 {
            *input = &input[index + 1..];
            return Ok(varint);
        }
    }
    Err(WireError::InvalidVarint)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_rejected(input: &[u8], expected: &str) {
        assert_eq!(read_records(input).err().unwrap().to_string(), expected);
    }

    #[test]
    fn malformed_messages_are_rejected() {
        let invalid_varint = "a varint is truncated or exceeds 64 bits";
        assert_rejected(b"\x08\x80", invalid_varint);
        assert_rejected(
            b"\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x02",
            invalid_varint,
        );
        assert_rejected(
            b"\x00\x00",
            "field number 0 is not in the range 1 to 536870911",
        );
        assert_rejected(b"\x0b\x0c", "field 1 has the unsupported wire type 3");
        assert_rejected(
            b"\x12\x05ab",
            "field 2 is truncated: expected 5 bytes, got 2",
        );
    }

    #[test]
    fn packed_and_unpacked_varints_are_concatenated() {
        let values = [
            WireValue::Varint(0),
            WireValue::Bytes(b""),
            WireValue::Bytes(b"\x01\x96\x01"),
        ];
        let expected = [0, 1, 150].map(WireValue::Varint);
        assert_eq!(unpack_varints(&values).unwrap(), expected);
    }
}
