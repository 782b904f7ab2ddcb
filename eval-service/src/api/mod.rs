//! The service's interfaces: gRPC, the lab's pages and the `/eval` command.

mod audit;
mod authenticator;
mod call;
mod call_class;
mod command;
mod grpc;
mod handler;
mod lab;
mod methods;
mod paths;
mod policy;
mod requests;
mod router;
mod service;
mod status;
mod streams;
#[cfg(test)]
mod tests;

pub use self::{policy::Policy, router::create_router, service::Service};
