//! Adapters between message streams and blocking readers and writers.

use std::{
    io::{self, BufWriter, Cursor, Read, Write},
    pin::Pin,
    task::{Context, Poll},
};

use dsh_eval_core::error::Result;
use tokio::{
    runtime::Handle,
    sync::mpsc::{self, Receiver, Sender},
    task::JoinSet,
};
use tokio_stream::Stream;
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};

use super::{call::Call, call_class::CallClass, service::Service};

const MAX_CHUNK_BYTES: usize = 256 << 10;
/// When this many messages are buffered, the producer waits for the client.
const CHANNEL_CAPACITY: usize = 2;

/// The sending half of a [`ResponseStream`].
pub type MessageSender<M> = Sender<Result<M, Status>>;

/// A stream that owns the task that produces it. Dropping the stream aborts the task.
pub struct ResponseStream<M> {
    receiver: Receiver<Result<M, Status>>,
    _producer: JoinSet<()>,
}

/// A blocking reader over the chunks of a client's stream.
pub struct UploadReader<M> {
    chunk: Cursor<Vec<u8>>,
    messages: Streaming<M>,
    into_chunk: fn(M) -> Vec<u8>,
    runtime: Handle,
}

/// A blocking writer that sends its bytes as messages.
struct ChunkWriter<M> {
    sender: MessageSender<M>,
    into_message: fn(Vec<u8>) -> M,
}

impl<M: Send + 'static> ResponseStream<M> {
    /// Streams the messages that an async producer sends, followed by its error if it fails.
    pub fn from_task<F>(produce: impl FnOnce(MessageSender<M>) -> F) -> Self
    where
        F: Future<Output = Result<(), Status>> + Send + 'static,
    {
        let (sender, receiver) = mpsc::channel(CHANNEL_CAPACITY);
        let future = produce(sender.clone());

        let mut producer = JoinSet::new();
        producer.spawn(async move {
            if let Err(status) = future.await {
                // The send fails only if the client has disconnected.
                let _ = sender.send(Err(status)).await;
            }
        });
        Self {
            receiver,
            _producer: producer,
        }
    }

    /// Streams the messages that a blocking producer sends. Its token is cancelled if the client
    /// disconnects.
    pub fn from_blocking(
        call: Call,
        produce: impl FnOnce(&Service, MessageSender<M>, &CancellationToken) -> Result<()>
        + Send
        + 'static,
    ) -> Self {
        let call = call.with_class(CallClass::Transfer);
        Self::from_task(async move |sender| {
            let cancellation = CancellationToken::new();
            let _cancel_on_abort = cancellation.clone().drop_guard();
            call.run_blocking(move |service| produce(service, sender, &cancellation))
                .await
        })
    }

    /// Streams the bytes that `write` writes, in chunks that `into_message` wraps.
    pub fn from_writer(
        call: Call,
        into_message: fn(Vec<u8>) -> M,
        write: impl FnOnce(&Service, &mut dyn Write) -> Result<()> + Send + 'static,
    ) -> Self {
        Self::from_blocking(call, move |service, sender, _| {
            let chunk_writer = ChunkWriter {
                sender,
                into_message,
            };
            let mut writer = BufWriter::with_capacity(MAX_CHUNK_BYTES, chunk_writer);
            write(service, &mut writer)?;
            Ok(writer.flush()?)
        })
    }
}

impl<M> Stream for ResponseStream<M> {
    type Item = Result<M, Status>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.receiver.poll_recv(context)
    }
}

impl<M> UploadReader<M> {
    /// Reads `first_chunk`, then the chunk that `into_chunk` takes from each of `messages`.
    pub fn new(first_chunk: Vec<u8>, messages: Streaming<M>, into_chunk: fn(M) -> Vec<u8>) -> Self {
        Self {
            chunk: Cursor::new(first_chunk),
            messages,
            into_chunk,
            runtime: Handle::current(),
        }
    }
}

impl<M> Read for UploadReader<M> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.position() == self.chunk.get_ref().len() as u64 {
            match self.runtime.block_on(self.messages.message()) {
                Ok(Some(message)) => self.chunk = Cursor::new((self.into_chunk)(message)),
                Ok(None) => return Ok(0),
                Err(_) => return Err(io::ErrorKind::ConnectionAborted.into()),
            }
        }
        self.chunk.read(buffer)
    }
}

impl<M> Write for ChunkWriter<M> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(MAX_CHUNK_BYTES)];
        let message = (self.into_message)(chunk.to_vec());
        match self.sender.blocking_send(Ok(message)) {
            Ok(()) => Ok(chunk.len()),
            Err(_) => Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
