//! Log output.

use std::io;

use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

/// The `tracing` target of the one line that each call logs.
pub const CALL_LOG_TARGET: &str = "calls";

/// Prefixes of this project's targets. Other crates' events are dropped, since they quote requests.
const PROJECT_TARGETS: [&str; 3] = ["eval_service", "tool_gateway", "dsh_eval"];

/// The value of `--log-format`.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object per line, and a line for each call
    Json,
}

/// Installs the global subscriber. It writes to stderr, since stdout may carry MCP.
pub fn init_logging(format: LogFormat) {
    let mut filter = Targets::new();
    for target in PROJECT_TARGETS {
        filter = filter.with_target(target, Level::INFO);
    }
    if format == LogFormat::Json {
        filter = filter.with_target(CALL_LOG_TARGET, Level::INFO);
    }

    let output = fmt::layer().with_writer(io::stderr).with_target(false);
    let output = match format {
        LogFormat::Text => output.boxed(),
        LogFormat::Json => output
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
    };

    tracing_subscriber::registry()
        .with(output)
        .with(filter)
        .init();
}
