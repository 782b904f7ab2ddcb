//! The process's Prometheus registry.

use std::sync::LazyLock;

use axum::{
    http::header,
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

/// `N` label names with their values.
pub type Labels<const N: usize> = [(&'static str, String); N];

/// A histogram of durations in seconds, with `N` labels.
pub type LatencyHistogram<const N: usize> = Family<Labels<N>, Histogram, fn() -> Histogram>;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

static REGISTRY: LazyLock<Mutex<Registry>> =
    LazyLock::new(|| Registry::with_prefix("dsh_eval").into());

static ALIVE_TASKS: LazyLock<Gauge> = LazyLock::new(|| {
    register_metric(
        "tasks",
        "Asynchronous tasks that are alive",
        Gauge::default(),
    )
});

/// Adds `metric` to the registry as `dsh_eval_{name}`, and returns it.
pub fn register_metric<M: Metric + Clone>(name: &str, help: &str, metric: M) -> M {
    REGISTRY.lock().register(name, help, metric.clone());
    metric
}

/// Registers a histogram with buckets from a quarter of a millisecond to a minute.
pub fn register_latency_histogram<const N: usize>(name: &str, help: &str) -> LatencyHistogram<N> {
    let histogram = LatencyHistogram::new_with_constructor(|| {
        Histogram::new(exponential_buckets(0.00025, 4.0, 10))
    });
    register_metric(name, help, histogram)
}

/// Returns the response to `/metrics`.
pub fn render_metrics() -> Response {
    let runtime_metrics = tokio::runtime::Handle::current().metrics();
    ALIVE_TASKS.set(runtime_metrics.num_alive_tasks() as i64);

    let mut body = String::new();
    prometheus_client::encoding::text::encode(&mut body, &REGISTRY.lock())
        .expect("writing to a string does not fail");
    ([(header::CONTENT_TYPE, CONTENT_TYPE)], body).into_response()
}
