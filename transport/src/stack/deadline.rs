//! Middleware that fails a request whose response headers are not ready in time.
//!
//! tower's own timeout is fixed. This one also honours the client's `grpc-timeout` header.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use axum::{extract::Request, http::HeaderMap};
use tonic::codegen::BoxFuture;
use tower::{BoxError, Layer, Service};

use super::rejection::Rejection;

/// The gRPC specification allows at most this many digits in `grpc-timeout`.
const MAX_TIMEOUT_DIGITS: usize = 8;

/// Creates [`Deadline`] services.
pub struct DeadlineLayer {
    server_timeout: Option<Duration>,
}

/// Applies the shorter of the server's timeout and the client's.
pub struct Deadline<S> {
    inner: S,
    server_timeout: Option<Duration>,
}

impl DeadlineLayer {
    pub fn new(server_timeout: Option<Duration>) -> Self {
        Self { server_timeout }
    }
}

impl<S> Layer<S> for DeadlineLayer {
    type Service = Deadline<S>;

    fn layer(&self, inner: S) -> Self::Service {
        Deadline {
            inner,
            server_timeout: self.server_timeout,
        }
    }
}

impl<S> Service<Request> for Deadline<S>
where
    S: Service<Request, Error: Into<BoxError>, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = BoxFuture<S::Response, BoxError>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(context).map_err(Into::into)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let timeouts = [self.server_timeout, get_client_timeout(request.headers())];
        let shortest_timeout = timeouts.into_iter().flatten().min();

        let response = self.inner.call(request);
        Box::pin(async move {
            let Some(timeout) = shortest_timeout else {
                return response.await.map_err(Into::into);
            };
            match tokio::time::timeout(timeout, response).await {
                Ok(result) => result.map_err(Into::into),
                Err(_) => Err(Rejection::DeadlineExceeded(timeout).into()),
            }
        })
    }
}

fn get_client_timeout(headers: &HeaderMap) -> Option<Duration> {
    let header = headers.get("grpc-timeout")?.to_str().ok()?;
    parse_grpc_timeout(header)
}

/// Parses digits followed by a unit. A malformed header is ignored, as tonic's server does.
fn parse_grpc_timeout(header: &str) -> Option<Duration> {
    let (digits, unit) = header.split_at_checked(header.len().checked_sub(1)?)?;
    if digits.len() > MAX_TIMEOUT_DIGITS {
        return None;
    }

    let count = digits.parse().ok()?;
    match unit {
        "H" => Some(Duration::from_hours(count)),
        "M" => Some(Duration::from_mins(count)),
        "S" => Some(Duration::from_secs(count)),
        "m" => Some(Duration::from_millis(count)),
        "u" => Some(Duration::from_micros(count)),
        "n" => Some(Duration::from_nanos(count)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grpc_timeout_is_parsed_in_every_unit() {
        for (header, expected) in [
            ("99999999H", Duration::from_hours(99_999_999)),
            ("3M", Duration::from_secs(180)),
            ("4S", Duration::from_secs(4)),
            ("5m", Duration::from_millis(5)),
            ("6u", Duration::from_micros(6)),
            ("7n", Duration::from_nanos(7)),
        ] {
            assert_eq!(parse_grpc_timeout(header), Some(expected), "{header}");
        }
    }

    #[test]
    fn malformed_grpc_timeout_is_ignored() {
        for header in ["", "S", "5", "5s", "-5S", "1.5S", "123456789S", "5é"] {
            assert_eq!(parse_grpc_timeout(header), None, "{header}");
        }
    }
}
