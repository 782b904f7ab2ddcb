//! The network and file input that the three programs share: the servers' middleware stack,
//! tokens, TLS, logs, metrics, gRPC channels and document parsing.

pub mod client;
pub mod guard;
pub mod observe;
mod reflection;
pub mod server;
mod signal;
pub mod stack;
mod tls;
pub mod token;

/// The largest request that either server reads, over gRPC, HTTP or stdio.
pub const MAX_REQUEST_BYTES: usize = 4 << 20;
