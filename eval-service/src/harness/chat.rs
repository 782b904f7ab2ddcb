//! The `openai-chat` harness: one request to an OpenAI-compatible endpoint.

use std::{env, io, sync::LazyLock, time::Instant};

use dsh_eval_core::{
    contract::condition::Condition, model::token_usage::TokenUsage, text::truncate_text,
};
use reqwest::{Client, header};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{
    drivers::{classify_api_error, get_effort, get_endpoint},
    http::{self, HttpError},
    report::{HarnessEvents, RoundOutcome},
};

const DEFAULT_ENDPOINT: &str = "https://api.openai.com/v1";
const MAX_ERROR_BODY_BYTES: usize = 2000;

/// All rounds share one client, since creating it reads the system's root certificates.
static CLIENT: LazyLock<Result<Client, HttpError>> =
    LazyLock::new(|| http::create_client(|name| env::var(name).ok()));

/// The inputs of one chat completion.
pub struct ChatRequest<'a> {
    pub condition: &'a Condition,
    pub api_key: Option<&'a str>,
    /// The system message.
    pub instructions: Option<&'a [u8]>,
    pub prompt: &'a [u8],
    pub deadline: Instant,
    pub stop: &'a CancellationToken,
}

/// The result of one chat completion.
pub struct ChatResponse {
    /// Its `outcome` is always set.
    pub events: HarnessEvents,
    /// Empty unless the status was 200.
    pub body: String,
}

/// Sends `request`, and blocks until a response, the deadline or cancellation.
pub fn request_completion(request: &ChatRequest) -> io::Result<ChatResponse> {
    match &*CLIENT {
        Ok(client) => send_blocking(client, request),
        Err(error) => Ok(ChatResponse::from_error(error)),
    }
}

fn send_blocking(client: &Client, request: &ChatRequest) -> io::Result<ChatResponse> {
    let endpoint = get_endpoint(request.condition).unwrap_or_else(|| DEFAULT_ENDPOINT.into());
    let url = format!("{}/chat/completions", endpoint.trim_end_matches('/'));
    let body = build_body(request).to_string();
    let build_request = || {
        let post = client
            .post(&url)
            .header(header::CONTENT_TYPE, "application/json")
            .body(body.clone());
        match request.api_key {
            Some(api_key) => post.bearer_auth(api_key),
            None => post,
        }
    };

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let send = http::send_with_retries(build_request, request.deadline);
    let result = runtime.block_on(request.stop.run_until_cancelled(send));
    // This closes the connection. A plain drop would also wait for a pending DNS lookup.
    runtime.shutdown_background();

    Ok(match result {
        Some(Ok(body)) => ChatResponse {
            events: parse_completion(&body),
            body,
        },
        Some(Err(error)) => ChatResponse::from_error(&error),
        None => ChatResponse::from_outcome(RoundOutcome::Stopped),
    })
}

impl ChatResponse {
    fn from_error(error: &HttpError) -> Self {
        Self::from_outcome(match error {
            HttpError::Status { status, body, .. } => {
                let excerpt = truncate_text(body.trim(), MAX_ERROR_BODY_BYTES);
                classify_api_error(format!("got HTTP {}: {excerpt}", status.as_u16()))
            }
            HttpError::Transport(cause) => {
                RoundOutcome::Fault(format!("got no answer from its endpoint: {cause}"))
            }
        })
    }

    fn from_outcome(outcome: RoundOutcome) -> Self {
        let events = HarnessEvents {
            outcome: Some(outcome),
            ..HarnessEvents::default()
        };
        Self {
            events,
            body: String::new(),
        }
    }
}

fn build_body(request: &ChatRequest) -> Value {
    let mut messages = Vec::new();
    if let Some(instructions) = request.instructions {
        messages.push(json!({"role": "system", "content": String::from_utf8_lossy(instructions)}));
    }
    messages.push(json!({"role": "user", "content": String::from_utf8_lossy(request.prompt)}));

    let mut body = json!({"model": request.condition.model(), "messages": messages});
    if let Some(effort) = get_effort(request.condition) {
        body["reasoning_effort"] = effort.into();
    }
    body
}

