//! MCP on stdio. The SDK's own transport drops a request that is nested too deeply without a
//! response, and does not say why it refuses a large one.

use std::{
    io::{self, BufRead, Read, Write},
    sync::mpsc as std_mpsc,
    time::Duration,
};

use anyhow::Result;
use dsh_eval_transport::MAX_REQUEST_BYTES;
use rmcp::{
    ErrorData, RoleServer, ServiceExt,
    model::{ClientJsonRpcMessage, RequestId, ServerJsonRpcMessage},
    service::ServerInitializeError,
    transport::Transport,
};
use serde::{Deserialize, de::IgnoredAny};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
};

use super::handler::McpHandler;
use crate::dispatch::Dispatcher;

/// How much of an oversized line is read to find its id, which some clients put last.
const MAX_LINE_BYTES: u64 = 16 * MAX_REQUEST_BYTES as u64;
/// With this many unprocessed messages, the host's writes block.
const INCOMING_QUEUE_CAPACITY: usize = 64;
/// How long closing waits for queued messages to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(300);

/// Serves the default preset to one host, until it closes stdin.
pub async fn serve_stdio(dispatcher: Dispatcher) -> Result<()> {
    let preset = dispatcher.composition().default_preset().to_owned();
    let handler = McpHandler::new(dispatcher, preset);
    match handler.serve(StdioTransport::new()).await {
        Ok(running_service) => {
            running_service.waiting().await?;
            Ok(())
        }
        // Some hosts start a server only to ask for its protocol versions.
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

struct StdioTransport {
    incoming: mpsc::Receiver<ClientJsonRpcMessage>,
    /// `None` once the transport is closed.
    outgoing: Option<std_mpsc::Sender<OutgoingMessage>>,
    /// The reader and the writer. The reader ends with stdin, and the writer once the reader has
    /// ended and `outgoing` is dropped.
    io_threads: JoinSet<io::Result<()>>,
}

struct OutgoingMessage {
    message: ServerJsonRpcMessage,
    /// Receives the result of the write.
    result_sender: Option<oneshot::Sender<io::Result<()>>>,
}

impl StdioTransport {
    fn new() -> Self {
        let (incoming_sender, incoming) = mpsc::channel(INCOMING_QUEUE_CAPACITY);
        let (outgoing, outgoing_receiver) = std_mpsc::channel();
        let error_sender = outgoing.clone();

        let mut io_threads = JoinSet::new();
        io_threads.spawn_blocking(move || read_messages(&incoming_sender, &error_sender));
        io_threads.spawn_blocking(move || {
            write_messages(outgoing_receiver);
            Ok(())
        });
        Self {
            incoming,
            outgoing: Some(outgoing),
            io_threads,
        }
    }
}

impl Transport<RoleServer> for StdioTransport {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let (result_sender, result_receiver) = oneshot::channel();
        if let Some(outgoing) = &self.outgoing {
            let _ = outgoing.send(OutgoingMessage {
                message,
                result_sender: Some(result_sender),
            });
        }
        async {
            match result_receiver.await {
                Ok(result) => result,
                Err(_) => Err(io::ErrorKind::BrokenPipe.into()),
            }
        }
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        self.incoming.recv().await
    }

    async fn close(&mut self) -> io::Result<()> {
        self.outgoing = None;
        // A thread that is blocked on a pipe cannot be interrupted, so the wait is bounded.
        let join_threads = async { while self.io_threads.join_next().await.is_some() {} };
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, join_threads).await;
        Ok(())
    }
}

fn write_messages(outgoing: std_mpsc::Receiver<OutgoingMessage>) {
    for outgoing_message in outgoing {
        let result = write_message(&outgoing_message.message);
        if let Some(result_sender) = outgoing_message.result_sender {
            let _ = result_sender.send(result);
        }
    }
}

fn write_message(message: &ServerJsonRpcMessage) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    io::stdout().write_all(&line)
}

/// Forwards each valid line of stdin to `incoming`, and responds to invalid ones on `outgoing`.
fn read_messages(
    incoming: &mpsc::Sender<ClientJsonRpcMessage>,
    outgoing: &std_mpsc::Sender<OutgoingMessage>,
) -> io::Result<()> {
    let mut stdin = io::stdin().lock();
    while let Some(line) = read_line(&mut stdin)? {
        let error_message = match parse_message(&line) {
            Ok(message) => {
                incoming
                    .blocking_send(message)
                    .map_err(|_| io::ErrorKind::BrokenPipe)?;
                continue;
            }
            Err(error_message) => error_message,
        };

        // Responding to anything but a request could make two peers exchange errors forever.
        let request_id = find_request_id(&line);
        if request_id.is_some() || line.len() > MAX_REQUEST_BYTES {
            let error = ErrorData::invalid_request(error_message, None);
            let _ = outgoing.send(OutgoingMessage {
                message: ServerJsonRpcMessage::error(error, request_id),
                result_sender: None,
            });
        }
    }
    Ok(())
}

/// Reads one line, truncated to [`MAX_LINE_BYTES`]. Returns `None` at the end of the input.
fn read_line(input: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    let byte_count = input.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
    if byte_count == 0 {
        return Ok(None);
    }
    if byte_count as u64 == MAX_LINE_BYTES && !line.ends_with(b"\n") {
        input.skip_until(b'\n')?;
    }
    Ok(Some(line))
}

fn parse_message(line: &[u8]) -> Result<ClientJsonRpcMessage, String> {
    if line.len() > MAX_REQUEST_BYTES {
        return Err(format!(
            "the request is larger than the limit of {} MiB",
            MAX_REQUEST_BYTES >> 20
        ));
    }
    serde_json::from_slice(line).map_err(|error| format!("the request cannot be read: {error}"))
}

/// Skips the other members, which takes neither memory nor stack.
fn find_request_id(line: &[u8]) -> Option<RequestId> {
    #[derive(Deserialize)]
    struct Envelope {
        id: RequestId,
        #[serde(rename = "method")]
        _method: IgnoredAny,
    }

    let envelope: Envelope = serde_json::from_slice(line).ok()?;
    Some(envelope.id)
}
