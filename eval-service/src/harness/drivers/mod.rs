//! Drivers: the command line of each built-in program, and how to parse its output. No I/O.

mod claude;
mod codex;
mod driver;
mod dsh;
mod errors;
mod kimi;
mod kind;
mod settings;
#[cfg(test)]
mod testing;

pub use driver::{ConfigFile, Driver, Invocation, InvocationContext};
pub use errors::classify_api_error;
pub use kind::HarnessKind;
pub use settings::{get_effort, get_endpoint};
