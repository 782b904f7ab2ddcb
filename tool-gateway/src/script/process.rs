//! The gateway's side of a plugin's process. It enforces the timeouts, and performs the plugin's
//! sleeps and nested calls.

use std::{
    io,
    path::PathBuf,
    process::Stdio,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
    sync::{Semaphore, SemaphorePermit},
    task::JoinSet,
};

use super::{
    child::{MEMORY_LIMIT_BYTES, PROGRAM_NAME},
    protocol::{Completion, ErrorKind, MAX_LINE_BYTES, Message, Reply, Request, Source, Turn},
};
use crate::registry::{PLUGIN_LIMIT, Refusal, ToolCall, ToolResult};

/// The total time that one load or call may compute, excluding sleeps and nested calls.
const COMPUTE_BUDGET: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const LOAD_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_PENDING_REQUESTS: usize = 100;
const MAX_ERROR_CHARS: usize = 2000;

const PLUGIN_CRASHED: &str = "PLUGIN_CRASHED";
const PLUGIN_FAILED: &str = "PLUGIN_FAILED";

/// Limits the busy processes of all plugins, those of loads and nested calls included. Excess
/// calls are refused, since waiting could deadlock nested calls.
static BUSY_PROCESSES: Semaphore = Semaphore::const_new(64);

/// A child process that runs one plugin. Dropping it kills the process.
pub struct Process {
    start_time: Instant,
    child: Child,
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
}

/// A failed load or call.
pub struct ProcessError {
    pub refusal: Refusal,
    /// Whether the process can no longer be used.
    pub is_fatal: bool,
}

impl Process {
    /// Starts this program again under [`PROGRAM_NAME`].
    pub fn spawn_child() -> Result<Self, ProcessError> {
        // Checked early, so that an overloaded gateway starts no process.
        drop(acquire_permit()?);

        let mut child = spawn_current_program().map_err(|error| {
            let message = format!("the plugin's process did not start: {}", error.kind());
            ProcessError::new_fatal(PLUGIN_CRASHED, message)
        })?;
        let stdin = child.stdin.take().expect("stdin is piped");
        let stdout = child.stdout.take().expect("stdout is piped");
        Ok(Self {
            start_time: Instant::now(),
            child,
            stdin,
            stdout: BufReader::new(stdout),
        })
    }

    pub fn start_time(&self) -> Instant {
        self.start_time
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Loads `source`, and returns the plugin's description.
    pub async fn load_plugin(&mut self, source: &Source) -> Result<Value, ProcessError> {
        let operation = self.run_to_completion(Message::Load(source), None);
        run_within_limits(LOAD_TIMEOUT, operation).await
    }

    /// Runs `call`, and returns an object with the output's `text` and `value`.
    pub async fn call_tool(&mut self, call: &ToolCall) -> Result<Value, ProcessError> {
        let message = Message::Call {
            tool: &call.tool_name,
            arguments: &call.arguments,
        };
        let operation = self.run_to_completion(message, Some(call));
        run_within_limits(CALL_TIMEOUT, operation).await
    }

    /// Sends `message`, and serves the plugin's requests until it completes. Requests that are
    /// still pending then are aborted. `parent_call` is `None` during a load.
    async fn run_to_completion(
        &mut self,
        mut message: Message<'_>,
        parent_call: Option<&ToolCall>,
    ) -> Result<Value, ProcessError> {
        let mut pending_requests = JoinSet::new();
        let mut remaining_budget = COMPUTE_BUDGET;
        loop {
            let start_time = Instant::now();
            let turn = self.exchange_turn(&message, remaining_budget).await?;
            remaining_budget = remaining_budget.saturating_sub(start_time.elapsed());

            if let Some(completion) = turn.completion {
                return convert_completion(completion);
            }
            if pending_requests.len() + turn.requests.len() > MAX_PENDING_REQUESTS {
                return Err(ProcessError::new_limit_exceeded(format!(
                    "the plugin waits for more than the limit of {MAX_PENDING_REQUESTS} \
                     things at once"
                )));
            }
            for request in turn.requests {
                spawn_request(&mut pending_requests, request, parent_call);
            }

            let Some(Ok(reply)) = pending_requests.join_next().await else {
                return Err(ProcessError::new_fatal(
                    PLUGIN_FAILED,
                    "the plugin waits for something that can never happen",
                ));
            };
            message = Message::Reply(reply);
        }
    }

    async fn exchange_turn(
        &mut self,
        message: &Message<'_>,
        timeout: Duration,
    ) -> Result<Turn, ProcessError> {
        let Ok(result) = tokio::time::timeout(timeout, self.exchange_line(message)).await else {
            return Err(ProcessError::new_limit_exceeded(format!(
                "the plugin computed for longer than the limit of {} seconds",
                COMPUTE_BUDGET.as_secs()
            )));
        };

        // A broken pipe means the same as the end of the output.
        let line = result.unwrap_or_default();
        if line.is_empty() {
            let message = "the plugin's process crashed";
            return Err(ProcessError::new_fatal(PLUGIN_CRASHED, message));
        }
        if line.len() == MAX_LINE_BYTES {
            return Err(ProcessError::new_limit_exceeded(format!(
                "the plugin gave more than the limit of {} MiB",
                MAX_LINE_BYTES >> 20
            )));
        }
        serde_json::from_slice(&line).map_err(|error| {
            let message = format!("the plugin gave what cannot be read: {error}");
            ProcessError::new_fatal(PLUGIN_FAILED, message)
        })
    }

    /// Writes `message` as one line, and reads one line of at most [`MAX_LINE_BYTES`].
    async fn exchange_line(&mut self, message: &Message<'_>) -> io::Result<Vec<u8>> {
        let mut input_line = serde_json::to_vec(message)?;
        input_line.push(b'\n');
        self.stdin.write_all(&input_line).await?;

        let mut output_line = Vec::new();
        let mut limited_stdout = (&mut self.stdout).take(MAX_LINE_BYTES as u64);
        limited_stdout.read_until(b'\n', &mut output_line).await?;
        Ok(output_line)
    }
}

impl ProcessError {
    fn new_fatal(reason: &str, message: impl Into<String>) -> Self {
        Self {
            refusal: Refusal::new(reason, message),
            is_fatal: true,
        }
    }

