//! The adapter for hosts that speak MCP, on stdio or streamable HTTP.

mod handler;
mod http;
mod sessions;
mod stdio;

pub use self::{http::create_router, stdio::serve_stdio};
