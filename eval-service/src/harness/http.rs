//! An HTTP client for a model's endpoint, with retries and a deadline.

use std::{
    error::Error,
    time::{Duration, Instant},
};

use backon::{ExponentialBuilder, Retryable};
use reqwest::{Client, NoProxy, Proxy, RequestBuilder, StatusCode, header, redirect};

const MAX_RETRIES: usize = 5;
/// The delay doubles with each retry, unless the response has a `Retry-After` header.
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(500);
pub const MAX_BODY_BYTES: usize = 16 << 20;
/// The first of these that holds an HTTP or HTTPS proxy applies to requests of either scheme.
const PROXY_VARIABLES: [&str; 6] = [
    "ALL_PROXY",
    "all_proxy",
    "HTTPS_PROXY",
    "https_proxy",
    "HTTP_PROXY",
    "http_proxy",
];

/// Why a request did not return status 200.
#[derive(Debug)]
pub enum HttpError {
    /// The server responded with another status.
    Status {
        status: StatusCode,
        retry_after: Option<Duration>,
        body: String,
    },
    /// No complete response arrived. The description holds neither the URL nor a header.
    Transport(String),
}

/// Creates a client. `get_variable` reads the environment variables that configure a proxy.
pub fn create_client(get_variable: impl Fn(&str) -> Option<String>) -> Result<Client, HttpError> {
    // reqwest uses the process's default provider. An error means that one is already installed.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();

    let create_builder = || {
        let builder = Client::builder()
            .user_agent(concat!("dsh-eval/", env!("CARGO_PKG_VERSION")))
            // A redirect could send the API key to another host.
            .redirect(redirect::Policy::none())
            // A connection ends with the runtime that opened it, and each round has its own.
            .pool_max_idle_per_host(0);
        match find_proxy(&get_variable) {
            Some(proxy) => builder.proxy(proxy),
            None => builder.no_proxy(),
        }
    };
    // Building fails on a machine without root certificates. Plain HTTP must still work there.
    let client = create_builder().build().or_else(|error| {
        let cause = get_root_cause(&error);
        tracing::warn!("openai-chat cannot verify HTTPS endpoints: {cause}");
        create_builder().tls_certs_only([]).build()
    })?;
    Ok(client)
}

/// Sends the request that `build_request` returns, and returns the body of its 200 response.
///
/// Retries after status 429 or 5xx, unless the delay would end after `deadline`.
pub async fn send_with_retries(
    build_request: impl Fn() -> RequestBuilder,
    deadline: Instant,
) -> Result<String, HttpError> {
    let get_remaining_time = || deadline.saturating_duration_since(Instant::now());
    let backoff = ExponentialBuilder::new()
        .with_min_delay(FIRST_RETRY_DELAY)
        .with_max_times(MAX_RETRIES);
    let send = || send_request(build_request().timeout(get_remaining_time()));

    send.retry(backoff)
        .adjust(|error, backoff_delay| {
            // `backoff_delay` is `None` once the retries are used up.
            let delay = error.get_retry_delay(backoff_delay?)?;
            (delay < get_remaining_time()).then_some(delay)
        })
        .await
}

impl HttpError {
    /// The delay before the next attempt. `None` if the error is permanent.
    fn get_retry_delay(&self, backoff_delay: Duration) -> Option<Duration> {
        let Self::Status {
            status,
            retry_after,
            ..
        } = self
        else {
            return None;
        };
        let is_transient = *status == StatusCode::TOO_MANY_REQUESTS || status.as_u16() >= 500;
        is_transient.then_some(retry_after.unwrap_or(backoff_delay))
    }
}

impl From<reqwest::Error> for HttpError {
    fn from(error: reqwest::Error) -> Self {
        if error.is_timeout() {
            return Self::Transport("timeout".into());
        }
        Self::Transport(get_root_cause(&error.without_url()).to_string())
    }
}

async fn send_request(request: RequestBuilder) -> Result<String, HttpError> {
    let mut response = request.send().await?;
    let status = response.status();
    let retry_after = response
        .headers()
        .get(header::RETRY_AFTER)
        .and_then(|value| parse_retry_after(value.to_str().ok()?, jiff::Timestamp::now()));

    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_BODY_BYTES {
            let limit = MAX_BODY_BYTES >> 20;
            let message = format!("the response body is larger than the limit of {limit} MiB");
            return Err(HttpError::Transport(message));
        }
        body.extend_from_slice(&chunk);
    }
    let body = String::from_utf8(body)
        .map_err(|_| HttpError::Transport("the response body is not valid UTF-8".into()))?;

    if status != StatusCode::OK {
        return Err(HttpError::Status {
            status,
            retry_after,
            body,
        });
    }
    Ok(body)
}

/// Parses a `Retry-After` header, which holds either a number of seconds or an HTTP date.
fn parse_retry_after(value: &str, now: jiff::Timestamp) -> Option<Duration> {
    let seconds: f64 = match value.trim().parse() {
        Ok(seconds) => seconds,
        Err(_) => {
            let parser = jiff::fmt::rfc2822::DateTimeParser::new();
            let retry_time = parser.parse_timestamp(value).ok()?;
            retry_time.duration_since(now).as_secs_f64()
        }
    };
    Duration::try_from_secs_f64(seconds.max(0.0)).ok()
}

fn find_proxy(get_variable: &impl Fn(&str) -> Option<String>) -> Option<Proxy> {
    let proxy = PROXY_VARIABLES
        .into_iter()
        .filter_map(get_variable)
        .filter(|url| !url.starts_with("socks"))
        .find_map(|url| Proxy::all(url).ok())?;

    let excluded_hosts = get_variable("NO_PROXY").or_else(|| get_variable("no_proxy"));
    let excluded_hosts = excluded_hosts.unwrap_or_default();
    if excluded_hosts.split(',').any(|host| host.trim() == "*") {
        return None;
    }
    // reqwest's syntax for `*.example.com` is `.example.com`.
    Some(proxy.no_proxy(NoProxy::from_string(&excluded_hosts.replace("*.", "."))))
}

fn get_root_cause<'a>(mut error: &'a (dyn Error + 'static)) -> &'a dyn Error {
    while let Some(source) = error.source() {
        error = source;
    }
    error
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_an_http_date() {
        let now = "2027-01-08T12:00:00Z".parse().unwrap();
        let cases = [
            (" 2 ", Some(2000)),
            ("0.25", Some(250)),
            ("-1", Some(0)),
            ("Fri, 08 Jan 2027 12:00:30 GMT", Some(30_000)),
            ("Fri, 08 Jan 2027 11:00:00 GMT", Some(0)),
            ("1e99", None),
            ("soon", None),
        ];
        for (value, expected) in cases {
            let expected = expected.map(Duration::from_millis);
            assert_eq!(parse_retry_after(value, now), expected, "{value}");
        }
    }
}