fn parse_completion(body: &str) -> HarnessEvents {
    let completion: Value = serde_json::from_str(body).unwrap_or_default();
    let choice = &completion["choices"][0];
    let outcome = match choice["finish_reason"].as_str() {
        _ if !choice["message"].is_object() => {
            RoundOutcome::Fault("got an answer that is no chat completion".into())
        }
        Some(reason @ ("length" | "content_filter")) => {
            RoundOutcome::Failed(format!("ended its reply with {reason}"))
        }
        _ => RoundOutcome::Completed,
    };
    let answer = choice["message"]["content"].as_str().unwrap_or_default();
    HarnessEvents {
        model: completion["model"].as_str().map(str::to_owned),
        usage: parse_usage(&completion["usage"]),
        answer: Some(answer.into()),
        turns: 1,
        outcome: Some(outcome),
        ..HarnessEvents::default()
    }
}

fn parse_usage(counts: &Value) -> Option<TokenUsage> {
    if !counts.is_object() {
        return None;
    }
    let get_count = |count: &Value| count.as_u64().unwrap_or(0);
    let usage = TokenUsage {
        input_tokens: get_count(&counts["prompt_tokens"]),
        output_tokens: get_count(&counts["completion_tokens"]),
        cache_read_tokens: get_count(&counts["prompt_tokens_details"]["cached_tokens"]),
        cache_write_tokens: 0,
    };
    Some(usage.without_cached_input())
}

#[cfg(test)]
mod tests {
    use std::{assert_matches, sync::Arc, time::Duration};

    use axum::{
        Router,
        body::Body,
        extract::Request,
        response::{IntoResponse, Response},
    };
    use dsh_eval_core::contract::condition;
    use parking_lot::Mutex;
    use tokio::{io::AsyncReadExt, net::TcpListener, runtime::Runtime};

    use super::*;

    const COMPLETION: &str = r#"{"choices": [{"message": {"content": "done"}}]}"#;
    const API_KEY: &str = "test-api-key";
    const TIMEOUT: Duration = Duration::from_secs(60);

    /// A server on the loopback interface. Dropping it ends its tasks.
    struct MockServer {
        url: String,
        /// The target of each request that it received.
        targets: Arc<Mutex<Vec<String>>>,
        _runtime: Runtime,
    }

    /// `respond` receives the index of a request. If it returns `None`, the request hangs.
    fn start_server(
        respond: impl Fn(usize) -> Option<Response> + Clone + Send + Sync + 'static,
    ) -> MockServer {
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let targets = Arc::new(Mutex::new(Vec::new()));
        let recorded_targets = targets.clone();
        let handler = move |request: Request| async move {
            let index = recorded_targets.lock().len();
            recorded_targets.lock().push(request.uri().to_string());
            match respond(index) {
                Some(response) => response,
                None => std::future::pending().await,
            }
        };
        runtime.spawn(axum::serve(listener, Router::new().fallback(handler)).into_future());
        MockServer {
            url,
            targets,
            _runtime: runtime,
        }
    }

    fn create_error_response(status: u16, retry_after: &str) -> Option<Response> {
        let response = Response::builder()
            .status(status)
            .header("retry-after", retry_after)
            .header("location", "/elsewhere");
        response.body(Body::from("refused")).ok()
    }

    fn get_outcome(
        endpoint: &str,
        timeout: Duration,
        stop: &CancellationToken,
        environment: &[(&str, &str)],
    ) -> RoundOutcome {
        let client = http::create_client(|name| {
            let (_, value) = environment.iter().find(|(key, _)| *key == name)?;
            Some(value.to_string())
        });
        let mut condition: Condition =
            serde_json::from_value(condition::create_default_declaration("test")).unwrap();
        condition.model.endpoint = Some(endpoint.into());
        let request = ChatRequest {
            condition: &condition,
            api_key: Some(API_KEY),
            instructions: None,
            prompt: b"prompt",
            deadline: Instant::now() + timeout,
            stop,
        };
        let response = send_blocking(&client.unwrap(), &request).unwrap();
        response.events.outcome.unwrap()
    }

