//! The adapter for hosts that speak gRPC.

mod convert;
mod handler;

pub use self::handler::GrpcHandler;
