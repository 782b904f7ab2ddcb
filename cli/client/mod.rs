//! The command line's gRPC client.
//!
//! The generated clients instantiate tonic's transport code once for each method, which makes this
//! crate slow to compile. Here a request is encoded first, and all methods share one code path.

mod codec;
mod errors;
mod methods;
mod session;

pub use self::{codec::ResponseStream, errors::format_error, session::Session};
