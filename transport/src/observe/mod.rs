//! What an operator can see of a server: logs, trace ids and Prometheus metrics.

mod grpc;
mod logging;
mod prometheus;
mod trace;

pub(crate) use self::grpc::is_grpc;
pub use self::{
    grpc::{find_method, format_status_code},
    logging::{CALL_LOG_TARGET, LogFormat, init_logging},
    prometheus::{
        Labels, LatencyHistogram, register_latency_histogram, register_metric, render_metrics,
    },
    trace::{TRACE_HEADER, TraceId},
};
