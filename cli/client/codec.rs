//! Passes encoded messages through tonic, and decodes the responses afterwards.

use std::marker::PhantomData;

use anyhow::{Context, Result};
use prost::{
    Message,
    bytes::{Buf, BufMut, Bytes},
};
use tonic::{
    Status, Streaming,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
};

/// The responses of a server-streaming method.
pub struct ResponseStream<M> {
    encoded_responses: Streaming<Bytes>,
    response_type: PhantomData<M>,
}

impl<M: Message + Default> ResponseStream<M> {
    pub(super) fn new(encoded_responses: Streaming<Bytes>) -> Self {
        Self {
            encoded_responses,
            response_type: PhantomData,
        }
    }

    /// Returns the next response, or `None` at the end of the stream.
    pub async fn receive_next(&mut self) -> Result<Option<M>> {
        match self.encoded_responses.message().await? {
            Some(bytes) => Ok(Some(decode_response(bytes)?)),
            None => Ok(None),
        }
    }
}

pub(super) fn decode_response<M: Message + Default>(bytes: Bytes) -> Result<M> {
    M::decode(bytes).context("decode the service's response")
}

/// A codec for messages that are already encoded.
pub(super) struct RawCodec;

impl Codec for RawCodec {
    type Encode = Vec<u8>;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for RawCodec {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&message);
        Ok(())
    }
}

impl Decoder for RawCodec {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
