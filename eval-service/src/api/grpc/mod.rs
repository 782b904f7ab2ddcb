//! The gRPC services. Their handlers convert messages and call the layers below.

mod agent;
mod cells;
mod dispatch;
mod lab;
mod library;
mod maintenance;
mod plans;
mod routes;
mod runs;
mod tickets;

pub use self::routes::create_router;
