//! A gRPC client for methods that are known only by their descriptors.

use dsh_eval_proto::{SESSION_HEADER, json::decode_to_json};
use dsh_eval_transport::{
    client::{AuthorizedChannel, MAX_RESPONSE_BYTES},
    observe::TRACE_HEADER,
};
use prost::{Message, bytes::Buf};
use prost_reflect::{DynamicMessage, MessageDescriptor, MethodDescriptor};
use serde_json::Value;
use tonic::{
    Request, Status,
    client::Grpc,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    metadata::BinaryMetadataValue,
};

use crate::registry::Caller;

/// An oversized header would close the connection that all callers share.
const MAX_SESSION_ID_BYTES: usize = 1000;

/// Calls the unary `method` with `message`, and returns the response as JSON.
pub async fn call_method(
    channel: AuthorizedChannel,
    method: &MethodDescriptor,
    message: DynamicMessage,
    caller: Caller,
) -> Result<Value, Status> {
    let request = create_request(message, caller);
    let path = format!("/{}/{}", method.parent_service().full_name(), method.name())
        .try_into()
        .expect("proto names are valid in a path");
    let codec = DynamicCodec {
        response_type: method.output(),
    };

    let mut client = Grpc::new(channel).max_decoding_message_size(MAX_RESPONSE_BYTES);
    client
        .ready()
        .await
        .map_err(|error| Status::unavailable(error.to_string()))?;
    let response = client.unary(request, path, codec).await?;
    Ok(response.into_inner())
}

fn create_request(message: DynamicMessage, caller: Caller) -> Request<DynamicMessage> {
    let mut request = Request::new(message);
    let metadata = request.metadata_mut();

    let traceparent = caller.trace_id.to_traceparent();
    let traceparent = traceparent.try_into().expect("a traceparent is ASCII");
    metadata.insert(TRACE_HEADER, traceparent);

    if let Some(session_id) = caller.session_id {
        let length = session_id.floor_char_boundary(MAX_SESSION_ID_BYTES);
        let value = BinaryMetadataValue::from_bytes(&session_id.as_bytes()[..length]);
        metadata.insert_bin(SESSION_HEADER, value);
    }
    request
}

/// Encodes any message, and decodes messages of `response_type` into JSON.
#[derive(Clone)]
struct DynamicCodec {
    response_type: MessageDescriptor,
}

impl Codec for DynamicCodec {
    type Encode = DynamicMessage;
    type Decode = Value;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        self.clone()
    }

    fn decoder(&mut self) -> Self {
        self.clone()
    }
}

impl Encoder for DynamicCodec {
    type Item = DynamicMessage;
    type Error = Status;

    fn encode(
        &mut self,
        message: DynamicMessage,
        buffer: &mut EncodeBuf<'_>,
    ) -> Result<(), Status> {
        message
            .encode(buffer)
            .map_err(|error| Status::internal(error.to_string()))
    }
}

impl Decoder for DynamicCodec {
    type Item = Value;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Value>, Status> {
        let bytes = buffer.copy_to_bytes(buffer.remaining());
        decode_to_json(&self.response_type, &bytes)
            .map(Some)
            .map_err(|error| Status::internal(error.to_string()))
    }
}