    fn get_default_outcome(endpoint: &str) -> RoundOutcome {
        get_outcome(endpoint, TIMEOUT, &CancellationToken::new(), &[])
    }

    #[test]
    fn only_transient_statuses_are_retried_and_only_before_the_deadline() {
        let cases = [
            (429, "0", 6),
            (503, "0", 6),
            (503, "3600", 1),
            (401, "0", 1),
            (307, "0", 1),
        ];
        for (status, retry_after, expected_request_count) in cases {
            let server = start_server(move |_| create_error_response(status, retry_after));
            let expected = RoundOutcome::Fault(format!("got HTTP {status}: refused"));
            assert_eq!(get_default_outcome(&server.url), expected);
            assert_eq!(
                server.targets.lock().len(),
                expected_request_count,
                "{status}"
            );
        }
    }

    #[test]
    fn retry_without_a_valid_retry_after_uses_the_backoff_delay() {
        let server = start_server(|index| match index {
            0 => create_error_response(500, "soon"),
            _ => Some(COMPLETION.into_response()),
        });
        let start_time = Instant::now();
        assert_eq!(get_default_outcome(&server.url), RoundOutcome::Completed);
        assert!(start_time.elapsed() >= Duration::from_millis(500));
    }

    #[test]
    fn deadline_ends_a_pending_request() {
        let server = start_server(|_| None);
        let timeout = Duration::from_millis(100);
        assert_eq!(
            get_outcome(&server.url, timeout, &CancellationToken::new(), &[]),
            RoundOutcome::Fault("got no answer from its endpoint: timeout".into())
        );
    }

    #[test]
    fn cancellation_ends_a_pending_request() {
        let stop = CancellationToken::new();
        let server_stop = stop.clone();
        let server = start_server(move |_| {
            server_stop.cancel();
            None
        });
        assert_eq!(
            get_outcome(&server.url, TIMEOUT, &stop, &[]),
            RoundOutcome::Stopped
        );
    }

    #[test]
    fn oversized_body_is_a_fault() {
        let server = start_server(|_| Some(vec![b' '; http::MAX_BODY_BYTES + 1].into_response()));
        assert_matches!(
            get_default_outcome(&server.url),
            RoundOutcome::Fault(message) if message.ends_with("the limit of 16 MiB")
        );
    }

    #[test]
    fn https_starts_a_handshake_and_its_error_omits_the_url_and_the_key() {
        const TLS_HANDSHAKE_RECORD: u8 = 22;
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let endpoint = format!("https://{}/private", listener.local_addr().unwrap());
        let first_byte = runtime.spawn(async move {
            let accepted = tokio::time::timeout(TIMEOUT, listener.accept()).await;
            let (mut stream, _) = accepted.unwrap().unwrap();
            stream.read_u8().await.unwrap()
        });

        let outcome = format!("{:?}", get_default_outcome(&endpoint));
        assert_eq!(runtime.block_on(first_byte).unwrap(), TLS_HANDSHAKE_RECORD);
        assert!(
            outcome.contains("got no answer from its endpoint"),
            "{outcome}"
        );
        for secret in ["127.0.0.1", "private", API_KEY] {
            assert!(!outcome.contains(secret), "{outcome}");
        }
    }

    #[test]
    fn any_proxy_variable_applies_unless_no_proxy_excludes_the_host() {
        let cases = [
            ("ALL_PROXY", "", 1),
            ("https_proxy", "example.test", 1),
            ("HTTP_PROXY", "example.test, 127.0.0.1", 0),
            ("HTTP_PROXY", "*", 0),
        ];
        for (variable, excluded_hosts, expected_request_count) in cases {
            let server = start_server(|_| Some(COMPLETION.into_response()));
            let proxy = start_server(|_| Some(COMPLETION.into_response()));
            let environment = [(variable, proxy.url.as_str()), ("NO_PROXY", excluded_hosts)];
            let outcome = get_outcome(
                &server.url,
                TIMEOUT,
                &CancellationToken::new(),
                &environment,
            );
            assert_eq!(outcome, RoundOutcome::Completed);
            assert_eq!(
                proxy.targets.lock().len(),
                expected_request_count,
                "{environment:?}"
            );
        }
    }
}
