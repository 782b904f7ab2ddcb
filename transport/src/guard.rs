//! A server's policy for incoming requests: the role, concurrency limit and timeout of each path.
//! The middleware in [`crate::stack`] enforces it.

use std::time::Duration;

use subtle::ConstantTimeEq;

use crate::token::Role;

/// What a server tells the middleware stack about its paths and tokens.
pub trait RequestPolicy: Send + Sync + 'static {
    /// How rejection messages name this server.
    const SERVER_NAME: &'static str = "service";

    /// Returns the role that `path` requires, or `None` if it requires no token.
    fn get_required_role(&self, path: &str) -> Option<Role>;

    /// Returns the role that `token` authenticates, or `None` if the token is unknown.
    fn authenticate_token(&self, token: &str) -> Option<Role>;

    /// Returns the class of requests to `path`.
    fn classify_path(&self, path: &str) -> RequestClass;
}

/// A group of requests with one concurrency limit and one timeout.
///
/// Each class has its own semaphore, so a saturated class neither delays nor sheds the requests
/// of another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestClass {
    /// Distinguishes classes whose limits are equal.
    pub name: &'static str,
    /// Requests in flight beyond this number are rejected with `OVERLOADED`.
    pub max_concurrency: usize,
    /// The longest time until the response headers. A shorter `grpc-timeout` takes precedence.
    pub timeout: Option<Duration>,
}

impl RequestClass {
    /// Requests that are never shed and have no server-side timeout, such as health checks.
    pub const UNLIMITED: Self = Self {
        name: "unlimited",
        max_concurrency: tokio::sync::Semaphore::MAX_PERMITS,
        timeout: None,
    };
}

/// Whether `path` belongs to the gRPC health service.
pub fn is_health_path(path: &str) -> bool {
    path.starts_with("/grpc.health.v1.Health/")
}

/// Extracts the bearer token from the value of an `Authorization` header.
pub fn parse_bearer_token(header: &str) -> Option<&str> {
    let (scheme, token) = header.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("bearer") {
        return None;
    }
    Some(token.trim())
}

/// Compares two tokens in constant time.
pub fn is_same_token(supplied: &str, expected: &str) -> bool {
    supplied.as_bytes().ct_eq(expected.as_bytes()).into()
}