    fn new_limit_exceeded(message: String) -> Self {
        Self::new_fatal(PLUGIN_LIMIT, message)
    }
}

impl From<ProcessError> for Refusal {
    fn from(error: ProcessError) -> Self {
        error.refusal
    }
}

fn spawn_current_program() -> io::Result<Child> {
    // The path in /proc still works after an upgrade has replaced the executable.
    let program = if cfg!(target_os = "linux") {
        PathBuf::from("/proc/self/exe")
    } else {
        std::env::current_exe()?
    };
    Command::new(program)
        .arg0(PROGRAM_NAME)
        .env_clear()
        .current_dir("/")
        .kill_on_drop(true)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
}

fn acquire_permit() -> Result<SemaphorePermit<'static>, ProcessError> {
    BUSY_PROCESSES.try_acquire().map_err(|_| ProcessError {
        refusal: Refusal::new(
            "OVERLOADED",
            "too many plugin calls are under way: try again shortly",
        ),
        is_fatal: false,
    })
}

/// Runs `operation` with a permit of [`BUSY_PROCESSES`], for at most `timeout`.
async fn run_within_limits(
    timeout: Duration,
    operation: impl Future<Output = Result<Value, ProcessError>>,
) -> Result<Value, ProcessError> {
    let _permit = acquire_permit()?;
    match tokio::time::timeout(timeout, operation).await {
        Ok(result) => result,
        Err(_) => Err(ProcessError::new_limit_exceeded(format!(
            "the plugin took longer than the limit of {} seconds",
            timeout.as_secs()
        ))),
    }
}

fn convert_completion(completion: Completion) -> Result<Value, ProcessError> {
    let (kind, message) = match completion {
        Completion::Succeeded(value) => return Ok(value),
        Completion::Failed { kind, message } => (kind, message),
    };
    let reason = match kind {
        ErrorKind::InvalidArguments => "ARGUMENT_INVALID",
        ErrorKind::Exception => PLUGIN_FAILED,
        ErrorKind::InvalidOutput => "OUTPUT_INVALID",
        ErrorKind::OutOfMemory => {
            return Err(ProcessError::new_limit_exceeded(format!(
                "the plugin used more than the limit of {} MiB of memory",
                MEMORY_LIMIT_BYTES >> 20
            )));
        }
    };
    Err(ProcessError {
        refusal: Refusal::new(reason, format!("{message:.MAX_ERROR_CHARS$}")),
        is_fatal: false,
    })
}

fn spawn_request(tasks: &mut JoinSet<Reply>, request: Request, parent_call: Option<&ToolCall>) {
    match request {
        Request::Sleep { id, milliseconds } => {
            tasks.spawn(async move {
                tokio::time::sleep(Duration::from_millis(milliseconds)).await;
                let result = Value::Null;
                Reply { id, result }
            });
        }
        Request::Invoke {
            id,
            name,
            arguments,
        } => {
            let nested_call = parent_call.map(|call| call.create_nested_call(name, arguments));
            tasks.spawn(async move {
                let result = encode_tool_result(invoke_nested_call(nested_call).await);
                Reply { id, result }
            });
        }
    }
}

async fn invoke_nested_call(nested_call: Option<ToolCall>) -> ToolResult {
    match nested_call {
        Some(call) => call.invoke_tool().await,
        None => Err(Refusal::new(
            PLUGIN_FAILED,
            "a tool can be called only during a call",
        )),
    }
}

/// Encodes the value that the plugin's `ctx.tools.execute` resolves to.
fn encode_tool_result(result: ToolResult) -> Value {
    match result {
        Ok(output) => json!({
            "isError": false,
            "value": output.value,
            "content": [{"type": "text", "text": output.text}],
        }),
        Err(refusal) => json!({
            "isError": true,
            "content": [{"type": "text", "text": refusal.to_string()}],
            "error": {"message": refusal.message, "code": refusal.reason},
        }),
    }
}
