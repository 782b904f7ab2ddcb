//! The HTTP server of the mock model.

use std::{
    net::TcpListener,
    sync::Arc,
    thread::{self, JoinHandle},
};

use axum::{
    Json, Router,
    body::Bytes,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::{
    request::list_offered_tools,
    response::{Api, ToolCall, Turn},
};

const SHELL_TOOL_NAMES: [&str; 3] = ["bash", "Bash", "exec_command"];

/// What a script tells the mock model to respond with.
pub enum Reply {
    Text(String),
    /// Runs this command with the shell tool that the request offers.
    ShellCall(String),
    /// Calls the offered tool whose name has this suffix, with these arguments.
    ToolCall(&'static str, Value),
    /// An error response with a `Retry-After` header.
    HttpError {
        status: u16,
        retry_after_seconds: u32,
    },
    /// Text that is attributed to this model instead of the requested one.
    FromOtherModel(&'static str),
}

/// A running mock model server. Dropping it stops the server.
pub struct MockModel {
    pub url: String,
    state: Arc<ServerState>,
    server_thread: Option<JoinHandle<()>>,
}

impl MockModel {
    /// Starts a server that answers with `script`, which may block. The script receives each
    /// request's body, with the request's credential header added under the key `authorization`.
    pub fn start(script: impl Fn(&Value) -> Reply + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(ServerState {
            script: Box::new(script),
            requests: Mutex::default(),
            shutdown: Notify::new(),
        });

        let server_state = state.clone();
        let server_thread = thread::spawn(move || serve_requests(listener, server_state));
        Self {
            url,
            state,
            server_thread: Some(server_thread),
        }
    }

    /// Returns the requests received so far, as the script saw them.
    pub fn get_requests(&self) -> Vec<Value> {
        self.state.requests.lock().clone()
    }
}

impl Drop for MockModel {
    fn drop(&mut self) {
        self.state.shutdown.notify_one();
        if let Some(server_thread) = self.server_thread.take() {
            let _ = server_thread.join();
        }
    }
}

struct ServerState {
    script: Box<dyn Fn(&Value) -> Reply + Send + Sync>,
    requests: Mutex<Vec<Value>>,
    shutdown: Notify,
}

#[tokio::main(flavor = "current_thread")]
async fn serve_requests(listener: TcpListener, state: Arc<ServerState>) {
    listener.set_nonblocking(true).unwrap();
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    let router = Router::new()
        .fallback(handle_request)
        .layer(DefaultBodyLimit::disable())
        .with_state(state.clone());

    tokio::select! {
        result = axum::serve(listener, router) => result.unwrap(),
        () = state.shutdown.notified() => {}
    }
}

async fn handle_request(
    State(state): State<Arc<ServerState>>,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let Some(api) = Api::from_path(uri.path()) else {
        return create_not_found_response();
    };
    let Ok(mut request) = serde_json::from_slice::<Value>(&body) else {
        return create_not_found_response();
    };
    let credential = headers
        .get(header::AUTHORIZATION)
        .or(headers.get("x-api-key"));
    request["authorization"] = json!(credential.map(|value| value.to_str().unwrap()));

    tokio::task::spawn_blocking(move || run_script(&state, api, &request))
        .await
        .unwrap()
}

fn create_not_found_response() -> Response {
    (StatusCode::NOT_FOUND, Json(json!({}))).into_response()
}

/// Records `request`, and encodes the script's reply to it.
fn run_script(state: &ServerState, api: Api, request: &Value) -> Response {
    let request_number = {
        let mut requests = state.requests.lock();
        requests.push(request.clone());
        requests.len()
    };

    let mut turn = Turn {
        id: format!("id{request_number}"),
        model: request["model"].clone(),
        text: "READY".into(),
        tool_call: None,
    };
    match (state.script)(request) {
        Reply::Text(text) => turn.text = text,
        Reply::FromOtherModel(model) => turn.model = model.into(),
        Reply::ShellCall(command) => turn.tool_call = Some(create_shell_call(request, &command)),
        Reply::ToolCall(name_suffix, arguments) => {
            turn.tool_call = Some(create_tool_call(request, name_suffix, &arguments));
        }
        Reply::HttpError {
            status,
            retry_after_seconds,
        } => {
            let status = StatusCode::from_u16(status).unwrap();
            let headers = [(header::RETRY_AFTER, retry_after_seconds.to_string())];
            let body = json!({"error": {"message": "scripted refusal"}});
            return (status, headers, Json(body)).into_response();
        }
    }

    if request["stream"] == true {
        let headers = [(header::CONTENT_TYPE, "text/event-stream")];
        (headers, turn.to_event_stream(api)).into_response()
    } else {
        Json(turn.to_completion()).into_response()
    }
}

fn create_tool_call(request: &Value, name_suffix: &str, arguments: &Value) -> ToolCall {
    let tool = list_offered_tools(request)
        .into_iter()
        .find(|tool| tool.name.ends_with(name_suffix))
        .unwrap_or_else(|| panic!("the request offers no tool whose name ends in {name_suffix}"));
    ToolCall {
        namespace: tool.namespace,
        name: tool.name,
        arguments_json: arguments.to_string(),
    }
}

fn create_shell_call(request: &Value, command: &str) -> ToolCall {
    let tool = list_offered_tools(request)
        .into_iter()
        .find(|tool| SHELL_TOOL_NAMES.contains(&tool.name.as_str()))
        .expect("the request offers no shell tool");
    let arguments = if tool.name == "exec_command" {
        json!({"cmd": command})
    } else {
        json!({"command": command, "description": "Run it"})
    };
    ToolCall {
        namespace: None,
        name: tool.name,
        arguments_json: arguments.to_string(),
    }
}
