//! The gateway between agent hosts and the service. It holds no business logic.
//!
//! Each module imports only from the lines below it:
//!
//! ```text
//! server                          command line, start-up and shutdown
//! mcp, grpc, http, status_command protocol adapters
//! access, dispatch, link          request policy, the tool-call stack, the service's health
//! rows                            the plugins: eval tools, evolve tools and scripts
//! composition, evolve             rows, patches and presets; the evolve loop
//! script                          the JavaScript runtime
//! registry                        tools, prompt sections, commands and catalogs
//! ```

mod access;
mod composition;
mod dispatch;
pub mod evolve;
mod grpc;
mod http;
mod link;
mod mcp;
mod registry;
mod rows;
pub mod script;
mod server;
mod status_command;

pub use self::server::{Options, run_gateway};

/// The source of the row that mirrors a gateway into DeepSeek Harness.
pub const DSH_ROW: &str = include_str!("../dsh-plugin/row.mjs");
